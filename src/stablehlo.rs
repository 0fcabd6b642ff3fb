//! StableHLO modules as models.

use std::path::Path;

use knok_run_importer::ImportError;
use knok_run_importer::stablehlo::StableHloModel;
use knok_run_ir::mapped::Mapped;

use crate::model::Origin;
use crate::{Error, Model, Result};

/// Imports the function `main` of a StableHLO module, or else its only public one.
///
/// The file holds text, portable bytecode, or what JAX's `Exported.serialize()` gives. It is mapped,
/// and must not change while the model is in use.
pub fn import_stablehlo(path: impl AsRef<Path>) -> Result<Model> {
    open(path.as_ref(), None)
}

/// [`import_stablehlo`] for the function of this name.
pub fn import_stablehlo_function(path: impl AsRef<Path>, function: &str) -> Result<Model> {
    open(path.as_ref(), Some(function))
}

/// [`import_stablehlo`] for a module in memory.
pub fn import_stablehlo_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    read("module", &Mapped::in_memory(bytes.into()), None)
}

fn open(path: &Path, function: Option<&str>) -> Result<Model> {
    let file = Mapped::open(path).map_err(Error::file("read", path))?;
    read(&path.file_name().unwrap_or_default().to_string_lossy(), &file, function)
}

fn read(name: &str, file: &Mapped, function: Option<&str>) -> Result<Model> {
    let model = StableHloModel::read(name, file, function)?;
    #[cfg(feature = "compile")]
    let model = match model {
        None => {
            let text = Mapped::in_memory(crate::compile::bytecode_as_text(name, &file.bytes)?);
            StableHloModel::read(&format!("{name} as text"), &text, function)?
        }
        model => model,
    };
    let model =
        model.ok_or_else(|| not_portable(name, "reading it needs the feature `compile`"))?;
    Model::checked(Origin::StableHlo(Box::new(model)))
}

pub(crate) fn not_portable(name: &str, reason: &str) -> Error {
    let advice = "save it as text, or as a portable artifact";
    ImportError::Invalid(format!("{name:?} is bytecode that is not portable; {advice}: {reason}"))
        .into()
}
