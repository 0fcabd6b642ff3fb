//! The strings, attributes and types of a bytecode file, each decoded when it is first used.
//!
//! Only the `vhlo` and `builtin` dialects are decoded. Shardings stay opaque, and need no reader.

use std::collections::HashMap;
use std::sync::Arc;

use knok_run_ir::mapped::Mapped;
use knok_run_ir::{ElementType, Limit, Tensor};

use super::reader::{Read, Reader, damaged, entry};
use crate::stablehlo::dense;
use crate::stablehlo::syntax::{Attribute, ELEMENT_TYPES, Quantisation, Type};

/// The cases of each enumeration, by the code of its attribute.
const ENUMERATIONS: &[(u64, &[&str])] = &[
    (3, &["EQ", "NE", "GE", "GT", "LE", "LT"]),
    (4, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
    (7, &["FFT", "IFFT", "RFFT", "IRFFT"]),
    (12, &["DEFAULT", "THREE_FRY", "PHILOX"]),
    (13, &["", "UNIFORM", "NORMAL"]),
    (16, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
];

const UNSUPPORTED_TYPES: &[(u64, &str)] = &[
    (25, "a tensor of unknown rank"),
    (29, "f8E4M3B11FNUZ"),
    (34, "tf32"),
    (35, "f8E4M3"),
    (36, "f8E3M4"),
    (41, "a buffer"),
];

/// An attribute or type in its dialect's own encoding. One that is stored as text has no dialect.
#[derive(Clone)]
struct Encoded {
    dialect: Option<Arc<str>>,
    data: Reader,
}

pub(super) struct Tables<'f> {
    file: &'f Mapped,
    strings: Vec<Arc<str>>,
    /// The attributes, and after them the types.
    encoded: Vec<Encoded>,
    first_type: usize,
    /// With how deep each nests.
    attributes: HashMap<usize, (Attribute, usize)>,
    types: HashMap<usize, Type>,
    depth: usize,
    deepest: usize,
}

/// Their lengths come last to first, and each ends in a zero.
pub(super) fn strings(mut section: Reader) -> Read<Vec<Arc<str>>> {
    let lengths = section.list(Reader::index)?;
    let string = |length: usize| {
        let bytes = section.part(length)?.rest().slice(..length.saturating_sub(1));
        Ok(String::from_utf8_lossy(&bytes).into())
    };
    lengths.into_iter().rev().map(string).collect()
}

impl<'f> Tables<'f> {
    pub fn new(
        file: &'f Mapped,
        strings: Vec<Arc<str>>,
        dialects: &[Arc<str>],
        [mut data, mut offsets]: [Reader; 2],
    ) -> Read<Self> {
        let (first_type, _, mut encoded) = (offsets.index()?, offsets.index()?, Vec::new());
        while !offsets.rest().is_empty() {
            let dialect = entry(dialects, offsets.index()?)?;
            for (length, is_binary) in offsets.list(Reader::flagged)? {
                let dialect = is_binary.then(|| Arc::clone(&dialect));
                encoded.push(Encoded { dialect, data: data.part(length)? });
            }
        }
        let (attributes, types, depth, deepest) = Default::default();
        Ok(Self { file, strings, encoded, first_type, attributes, types, depth, deepest })
    }

    pub fn attribute(&mut self, from: &mut Reader) -> Read<Attribute> {
        let index = from.index()?;
        if !self.attributes.contains_key(&index) {
            let outer = std::mem::replace(&mut self.deepest, self.depth);
            let attribute = self.decoded(index, |tables, dialect, data| match dialect {
                "vhlo" => tables.portable_attribute(data),
                "builtin" => tables.builtin_attribute(data),
                _ => Ok(Attribute::Opaque),
            })?;
            self.attributes.insert(index, (attribute, self.deepest - self.depth));
            self.deepest = outer;
        }
        let (attribute, height) = self.attributes[&index].clone();
        self.reach(self.depth + height).map(|()| attribute)
    }

    pub fn ty(&mut self, from: &mut Reader) -> Read<Type> {
        from.index().and_then(|index| self.type_at(index))
    }

    pub fn type_at(&mut self, index: usize) -> Read<Type> {
        if !self.types.contains_key(&index) {
            let place = index.saturating_add(self.first_type);
            let ty = self.decoded(place, |tables, dialect, data| match dialect {
                "vhlo" => tables.portable_type(data),
                _ => Ok(Type::Unstated),
            })?;
            self.types.insert(index, ty);
        }
        Ok(self.types[&index].clone())
    }

    fn reach(&mut self, depth: usize) -> Read<()> {
        self.deepest = self.deepest.max(depth);
        match depth > Limit::Nesting.get() {
            true => Err(format!("an attribute or type nests past {}", Limit::Nesting)),
            false => Ok(()),
        }
    }

    fn decoded<T>(
        &mut self,
        place: usize,
        decode: impl FnOnce(&mut Self, &str, &mut Reader) -> Read<T>,
    ) -> Read<T> {
        let Encoded { dialect, mut data } = entry(&self.encoded, place)?;
        self.reach(self.depth + 1)?;
        self.depth += 1;
        let result = decode(self, dialect.as_deref().unwrap_or(""), &mut data);
        self.depth -= 1;
        result
    }

    fn text(&self, data: &mut Reader) -> Read<Attribute> {
        entry(&self.strings, data.index()?).map(Attribute::Text)
    }

    fn list(&mut self, data: &mut Reader) -> Read<Attribute> {
        Ok(Attribute::List(data.list(|data| self.attribute(data))?.into()))
    }

    fn dictionary(&mut self, data: &mut Reader) -> Read<Attribute> {
        let entries = data.list(|data| {
            let name = self.attribute(data)?.text().unwrap_or_default().to_owned();
            Ok((name, self.attribute(data)?))
        });
        Ok(Attribute::Dictionary(entries?.into()))
    }

    fn portable_attribute(&mut self, data: &mut Reader) -> Read<Attribute> {
        let code = data.unsigned()?;
        if let Some((_, cases)) = ENUMERATIONS.iter().find(|row| row.0 == code) {
            return Ok(Attribute::Text(entry(cases, data.index()?)?.into()));
        }
        Ok(match code {
            1 => self.list(data)?,
            2 => Attribute::Integer(data.unsigned()? as i64),
            6 => self.dictionary(data)?,
            8 | 9 => {
                let element = self.ty(data)?.tensor().map(|ty| ty.element);
                let Some(element) = element.filter(|element| element.part().is_none()) else {
                    return Ok(Attribute::Opaque);
                };
                let bytes = data.bits(element.bits())?.to_le_bytes()[..element.bytes()].to_vec();
                let value =
                    Tensor::from_bytes(element, [], bytes).map_err(|error| error.to_string())?;
                match element.is_float() {
                    true => Attribute::Float(value.to_floats()[0]),
                    false => Attribute::Integer(value.to_integers()[0] as i64),
                }
            }
            14 => self.text(data)?,
            15 => match self.ty(data)?.tensor() {
                Some(ty) => dense::from_raw(ty, self.file.blob(data.sized()?.rest().clone()))?,
                None => Attribute::Opaque,
            },
            _ => Attribute::Opaque,
        })
    }

    fn builtin_attribute(&mut self, data: &mut Reader) -> Read<Attribute> {
        Ok(match data.unsigned()? {
            0 => self.list(data)?,
            1 => self.dictionary(data)?,
            2 | 3 => self.text(data)?,
            // A symbol, and a call, of which the callee comes first.
            4 | 10 => self.attribute(data)?,
            // A file with a line and column, or with the count of the numbers in a range.
            code @ (11 | 22) => {
                let file = self.attribute(data)?;
                let has_line = code == 11 || data.unsigned()? > 0;
                let line = if has_line { data.unsigned()? } else { 0 };
                Attribute::Location(format!("{}:{line}", file.text().unwrap_or_default()).into())
            }
            // A name, and the place that it is for.
            14 => match [self.attribute(data)?, self.attribute(data)?] {
                [name, Attribute::Opaque] => name,
                [_, place @ Attribute::Location(_)] => place,
                _ => Attribute::Opaque,
            },
            _ => Attribute::Opaque,
        })
    }

    fn portable_type(&mut self, data: &mut Reader) -> Read<Type> {
        let code = data.unsigned()?;
        if let Some(row) = ELEMENT_TYPES.iter().find(|row| row.2 == code) {
            return Ok(Type::scalar(row.0));
        }
        Ok(match code {
            1 => self.ty(data)?.complex(),
            20 | 21 => {
                if code == 21 {
                    // Bounds on the sizes.
                    data.index()?;
                }
                let shape = data.list(|data| Ok(usize::try_from(data.signed()?).ok()))?;
                self.ty(data)?.shaped(shape)
            }
            22 => Type::Token,
            23 => Type::tuple(data.list(|data| self.ty(data))?),
            24 | 30 => self.quantised(data, code == 30)?,
            _ => {
                let name = UNSUPPORTED_TYPES.iter().find(|row| row.0 == code).map(|row| row.1);
                Type::Unsupported(
                    name.map_or_else(|| format!("type number {code}").into(), Into::into),
                )
            }
        })
    }

    fn quantised(&mut self, data: &mut Reader, is_per_axis: bool) -> Read<Type> {
        let is_signed = data.unsigned()? & 1 == 1;
        let width = self.ty(data)?.tensor().map_or(0, |ty| ty.element.value_bits());
        let is_storage = |element: &ElementType| {
            element.is_integer()
                && element.value_bits() == width
                && (element.integer_range().0 < 0) == is_signed
        };
        let Some(storage) = ELEMENT_TYPES.iter().map(|row| row.0).find(is_storage) else {
            return damaged("codes are no integers");
        };
        let expressed = self.ty(data)?;
        let scale = |data: &mut Reader| data.signed().map(|bits| f64::from_bits(bits as u64));
        let zero = |data: &mut Reader| data.signed().map(|zero| zero as f64);
        let range =
            |data: &mut Reader| Ok::<_, String>((data.signed()?.into(), data.signed()?.into()));
        Ok(expressed.quantised(if is_per_axis {
            let (axis, range) = (Some(data.index()?), range(data)?);
            Quantisation {
                storage,
                axis,
                range,
                scales: data.list(scale)?,
                zeros: data.list(zero)?,
            }
        } else {
            let (scales, zeros) = (vec![scale(data)?], vec![zero(data)?]);
            Quantisation { storage, axis: None, range: range(data)?, scales, zeros }
        }))
    }
}
