//! MLIR modules as models: StableHLO, which is imported, and linalg, which is not.

use std::path::Path;

use knok_run_importer::stablehlo::StableHloModel;
use knok_run_importer::{Format, ImportError};
use knok_run_ir::mapped::Mapped;
#[cfg(feature = "compile")]
use knok_run_linalg::Linalg;
use knok_run_runtime::bundle::LinalgSource;

use crate::{Error, Model, Result, SideFiles};

/// Imports the function `main` of a StableHLO module, or else its only public one.
///
/// The file holds text, portable bytecode, or what JAX's `Exported.serialize()` gives. It is mapped,
/// and must not change while the model is in use.
pub fn import_stablehlo(path: impl AsRef<Path>) -> Result<Model> {
    with_file(path.as_ref(), |name, file| stablehlo(name, file, None))
}

/// [`import_stablehlo`] for the function of this name.
pub fn import_stablehlo_function(path: impl AsRef<Path>, function: &str) -> Result<Model> {
    with_file(path.as_ref(), |name, file| stablehlo(name, file, Some(function)))
}

/// [`import_stablehlo`] for a module in memory.
pub fn import_stablehlo_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    with_text("module", &Mapped::in_memory(bytes.into()), |name, file| stablehlo(name, file, None))
}

pub(crate) fn open(path: &Path, function: Option<&str>) -> Result<Model> {
    with_file(path, |name, file| match stablehlo(name, file, function) {
        #[cfg(feature = "compile")]
        Err(_) if Linalg::recognises(&file.bytes) => {
            Ok(Some(linalg(Linalg::read(&file.bytes, function))?))
        }
        model => model,
    })
}

#[cfg(feature = "compile")]
pub(crate) fn restore(source: &LinalgSource) -> Result<Model> {
    linalg(Linalg::restore(source))
}

#[cfg(not(feature = "compile"))]
pub(crate) fn restore(_: &LinalgSource) -> Result<Model> {
    Err(Error::Compiler("reading a module of linalg needs the feature `compile`".to_owned()))
}

#[cfg(feature = "compile")]
fn linalg(module: Result<Linalg, crate::GraphError>) -> Result<Model> {
    Ok(Model::new(crate::model::Origin::Linalg(Box::new(module.map_err(ImportError::Node)?))))
}

/// Nothing for bytecode that is not portable.
fn stablehlo(name: &str, file: &Mapped, function: Option<&str>) -> Result<Option<Model>> {
    let model = StableHloModel::read(name, file, function)?;
    model.map(|model| Model::checked(Format::StableHlo(Box::new(model)))).transpose()
}

fn with_file(path: &Path, read: impl Fn(&str, &Mapped) -> Result<Option<Model>>) -> Result<Model> {
    let file = Mapped::open(path).map_err(Error::file("read", path))?;
    let model = with_text(&path.file_name().unwrap_or_default().to_string_lossy(), &file, read)?;
    Ok(model.with_side_files(SideFiles::beside(path)).read_from(path, false))
}

/// If `read` makes nothing of `file`, it is given the text of that bytecode.
fn with_text(
    name: &str,
    file: &Mapped,
    read: impl Fn(&str, &Mapped) -> Result<Option<Model>>,
) -> Result<Model> {
    let model = read(name, file)?;
    #[cfg(feature = "compile")]
    let model = match model {
        None => {
            let text = Mapped::in_memory(crate::compile::bytecode_as_text(name, &file.bytes)?);
            read(&format!("{name} as text"), &text)?
        }
        model => model,
    };
    model.ok_or_else(|| not_portable(name, "reading it needs the feature `compile`"))
}

pub(crate) fn not_portable(name: &str, reason: &str) -> Error {
    let advice = "save it as text, or as a portable artifact";
    ImportError::Invalid(format!("{name:?} is bytecode that is not portable; {advice}: {reason}"))
        .into()
}
