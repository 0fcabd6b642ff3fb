//! The inputs and outputs of the entry function.

use std::collections::{HashMap, HashSet};

use knok_run_ir::expr::{stack, v};
use knok_run_ir::{
    Bindings, Condition, Dim, Op, Port, SizeLeaf, Source, Tensor, TensorType, ValueId,
};

use super::item::{Array, Item};
use super::ops::quantise;
use super::syntax::{Attribute, Block, Shaped, Type};
use super::translate::Translation;
use super::{Program, Result};
use crate::ImportError;

/// A port for each tensor among the arguments. Sizes that the function needs equal share a symbol.
pub(super) fn inputs(program: &Program) -> Result<Vec<Port>> {
    let mut ports = declared_inputs(program)?;
    if Port::symbols(&ports).is_empty() {
        return Ok(ports);
    }
    // What is wrong with the function is told when it is imported.
    let mut trial = Translation::new(program, true);
    let arguments: Vec<_> = ports.iter().map(|port| (port.clone(), None)).collect();
    let _ = trial.entry(&arguments, &Bindings::new());
    for Condition { left, right, equal, .. } in &trial.b.graph().signature().conditions {
        if *equal
            && trial.equalities.contains(&(left.clone(), right.clone()))
            && let Some((symbol, size)) = solution(&ports, &arguments, left, right)
        {
            replace(&mut ports, &symbol, &size);
        }
    }
    for (place, axis) in (0..ports.len())
        .flat_map(|place| (0..arguments[place].0.ty.rank()).map(move |axis| (place, axis)))
    {
        let name = arguments[place].0.ty.shape[axis]
            .as_symbol()
            .and_then(|own| trial.symbol_names.get(own));
        let current = ports[place].ty.shape[axis].as_symbol().map(str::to_owned);
        if let Some((name, current)) = name.zip(current)
            && !Port::symbols(&ports).contains(&name.as_str())
        {
            replace(&mut ports, &current, &Dim::symbol(name));
        }
    }
    Ok(ports)
}

/// The symbol that `left == right` does away with, and what it is. Of two, the later one goes.
fn solution(
    ports: &[Port],
    declared: &[(Port, Option<Tensor>)],
    left: &Dim,
    right: &Dim,
) -> Option<(String, Dim)> {
    let old = declared.iter().flat_map(|(port, _)| &port.ty.shape);
    let now: HashMap<_, _> = old
        .zip(ports.iter().flat_map(|port| &port.ty.shape))
        .filter_map(|(old, new)| Some((old.as_symbol()?, new)))
        .collect();
    let [left, right] = [left, right]
        .map(|size| substituted(size, &|name| now.get(name).map(|&size| size.clone())));
    let symbols = Port::symbols(ports);
    let solves = |&(symbol, size): &(&Dim, &Dim)| {
        symbol
            .as_symbol()
            .is_some_and(|name| !size.symbols().is_empty() && !size.symbols().contains(name))
    };
    let candidates = [(&left, &right), (&right, &left)].into_iter().filter(solves);
    let (symbol, size) = candidates.max_by_key(|(symbol, _)| {
        symbols.iter().position(|&own| Some(own) == symbol.as_symbol())
    })?;
    Some((symbol.as_symbol()?.to_owned(), size.clone()))
}

fn substituted(size: &Dim, replacement: &dyn Fn(&str) -> Option<Dim>) -> Dim {
    let leaf = |leaf: SizeLeaf| match leaf {
        SizeLeaf::Constant(value) => value.into(),
        SizeLeaf::Symbol(name) => replacement(name).unwrap_or_else(|| Dim::symbol(name)),
    };
    size.fold(&leaf, &Dim::apply)
}

fn replace(ports: &mut [Port], symbol: &str, new: &Dim) {
    for size in ports.iter_mut().flat_map(|port| &mut port.ty.shape) {
        *size = substituted(size, &|name| (name == symbol).then(|| new.clone()));
    }
}

/// Each `?` is a symbol of its own.
fn declared_inputs(program: &Program) -> Result<Vec<Port>> {
    let (_, body) = program.entry();
    let (mut ports, mut taken) = (Vec::new(), HashSet::new());
    for (place, &argument) in body.arguments.iter().enumerate() {
        let leaves = program.module.types[argument].leaves();
        let exported = exported_name(program, body, place).filter(|_| leaves.len() == 1);
        for ty in leaves {
            let numbered = format!("arg{}", ports.len());
            let is_numbered = |name: &str| {
                name.strip_prefix("arg").is_some_and(|rest| rest.parse::<usize>().is_ok())
            };
            let name = exported
                .filter(|&name| !is_numbered(name) && taken.insert(name))
                .unwrap_or(&numbered);
            let shaped = ty.tensor().ok_or_else(|| {
                ImportError::Unsupported(format!(
                    "{}: input {name:?} has the type {ty}, which is not supported",
                    program.file.escape_debug()
                ))
            })?;
            let size = |(axis, size): (usize, &Option<usize>)| {
                size.map_or_else(|| Dim::symbol(&format!("{name}.{axis}")), Dim::from)
            };
            ports.push(Port::new(
                name,
                TensorType::new(shaped.stored(), shaped.shape.iter().enumerate().map(size)),
            ));
        }
    }
    Ok(ports)
}

/// With symbolic shapes, JAX names only the arguments of the function that the entry passes them to.
fn exported_name<'p>(program: &'p Program, body: &'p Block, place: usize) -> Option<&'p str> {
    let own = |block: &'p Block, place: usize| {
        block.argument_names.get(place)?.as_deref().filter(|name| !name.is_empty())
    };
    own(body, place).or_else(|| {
        let call =
            body.operations.iter().rev().nth(1).filter(|call| call.results == body.results())?;
        let passed = call.operands.iter().position(|&operand| operand == body.arguments[place])?;
        own(program.function(call.text("callee")?)?.1, passed)
    })
}

impl Translation<'_> {
    /// Translates the entry function, with the graph's inputs and outputs.
    pub fn entry(&mut self, arguments: &[(Port, Option<Tensor>)], sizes: &Bindings) -> Result<()> {
        let (function, body) = self.program.entry();
        self.b.set_source(Source::new(&self.program.file, Some(&format!("@{}", function.name))));
        let mut values = Vec::new();
        for (port, weight) in arguments {
            values.push(match weight {
                Some(tensor) => self.b.constant(tensor.clone()),
                None => self.b.input(&port.name, port.ty.substitute(sizes))?,
            });
        }
        let mut values = values.into_iter();
        let items =
            body.arguments.iter().map(|&argument| self.taken(self.declared(argument), &mut values));
        let items = items.collect::<Result<_>>()?;
        let results = self.block(body, items)?;
        for (place, (item, &result)) in results.into_iter().zip(body.results()).enumerate() {
            let arrays = Item::flatten(&[item]);
            let stated =
                function.result_attributes.get(place).and_then(|own| own.entry("jax.result_info"));
            let name = stated
                .and_then(Attribute::text)
                .filter(|name| !name.is_empty() && arrays.len() == 1);
            let types = self.declared(result).leaves();
            for (leaf, array) in arrays.into_iter().enumerate() {
                let value = self.packed(array, types.get(leaf).and_then(|ty| ty.tensor()))?;
                self.b.output(
                    name.unwrap_or(&format!("result{}", self.b.graph().outputs().len())),
                    value,
                )?;
            }
        }
        Ok(())
    }

    fn taken(&mut self, ty: &Type, values: &mut dyn Iterator<Item = ValueId>) -> Result<Item> {
        match ty {
            Type::Tuple(types, _) => types
                .iter()
                .map(|ty| self.taken(ty, values))
                .collect::<Result<_>>()
                .map(Item::Tuple),
            Type::Tensor(ty) if let Some(value) = values.next() => {
                self.unpacked(value, ty).map(Item::Array)
            }
            _ => Ok(Item::Token),
        }
    }

    /// The array that a stored tensor stands for.
    pub fn unpacked(&mut self, value: ValueId, ty: &Shaped) -> Result<Array> {
        let b = &mut self.b;
        Ok(match &ty.quantisation {
            Some(codes) => quantise::to_numbers(b, value, codes, ty.element)?.into(),
            None if ty.element.part().is_some() => {
                let parts = b.op(Op::Parts, &[value])?;
                Array {
                    real: v(parts).pick(-1, 0).build(b)?,
                    imaginary: Some(v(parts).pick(-1, 1).build(b)?),
                }
            }
            None => value.into(),
        })
    }

    /// The inverse of [`Self::unpacked`].
    pub fn packed(&mut self, array: Array, ty: Option<&Shaped>) -> Result<ValueId> {
        Ok(match ty.and_then(|ty| ty.quantisation.as_ref()) {
            Some(codes) => quantise::to_codes(&mut self.b, array.real, codes)?,
            None if array.imaginary.is_none() => array.real,
            None => stack(array.parts(), -1)
                .then(|b, parts| b.op(Op::Complex, &[parts]))
                .build(&mut self.b)?,
        })
    }
}
