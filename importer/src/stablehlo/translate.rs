//! Walks the functions and regions of a module, and holds each result to its declared type.

use std::collections::{HashMap, HashSet};

use knok_run_ir::expr::{v, zeros};
use knok_run_ir::{Dim, GraphBuilder, Limit, Source, ValueId};

use super::item::{Array, Item};
use super::node::Node;
use super::ops::quantise;
use super::syntax::{Block, Id, Operation, Shaped, Type};
use super::{Program, Result, table};
use crate::ImportError;
use crate::known::Known;

/// StableHLO's operations are finer than ONNX's nodes, and each counts as this part of one.
const STEPS_PER_NODE: usize = 10;

/// Exporters wrap most of what they emit in calls, so those get room beside the regions.
const SPARE_DEPTH: usize = 36;

pub(super) struct Translation<'p> {
    pub program: &'p Program,
    pub b: GraphBuilder,
    pub known: Known,
    /// Whether a size that cannot be followed symbolically is left to the running graph.
    pub measures: bool,
    /// Whether each scalar of the module stands for a whole tensor of them.
    pub in_lanes: bool,
    /// What the exporter calls the symbols of the inputs.
    pub symbol_names: HashMap<String, String>,
    /// The round of each loop around this place, if the module draws random numbers.
    pub rounds: Vec<ValueId>,
    /// The sizes that the specification needs equal. Other conditions are only assumptions.
    pub equalities: HashSet<(Dim, Dim)>,
    pub steps: usize,
    items: HashMap<Id, Item>,
    depth: usize,
}

impl<'p> Translation<'p> {
    pub fn new(program: &'p Program, measures: bool) -> Self {
        let (b, known, in_lanes, symbol_names, rounds, equalities, steps, items, depth) =
            Default::default();
        Self {
            program,
            b,
            known,
            measures,
            in_lanes,
            symbol_names,
            rounds,
            equalities,
            steps,
            items,
            depth,
        }
    }

    /// Requires `left == right`, and says whether that can hold.
    pub fn equate(&mut self, left: &Dim, right: &Dim) -> bool {
        if left != right {
            self.equalities.insert((left.clone(), right.clone()));
        }
        self.b.assume(left, right, true).is_ok()
    }

    pub fn error(&self, message: impl Into<String>) -> ImportError {
        self.b.error(message).into()
    }

    pub fn declared(&self, value: Id) -> &'p Type {
        &self.program.module.types[value]
    }

    /// What `value` stood for when its block last ran.
    pub fn item(&self, value: Id) -> Result<Item> {
        self.items.get(&value).cloned().ok_or_else(|| self.error("an operand has no value"))
    }

    pub fn block(&mut self, block: &'p Block, arguments: Vec<Item>) -> Result<Vec<Item>> {
        let Some((end, operations)) =
            block.operations.split_last().filter(|(end, _)| end.is_return())
        else {
            return Err(self.error("a function or region does not end in a return"));
        };
        let outer = self.b.source().clone();
        self.define(&block.arguments, arguments, "arguments")?;
        self.deeper(|t| operations.iter().try_for_each(|op| t.operation(op)))?;
        self.b.set_source(outer);
        end.operands.iter().map(|&value| self.item(value)).collect()
    }

    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= Limit::Nesting.get() + SPARE_DEPTH {
            let limit = format!("calls and regions nest past {}", Limit::Nesting);
            return Err(self.error(format!("{limit}; recursion is not supported")).unsupported());
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    pub fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        match self.steps > STEPS_PER_NODE * Limit::Nodes.get() {
            true => Err(self.error(format!("the calls expand past {}", Limit::Nodes))),
            false => Ok(()),
        }
    }

    fn operation(&mut self, op: &'p Operation) -> Result<()> {
        self.b
            .set_source(Source::new(&format!("{}{}", self.program.file, op.place), Some(&op.name)));
        self.count_step()?;
        let results = match self.empty_results(op)? {
            Some(results) => results,
            None => {
                let operands =
                    op.operands.iter().map(|&value| self.item(value)).collect::<Result<_>>()?;
                let rule =
                    table::find(&op.name).ok_or_else(|| self.error("it cannot stand here"))?;
                Node::run(self, op, operands, rule.translate)?
            }
        };
        self.define(&op.results, results, "results")
    }

    /// An operation whose results have no elements does nothing, whatever its operands are.
    fn empty_results(&mut self, op: &Operation) -> Result<Option<Vec<Item>>> {
        let empty = |&value: &Id| {
            let ty = self.declared(value).tensor()?;
            Some((ty.element, ty.static_shape().filter(|shape| shape.contains(&0))?))
        };
        let types: Option<Vec<_>> = op.results.iter().map(empty).collect();
        let make = |(element, shape): (knok_run_ir::ElementType, _)| {
            let real = zeros(element.part().unwrap_or(element), shape).build(&mut self.b)?;
            Ok(Item::Array(Array { real, imaginary: element.part().map(|_| real) }))
        };
        types
            .filter(|types| !types.is_empty())
            .map(|types| types.into_iter().map(make).collect())
            .transpose()
    }

    fn define(&mut self, values: &[Id], items: Vec<Item>, role: &str) -> Result<()> {
        if values.len() != items.len() {
            return Err(self.error(format!(
                "there are {} {role}, but {} are declared",
                items.len(),
                values.len()
            )));
        }
        for (&value, item) in values.iter().zip(items) {
            let item = self.conformed(item, self.declared(value))?;
            self.items.insert(value, item);
        }
        Ok(())
    }

    fn conformed(&mut self, item: Item, ty: &Type) -> Result<Item> {
        match (item, ty) {
            (Item::Array(array), Type::Tensor(shaped)) => {
                self.conformed_array(array, shaped, ty).map(Item::Array)
            }
            (Item::Tuple(items), Type::Tuple(types, _)) if items.len() == types.len() => {
                let pairs = items.into_iter().zip(types.iter());
                pairs
                    .map(|(item, ty)| self.conformed(item, ty))
                    .collect::<Result<_>>()
                    .map(Item::Tuple)
            }
            (item, Type::Unstated) | (item @ Item::Token, Type::Token) => Ok(item),
            (_, Type::Unsupported(_)) => {
                Err(self.error(format!("the type {ty} is not supported")).unsupported())
            }
            _ => Err(self.error(format!("a value is not the declared {ty}"))),
        }
    }

    /// Rounds what was computed in a wider type, and settles the sizes that the type states.
    fn conformed_array(&mut self, array: Array, declared: &Shaped, ty: &Type) -> Result<Array> {
        let (found, part) = (self.b.ty(array.real)?.clone(), declared.element.part());
        let element = part.unwrap_or(declared.element);
        let mut fits = [element, super::ops::computed_type(element)].contains(&found.element)
            && part.is_some() == array.imaginary.is_some()
            && (self.in_lanes || found.rank() == declared.shape.len());
        let mut shape = found.shape.clone();
        for (size, stated) in shape.iter_mut().zip(&declared.shape) {
            if let Some(stated) = stated.filter(|&stated| size.as_usize() != Some(stated)) {
                fits &= self
                    .b
                    .assume(&std::mem::replace(size, stated.into()), &stated.into(), true)
                    .is_ok();
            }
        }
        if !fits {
            let kind = if array.imaginary.is_some() { "complex " } else { "" };
            return Err(self.error(format!("a value is {kind}{found}, but is declared as {ty}")));
        }
        let array = array.map(&mut self.b, |part| v(part).convert(element).reshape(&shape))?;
        let Some(codes) = &declared.quantisation else { return Ok(array) };
        let rounded = quantise::to_codes(&mut self.b, array.real, codes)?;
        Ok(quantise::to_numbers(&mut self.b, rounded, codes, element)?.into())
    }
}
