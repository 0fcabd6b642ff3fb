//! Operators that map categories and labels.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{concat, iota, v};
use knok_run_ir::{Dim, MapKeys, Source, Tensor, ValueId};

use super::{floats, samples};
use crate::onnx::Result;
use crate::onnx::item::Item;
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::ops::gather::checked;
use crate::onnx::ops::lookup::position_in;

/// The keys or the values of a mapping.
struct Column {
    /// For strings, their ids.
    entries: Tensor,
    is_strings: bool,
}

impl Column {
    fn strings(n: &mut Node, name: &str) -> Result<Self> {
        let texts = n.texts(name)?;
        Ok(Self { entries: n.ids(&[texts.len()], &texts)?, is_strings: true })
    }

    fn integers(n: &mut Node, name: &str) -> Result<Self> {
        let values = n.ints(name)?.unwrap_or_default();
        Ok(Self::numbers(Tensor::new([values.len()], values)?))
    }

    fn numbers(entries: Tensor) -> Self {
        Self { entries, is_strings: false }
    }

    fn tensor(n: &mut Node, name: &str) -> Result<Option<Self>> {
        match n.string_tensor(name)? {
            Some(entries) => Ok(Some(Self { entries, is_strings: true })),
            None => Ok(n.tensor(name)?.map(Self::numbers)),
        }
    }

    /// From whichever of the attributes that start with `role` has entries.
    fn read(n: &mut Node, role: &str) -> Result<Self> {
        let lists = [
            Self::strings(n, &format!("{role}_strings"))?,
            Self::integers(n, &format!("{role}_int64s"))?,
            Self::numbers(floats(n, &format!("{role}_floats"))?),
        ];
        let filled = lists
            .into_iter()
            .find(|own| !own.entries.is_empty())
            .or(Self::tensor(n, &format!("{role}_tensor"))?);
        filled.ok_or_else(|| n.error(format!("it has no {role}")))
    }

    /// The first input, which must be of this kind.
    fn input(&self, n: &mut Node) -> Result<ValueId> {
        if self.is_strings {
            return n.strings(0);
        }
        let (x, element) = (n.input(0)?, self.entries.element_type());
        n.make(v(x).convert(element))
    }
}

/// What a key that is not in the mapping gives.
fn default(n: &mut Node, values: &Column) -> Result<Tensor> {
    let text = n.optional_text("default_string")?.unwrap_or("_Unused".to_owned());
    let (integer, float) =
        (n.int("default_int64")?.unwrap_or(-1), n.float("default_float")?.unwrap_or(-0.0));
    match Column::tensor(n, "default_tensor")? {
        Some(default) => n
            .ensure(default.is_strings == values.is_strings, "its default is of another type")
            .map(|()| default.entries),
        None if values.is_strings => n.id(&text),
        None if values.entries.element_type().is_float() => Ok(Tensor::scalar(float)),
        None => Ok(Tensor::scalar(integer)),
    }
}

fn mapped(n: &mut Node, keys: Column, values: Column) -> Items {
    n.ensure(keys.entries.len() == values.entries.len(), "it needs a value for each key")?;
    let (x, default) = (keys.input(n)?, default(n, &values)?);
    let (positions, element) = (position_in(n, x, &keys.entries)?, values.entries.element_type());
    let entries = concat([v(values.entries).flat(), v(default).convert(element).reshape([1])], 0);
    let results = n.make(entries.gather(v(positions).minimum(keys.entries.len()).maximum(0), 0))?;
    Ok(vec![if values.is_strings { Item::Strings(results) } else { Item::Tensor(results) }])
}

/// Maps strings to integers or back, by the type of the input.
fn mapped_either_way(n: &mut Node, strings: Column, integers: Column) -> Items {
    match n.item(0) {
        Item::Strings(_) => mapped(n, strings, integers),
        _ => mapped(n, integers, strings),
    }
}

pub fn label_encoder(n: &mut Node) -> Items {
    let (keys, values) = (Column::read(n, "keys")?, Column::read(n, "values")?);
    mapped(n, keys, values)
}

/// The first opset's label encoder.
pub fn class_encoder(n: &mut Node) -> Items {
    let classes = Column::strings(n, "classes_strings")?;
    let count = classes.entries.len();
    mapped_either_way(
        n,
        classes,
        Column::numbers(Tensor::new([count], Vec::from_iter(0..count as i64))?),
    )
}

pub fn category_mapper(n: &mut Node) -> Items {
    let (strings, integers) =
        (Column::strings(n, "cats_strings")?, Column::integers(n, "cats_int64s")?);
    mapped_either_way(n, strings, integers)
}

pub fn one_hot_encoder(n: &mut Node) -> Outputs {
    let categories = Column::read(n, "cats")?;
    let (x, count) = (categories.input(n)?, Dim::from(categories.entries.len()));
    let mut positions = position_in(n, x, &categories.entries)?;
    if !n.flag("zeros", true)? {
        let rule = "OneHotEncoder, where each value must be one of its categories";
        n.b.set_source(Source::new(n.source.name().unwrap_or(""), Some(rule)));
        positions = n.make(checked(positions, &count))?;
        n.b.set_source(n.source.clone());
    }
    n.give(v(positions).convert(I64).insert_axis(-1).equal(iota(count)).convert(F32))
}

pub fn zip_map(n: &mut Node) -> Items {
    let (texts, integers) =
        (n.texts("classlabels_strings")?, n.ints("classlabels_int64s")?.unwrap_or_default());
    let count = if texts.is_empty() { integers.len() } else { texts.len() };
    let keys = if texts.is_empty() { MapKeys::Integers(integers) } else { MapKeys::Strings(texts) };
    let rows = samples(n, 0, F32)?;
    let [samples, columns] = n.dims(rows)?;
    n.b.assume(&columns, &count.into(), true)?;
    Ok(vec![Item::Maps(keys, n.make(v(rows).reshape([samples, count.into()]))?)])
}
