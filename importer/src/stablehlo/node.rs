//! One operation while it is translated: its operands, attributes and declared results.

use knok_run_ir::expr::Expr;
use knok_run_ir::{Dim, ElementType, GraphBuilder, ValueId};

use super::Result;
use super::item::{Array, Item};
use super::ops::computed_type;
use super::syntax::{Attribute, Block, Operation, Shaped};
use super::translate::Translation;
use crate::ImportError;

pub(super) type Outputs = Result<Vec<Item>>;

/// Hints that change no result here. Dot products are never less precise than they ask for.
const HINTS: &str = "accumulation_type algorithm allow_imprecise_accumulation indices_are_sorted \
    is_stable known_expanding_dimensions known_nonexpanding_dimensions lhs_component_count \
    lhs_precision_type num_primitive_operations precision_config result_accuracy \
    rhs_component_count rhs_precision_type unique_indices";

pub(super) struct Node<'t, 'p> {
    pub t: &'t mut Translation<'p>,
    pub op: &'p Operation,
    pub operands: Vec<Item>,
    unread: Vec<&'p str>,
}

impl<'t, 'p> Node<'t, 'p> {
    /// An attribute that `translate` does not read could change the result, and is an error.
    pub fn run(
        t: &'t mut Translation<'p>,
        op: &'p Operation,
        operands: Vec<Item>,
        translate: fn(&mut Node) -> Outputs,
    ) -> Outputs {
        let names = op.attributes.iter().map(|(name, _)| name.as_str());
        let mut node = Self {
            t,
            op,
            operands,
            unread: names.filter(|name| !HINTS.split(' ').any(|hint| hint == *name)).collect(),
        };
        let results = translate(&mut node)?;
        match node.unread.first() {
            Some(name) => {
                Err(node.error(format!("the attribute {name:?} is not supported")).unsupported())
            }
            None => Ok(results),
        }
    }

    pub fn b(&mut self) -> &mut GraphBuilder {
        &mut self.t.b
    }

    pub fn error(&self, message: impl Into<String>) -> ImportError {
        self.t.error(message)
    }

    pub fn ensure(&self, holds: bool, rule: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(rule)) }
    }

    pub fn make(&mut self, expr: impl Into<Expr>) -> Result<ValueId> {
        Ok(expr.into().build(self.b())?)
    }

    pub fn give(&mut self, expr: impl Into<Expr>) -> Outputs {
        self.make(expr).and_then(|value| give([value.into()]))
    }

    /// Does the same to each part of `x`.
    pub fn each(&mut self, x: Array, step: impl FnMut(ValueId) -> Expr) -> Result<Array> {
        Ok(x.map(self.b(), step)?)
    }

    pub fn all(
        &mut self,
        arrays: &[Array],
        mut step: impl FnMut(ValueId) -> Expr,
    ) -> Result<Vec<Array>> {
        arrays.iter().map(|&x| self.each(x, &mut step)).collect()
    }

    pub fn zip(&mut self, arrays: &[Array], join: impl FnMut(&[ValueId]) -> Expr) -> Result<Array> {
        Ok(Array::zip(self.b(), arrays, join)?)
    }

    pub fn shape(&self, x: impl Into<Array>) -> Vec<Dim> {
        self.t.b.graph().ty(x.into().real).shape.clone()
    }

    /// For a complex array, that of its parts.
    pub fn element(&self, x: impl Into<Array>) -> ElementType {
        self.t.b.graph().ty(x.into().real).element
    }

    pub fn arrays(&self) -> Result<Vec<Array>> {
        let array = |item: &Item| match item {
            Item::Array(array) => Ok(*array),
            _ => Err(self.error("its operands must be tensors")),
        };
        self.operands.iter().map(array).collect()
    }

    pub fn inputs<const N: usize>(&self) -> Result<[Array; N]> {
        let found = self.operands.len();
        self.arrays()?
            .try_into()
            .map_err(|_| self.error(format!("it takes {N} operands, not {found}")))
    }

    /// [`Self::inputs`] that are not complex.
    pub fn reals<const N: usize>(&self) -> Result<[ValueId; N]> {
        let arrays = self.inputs::<N>()?;
        self.ensure(arrays.iter().all(|x| x.imaginary.is_none()), "it takes no complex numbers")?;
        Ok(arrays.map(|x| x.real))
    }

    /// `x` in a type that arithmetic takes, and that is no 16-bit float.
    pub fn widened(&mut self, x: Array) -> Result<Array> {
        let element = computed_type(self.element(x));
        self.each(x, |part| Expr::from(part).convert(element))
    }

    /// That of a tensor among the results, or in a tuple among them.
    pub fn result_type(&self, position: usize) -> Result<&'p Shaped> {
        let ty =
            self.op.results.iter().flat_map(|&value| self.t.declared(value).leaves()).nth(position);
        let ty = ty.ok_or_else(|| self.error("a result is missing"))?;
        ty.tensor()
            .ok_or_else(|| self.error(format!("the type {ty} is not supported")).unsupported())
    }

    pub fn region(&self, position: usize) -> Result<&'p Block> {
        self.op.regions.get(position).ok_or_else(|| self.error("a region is missing"))
    }

    pub fn function(&self, name: &str) -> Result<&'p Block> {
        let body = self.t.program.function(name).map(|(_, body)| body);
        body.ok_or_else(|| self.error(format!("there is no function {name:?} with a body")))
    }

    pub fn attribute(&mut self, name: &str) -> Option<&'p Attribute> {
        self.unread.retain(|&own| own != name);
        self.op.attribute(name)
    }

    pub fn ignore_attributes(&mut self) {
        self.unread.clear();
    }

    fn read<T>(
        &mut self,
        name: &str,
        default: Option<T>,
        view: impl FnOnce(&'p Attribute) -> Option<T>,
    ) -> Result<T> {
        match self.attribute(name) {
            Some(value) => {
                view(value).ok_or_else(|| self.error(format!("its {name} is not valid")))
            }
            None => default.ok_or_else(|| self.error(format!("its {name} is missing"))),
        }
    }

    pub fn integer(&mut self, name: &str, default: Option<i64>) -> Result<i64> {
        self.read(name, default, Attribute::integer)
    }

    /// An integer that is not negative.
    pub fn count(&mut self, name: &str, default: Option<usize>) -> Result<usize> {
        self.read(name, default, |value| value.integer()?.try_into().ok())
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        self.integer(name, Some(0)).map(|value| value != 0)
    }

    pub fn float(&mut self, name: &str) -> Result<f64> {
        self.read(name, None, |value| if let Attribute::Float(x) = value { Some(*x) } else { None })
    }

    pub fn text(&mut self, name: &str, default: Option<&'p str>) -> Result<&'p str> {
        self.read(name, default, Attribute::text)
    }

    /// A list of `length` integers. One that is left out or empty is all `default`.
    pub fn integers(
        &mut self,
        name: &str,
        length: usize,
        default: Option<i64>,
    ) -> Result<Vec<i64>> {
        let filled = default.map(|default| vec![default; length]);
        let values = self.read(name, filled.clone(), Attribute::integers)?;
        let values = filled.filter(|_| values.is_empty()).unwrap_or(values);
        self.ensure(values.len() == length, &format!("its {name} must have {length} entries"))?;
        Ok(values)
    }

    /// [`Self::integers`] as sizes.
    pub fn dims(&mut self, name: &str, length: usize, default: Option<i64>) -> Result<Vec<Dim>> {
        Ok(self.integers(name, length, default)?.into_iter().map(Dim::from).collect())
    }

    /// Different axes among `rank`. A list that is left out has none.
    pub fn axes(&mut self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let values = self.read(name, Some(Vec::new()), Attribute::integers)?;
        let axes: Vec<usize> = values.iter().map(|&axis| axis as usize).collect();
        self.ensure(
            are_axes(&axes, rank),
            &format!("its {name} {values:?} do not fit {rank} axes"),
        )?;
        Ok(axes)
    }

    pub fn axis(&mut self, name: &str, rank: usize) -> Result<usize> {
        let axis = self.count(name, None)?;
        self.ensure(axis < rank, &format!("its {name} {axis} does not fit {rank} axes"))?;
        Ok(axis)
    }
}

pub(super) fn give(arrays: impl IntoIterator<Item = Array>) -> Outputs {
    Ok(arrays.into_iter().map(Item::Array).collect())
}

/// Whether they differ, and are all among `rank`.
pub(super) fn are_axes(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(place, axis)| *axis < rank && !axes[..place].contains(axis))
}

/// The axes among `rank` that are in none of the lists.
pub(super) fn other_axes(rank: usize, lists: &[&[usize]]) -> Vec<usize> {
    (0..rank).filter(|axis| !lists.iter().any(|list| list.contains(axis))).collect()
}

pub(super) fn picked<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

/// The order that sorts `keys`. That of a permutation is its inverse.
pub(super) fn sorting_order(keys: &[usize]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by_key(|&place| keys[place]);
    order
}
