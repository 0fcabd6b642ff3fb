//! NumPy's `.npy` files.

use crate::{Complex, Element, ElementType, Tensor, f16};
use anyhow::{Context, Result, bail, ensure};
use knok_run_ir::{Op, eval};
use npyz::{
    AutoSerialize, DType, Deserialize, FixedSizeBytes, NpyFile, Order, TypeChar, WriteOptions,
    WriterBuilder,
};

pub fn decode(bytes: &[u8]) -> Result<Tensor> {
    ensure!(!bytes.is_empty(), "the file is empty");
    let file = NpyFile::new(bytes).context("not an .npy file")?;
    let DType::Plain(ty) = file.dtype() else { bail!("arrays of records are not supported") };
    let read = match (ty.type_char(), ty.size_field()) {
        (TypeChar::Bool, 1) => read::<bool>,
        (TypeChar::Int, 1) => read::<i8>,
        (TypeChar::Int, 2) => read::<i16>,
        (TypeChar::Int, 4) => read::<i32>,
        (TypeChar::Int, 8) => read::<i64>,
        (TypeChar::Uint, 1) => read::<u8>,
        (TypeChar::Uint, 2) => read::<u16>,
        (TypeChar::Uint, 4) => read::<u32>,
        (TypeChar::Uint, 8) => read::<u64>,
        (TypeChar::Float, 2) => read::<f16>,
        (TypeChar::Float, 4) => read::<f32>,
        (TypeChar::Float, 8) => read::<f64>,
        (TypeChar::Complex, 8) => read::<Complex<f32>>,
        (TypeChar::Complex, 16) => read::<Complex<f64>>,
        // NumPy has no name for JAX's bfloat16, and saves it as two bytes.
        (TypeChar::RawData, 2) => read_bf16,
        _ => bail!("the NumPy type {ty} is not supported"),
    };
    let mut shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
    let needed = (Tensor::checked_len(&shape)? as u64).saturating_mul(ty.size_field());
    ensure!(
        needed <= bytes.len() as u64,
        "the file is truncated: the shape {shape:?} takes {needed} bytes"
    );
    if file.order() == Order::C {
        return read(file, shape);
    }
    shape.reverse();
    let (rank, tensor) = (shape.len(), read(file, shape)?);
    let steps = match tensor.element_type().part() {
        Some(_) => {
            vec![Op::Parts, Op::Transpose((0..rank).rev().chain([rank]).collect()), Op::Complex]
        }
        None => vec![Op::Transpose((0..rank).rev().collect())],
    };
    Ok(steps.iter().try_fold(tensor, |tensor, step| eval::apply(step, &[tensor]))?)
}

fn read_bf16(file: NpyFile<&[u8]>, shape: Vec<usize>) -> Result<Tensor> {
    let pairs = file.into_vec::<FixedSizeBytes<2>>().context("the file is truncated or damaged")?;
    Ok(Tensor::from_bytes(
        ElementType::Bf16,
        shape,
        pairs.iter().flat_map(|pair| pair.0).collect(),
    )?)
}

fn read<T: Element + Deserialize>(file: NpyFile<&[u8]>, shape: Vec<usize>) -> Result<Tensor> {
    Ok(Tensor::new(shape, file.into_vec::<T>().context("the file is truncated or damaged")?)?)
}

pub fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    match tensor.element_type() {
        ElementType::Bool => write::<bool>(tensor),
        ElementType::I8 => write::<i8>(tensor),
        ElementType::I16 => write::<i16>(tensor),
        ElementType::I32 => write::<i32>(tensor),
        ElementType::I64 => write::<i64>(tensor),
        ElementType::U8 => write::<u8>(tensor),
        ElementType::U16 => write::<u16>(tensor),
        ElementType::U32 => write::<u32>(tensor),
        ElementType::U64 => write::<u64>(tensor),
        ElementType::F16 => write::<f16>(tensor),
        ElementType::F32 => write::<f32>(tensor),
        ElementType::F64 => write::<f64>(tensor),
        ElementType::C64 => write::<Complex<f32>>(tensor),
        ElementType::C128 => write::<Complex<f64>>(tensor),
        other => bail!("NumPy has no {other}: use --output-format pb"),
    }
}

fn write<T: Element + AutoSerialize>(tensor: &Tensor) -> Result<Vec<u8>> {
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let mut bytes = Vec::new();
    let mut writer =
        WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
    writer.extend(tensor.as_slice::<T>()?.iter().copied())?;
    writer.finish()?;
    Ok(bytes)
}
