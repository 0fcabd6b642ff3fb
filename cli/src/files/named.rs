//! Files of several named tensors.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use knok_run::{ElementType, Tensor};
use knok_run_ir::mapped::Mapped;
use safetensors::{Dtype, SafeTensors};

use super::npy;

pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = Mapped::open(path)?;
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("npz") => npz(&file.bytes),
        Some("safetensors") => safetensors(&file),
        _ => bail!("the file must end in .npz or .safetensors"),
    }
}

fn npz(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive =
        zip::ZipArchive::new(Cursor::new(bytes)).context("not an .npz file, or a truncated one")?;
    let positions = 0..archive.len();
    let array = |position: usize| {
        let (mut member, mut bytes) = (archive.by_index(position)?, Vec::new());
        let name = member.name()?.trim_end_matches(".npy").to_owned();
        let tensor =
            member.read_to_end(&mut bytes).map_err(Into::into).and_then(|_| npy::decode(&bytes));
        Ok((name.clone(), tensor.with_context(|| format!("the array {name:?}"))?))
    };
    positions.map(array).collect()
}

/// The tensors stay where they are in the file.
fn safetensors(file: &Mapped) -> Result<Vec<(String, Tensor)>> {
    let tensors = SafeTensors::deserialize(&file.bytes)
        .context("not a .safetensors file, or a truncated one")?;
    let mut tensors = tensors.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let tensor = |(name, view): (String, safetensors::tensor::TensorView)| {
        let element = element_type(view.dtype());
        let element = element.with_context(|| {
            format!("{name:?} has the type {}, which is not supported", view.dtype())
        })?;
        let data = file.blob(file.bytes.slice_ref(view.data()));
        Ok((name, Tensor::from_blob(element, view.shape().to_vec(), data)?))
    };
    tensors.into_iter().map(tensor).collect()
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
