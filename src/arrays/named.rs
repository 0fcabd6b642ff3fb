//! Files of several named tensors.

use std::io::{Cursor, Read};
use std::path::Path;

use crate::{ElementType, Limit, Tensor};
use anyhow::{Context, Result, bail, ensure};
use knok_run_ir::mapped::Mapped;
use safetensors::{Dtype, SafeTensors};

use super::npy;

pub type Named = Vec<(String, Result<Tensor>)>;

pub fn read(path: &Path) -> Result<Named> {
    let file = Mapped::open(path)?;
    match &*crate::documents::extension(path) {
        "npz" => npz(&file.bytes),
        "safetensors" => safetensors(&file),
        _ => bail!("the file must end in .npz or .safetensors"),
    }
}

fn npz(bytes: &[u8]) -> Result<Named> {
    let mut archive =
        zip::ZipArchive::new(Cursor::new(bytes)).context("not an .npz file, or a truncated one")?;
    let mut arrays = Vec::new();
    for position in 0..archive.len() {
        let member = archive.by_index(position)?;
        let (name, size) = (member.name()?.into_owned(), member.size());
        // macOS adds these to an archive that it makes.
        if !member.is_dir() && !name.starts_with("__MACOSX/") {
            let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
            let tensor = unpack(member, size).with_context(|| format!("the array {name:?}"));
            arrays.push((name, tensor));
        }
    }
    Ok(arrays)
}

fn unpack(member: impl Read, size: u64) -> Result<Tensor> {
    let limit = Limit::TensorBytes;
    ensure!(size <= limit.get() as u64, "it takes {size} bytes, past {limit}");
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    // Reading on to the end checks the checksum.
    member.take(size + 1).read_to_end(&mut bytes)?;
    npy::decode(&bytes)
}

/// The tensors stay where they are in the file.
fn safetensors(file: &Mapped) -> Result<Named> {
    let tensors = SafeTensors::deserialize(&file.bytes)
        .context("not a .safetensors file, or a truncated one")?;
    let mut tensors = tensors.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let tensor = |name: &str, view: safetensors::tensor::TensorView| {
        let element = element_type(view.dtype());
        let element = element.with_context(|| {
            format!("{name:?} has the type {}, which is not supported", view.dtype())
        })?;
        let data = file.blob(file.bytes.slice_ref(view.data()));
        Ok(Tensor::from_blob(element, view.shape().to_vec(), data)?)
    };
    Ok(tensors.into_iter().map(|(name, view)| (name.clone(), tensor(&name, view))).collect())
}

fn element_type(dtype: Dtype) -> Option<ElementType> {
    Some(match dtype {
        Dtype::BOOL => ElementType::Bool,
        Dtype::U8 => ElementType::U8,
        Dtype::I8 => ElementType::I8,
        Dtype::U16 => ElementType::U16,
        Dtype::I16 => ElementType::I16,
        Dtype::U32 => ElementType::U32,
        Dtype::I32 => ElementType::I32,
        Dtype::U64 => ElementType::U64,
        Dtype::I64 => ElementType::I64,
        Dtype::F8_E4M3 => ElementType::F8E4M3Fn,
        Dtype::F8_E5M2 => ElementType::F8E5M2,
        Dtype::F8_E8M0 => ElementType::F8E8M0,
        Dtype::F16 => ElementType::F16,
        Dtype::BF16 => ElementType::Bf16,
        Dtype::F32 => ElementType::F32,
        Dtype::F64 => ElementType::F64,
        Dtype::C64 => ElementType::C64,
        _ => return None,
    })
}
