//! The elements of constants, from MLIR's raw bytes or from their spelling.

use knok_run_ir::archive::Blob;
use knok_run_ir::{ElementType, Tensor};

use super::syntax::{Attribute, Shaped};

fn shape_of(ty: &Shaped) -> Result<(Vec<usize>, usize), String> {
    let shape = ty.static_shape().ok_or("a constant has a size that is not known")?;
    let count = Tensor::checked_len(&shape).map_err(|error| error.to_string())?;
    Ok((shape, count))
}

/// The data holds all elements, or one that fills the tensor. Booleans may be packed into bits.
pub(super) fn from_raw(ty: &Shaped, data: Blob) -> Result<Attribute, String> {
    let (count, bytes) = (shape_of(ty)?.1, data.bytes());
    let is_packed = ty.stored() == ElementType::Bool
        && bytes.len() == count.div_ceil(8)
        && bytes.len() != count
        && **bytes != [0xff];
    if is_packed {
        let bits: Vec<u8> = (0..count).map(|place| bytes[place / 8] >> (place % 8) & 1).collect();
        return from_elements(ty, Blob::new(bits));
    }
    from_elements(ty, data)
}

fn from_elements(ty: &Shaped, data: Blob) -> Result<Attribute, String> {
    let (shape, element) = (shape_of(ty)?.0, ty.stored());
    let own = if data.bytes().len() == element.bytes() { Vec::new() } else { shape.clone() };
    let values = Tensor::from_blob(element, own, data).map_err(|error| error.to_string())?;
    Ok(Attribute::Dense { values, shape })
}

/// `text` is what stands in `dense<..>`.
pub(super) fn from_text(ty: &Shaped, text: &str) -> Result<Attribute, String> {
    if let Some(digits) = text.trim().strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        let bytes = const_hex::decode(digits).map_err(|error| format!("bad data: {error}"))?;
        return from_raw(ty, Blob::new(bytes));
    }
    let part = ty.stored().part().unwrap_or(ty.stored());
    let mut bytes = Vec::new();
    let words = text.split(|c: char| c.is_whitespace() || "[](),".contains(c));
    for word in words.filter(|word| !word.is_empty()) {
        bytes.extend_from_slice(number(part, word)?.as_bytes());
    }
    from_elements(ty, Blob::new(bytes))
}

/// One element. A float in hexadecimal is its bits.
pub(super) fn number(element: ElementType, word: &str) -> Result<Tensor, String> {
    let bits = word.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
    let integer = match word {
        "true" => Some(1),
        "false" => Some(0),
        _ => bits.clone().map_or_else(|| word.parse().ok(), |bits| bits.ok().map(i128::from)),
    };
    // A signless integer may be spelled with either sign.
    let width = if element == ElementType::Bool { 1 } else { element.value_bits() };
    let fits = |value: &i128| (-(1 << (width - 1))..1 << width).contains(value);
    let tensor = match integer.filter(fits) {
        _ if element.is_float() && bits.is_none() => {
            word.parse().ok().map(|value| Tensor::from_floats(element, &[], [value]))
        }
        value => value.map(|value| {
            Tensor::from_bytes(element, [], value.to_le_bytes()[..element.bytes()].to_vec())
        }),
    };
    tensor.and_then(Result::ok).ok_or_else(|| format!("{word:.40?} is no {element}"))
}
