//! The values that decide shapes, axes and modes.
//!
//! Such a value is known at import, or once a call gives the sizes and small inputs. A size that
//! is data-dependent is neither, and is read at run time.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, ElementType, GraphError, Op, Tensor, ValueId};

use super::Result;
use super::item::Item;
use super::node::Node;
use crate::ImportError;
use crate::known::{Fact, MAX_TRACKED_ELEMENTS, moved};

/// How many moves are searched for the known elements of a partly known list.
const MAX_MOVES: usize = 16;

/// One integer of a list.
#[derive(Clone)]
pub(super) enum Entry {
    Known(Dim),
    /// The element of a value at a row-major position.
    Data(ValueId, usize),
}

impl From<&Entry> for Expr {
    fn from(entry: &Entry) -> Self {
        match entry {
            Entry::Known(size) => v(size).convert(ElementType::I64).scalar(),
            Entry::Data(value, place) => v(*value).flat().pick(0, *place).convert(ElementType::I64),
        }
    }
}

impl Node<'_, '_> {
    pub fn fact(&mut self, value: ValueId) -> Option<Fact> {
        let known = &mut self.translation.known;
        known
            .evaluate(self.b, value, 0)
            .map(Fact::Exact)
            .or_else(|| known.fact(self.b, value).cloned())
    }

    /// The error for something that must be known at import, and is not.
    pub fn unknown(&self, what: &str, fact: Option<Fact>) -> ImportError {
        let (reason, inputs) = match fact {
            Some(Fact::Awaits(inputs)) if !inputs.is_empty() => {
                let name = |&position: &usize| &self.b.graph().inputs()[position].name;
                let names: Vec<_> = inputs.iter().map(name).collect();
                (format!("the values of the inputs {names:?}"), inputs.into_iter().collect())
            }
            Some(Fact::Awaits(_) | Fact::Sizes(_)) if self.has_symbols() => {
                ("input sizes that are not pinned".to_owned(), Vec::new())
            }
            _ => {
                return self
                    .error(format!("data decides {what}, which is not supported"))
                    .unsupported();
            }
        };
        let cause = GraphError::new(&self.source, format!("{reason} decide {what}"));
        ImportError::Undecided { cause, inputs }
    }

    /// Whether `fact` waits for inputs that are no floats. Floats are data, and change in each call.
    pub fn awaits_settings(&self, fact: &Option<Fact>) -> bool {
        let is_setting =
            |&position: &usize| !self.b.graph().inputs()[position].ty.element.is_float();
        !self.translation.measures
            && matches!(fact, Some(Fact::Awaits(inputs)) if !inputs.is_empty() && inputs.iter().all(is_setting))
    }

    pub fn has_symbols(&self) -> bool {
        !self.b.graph().signature().symbols().is_empty()
    }

    /// The value of an input that decides a shape or a mode.
    pub fn exact(&mut self, what: &str, value: ValueId) -> Result<Tensor> {
        match self.fact(value) {
            Some(Fact::Exact(tensor)) => Ok(tensor),
            fact => Err(self.unknown(what, fact)),
        }
    }

    /// [`Self::exact`] for one integer.
    pub fn exact_int(&mut self, what: &str, value: ValueId) -> Result<i64> {
        let scalar = self.make(v(value).scalar().convert(ElementType::I64))?;
        Ok(self.exact(what, scalar)?.to_integers()[0] as i64)
    }

    /// A size that cannot be symbolic.
    pub fn fixed(&self, what: &str, size: &Dim) -> Result<usize> {
        size.as_usize().ok_or_else(|| self.unknown(what, Some(Fact::Sizes(Vec::new()))))
    }

    /// The elements of an integer input that decides a shape.
    pub fn entries(&mut self, what: &str, value: ValueId) -> Result<Vec<Entry>> {
        let (fact, ty) = (self.fact(value), self.ty(value));
        if let Some(sizes) = fact.as_ref().and_then(Fact::sizes) {
            return Ok(sizes.into_iter().map(Entry::Known).collect());
        }
        let awaits_sizes = !self.translation.measures
            && matches!(&fact, Some(Fact::Awaits(inputs)) if inputs.is_empty());
        if self.awaits_settings(&fact) || (awaits_sizes && self.has_symbols()) {
            return Err(self.unknown(what, fact));
        }
        if !ty.element.is_integer() || self.fixed(what, &ty.count())? > MAX_TRACKED_ELEMENTS {
            return Err(self.error(format!("{what} must be a few integers, not {ty}")));
        }
        Ok(self.traced(value, MAX_MOVES))
    }

    /// [`Self::entries`] as sizes. They may be symbolic, and those from data cannot be negative.
    pub fn sizes(&mut self, what: &str, value: ValueId) -> Result<Vec<Dim>> {
        self.entries(what, value)?.iter().map(|entry| self.size_of(entry)).collect()
    }

    /// [`Self::sizes`] for one number of any type.
    pub fn size(&mut self, what: &str, value: impl Into<Expr>) -> Result<Dim> {
        let scalar = self.make(v(value).scalar().convert(ElementType::I64))?;
        Ok(self.sizes(what, scalar)?.remove(0))
    }

    pub fn size_of(&mut self, entry: &Entry) -> Result<Dim> {
        let key = match entry {
            Entry::Known(size) => return Ok(size.clone()),
            Entry::Data(value, place) => (*value, *place),
        };
        if let Some(size) = self.translation.measured.get(&key).filter(|size| self.b.knows(size)) {
            return Ok(size.clone());
        }
        let size = self.measure(entry)?;
        self.translation.measured.insert(key, size.clone());
        Ok(size)
    }

    /// A count as a size. It never waits for the value of an input.
    pub fn measure(&mut self, count: impl Into<Expr>) -> Result<Dim> {
        let scalar = self.make(v(count).convert(ElementType::I64))?;
        match self.fact(scalar).and_then(|fact| fact.sizes()?.pop()) {
            Some(size) => Ok(size),
            None => Ok(self.b.measure(scalar)?),
        }
    }

    /// `item` with a symbol, which the running graph computes, in place of each long formula.
    pub fn with_simple_sizes(&mut self, item: Item) -> Result<Item> {
        let (Some(most), Item::Tensor(mut x)) = (self.translation.known.most_leaves, item.clone())
        else {
            return Ok(item);
        };
        for (axis, size) in
            self.shape(x).into_iter().enumerate().filter(|(_, size)| size.leaves() > most)
        {
            if !self.translation.named.get(&size).is_some_and(|symbol| self.b.knows(symbol)) {
                let symbol = self.b.size(&size).and_then(|value| self.b.measure(value))?;
                self.translation.named.insert(size.clone(), symbol);
            }
            x = self.make(v(x).slice(axis, 0, &self.translation.named[&size]))?;
        }
        Ok(Item::Tensor(x))
    }

    /// A list that is the attribute `name` before opset `since`, and an input from then on.
    pub fn moved_entries(
        &mut self,
        name: &str,
        since: i64,
        position: usize,
    ) -> Result<Option<Vec<Entry>>> {
        if self.opset < since {
            let known =
                |values: Vec<i64>| values.into_iter().map(|i| Entry::Known(i.into())).collect();
            return Ok(self.ints(name)?.map(known));
        }
        self.optional_input(position)
            .map(|value| self.entries(&format!("its {name}"), value))
            .transpose()
    }

    pub fn moved_sizes(
        &mut self,
        name: &str,
        since: i64,
        position: usize,
    ) -> Result<Option<Vec<Dim>>> {
        let entries = self.moved_entries(name, since, position)?;
        entries.map(|entries| entries.iter().map(|entry| self.size_of(entry)).collect()).transpose()
    }

    /// [`Self::moved_entries`] for axes and steps, which must be constants.
    pub fn moved_ints(
        &mut self,
        name: &str,
        since: i64,
        position: usize,
    ) -> Result<Option<Vec<isize>>> {
        if self.opset < since {
            return Ok(self
                .ints(name)?
                .map(|values| values.into_iter().map(|i| i as isize).collect()));
        }
        let Some(value) = self.optional_input(position) else { return Ok(None) };
        let tensor = self.exact(&format!("its {name}"), value)?;
        if !tensor.element_type().is_integer() {
            return Err(self.error(format!("its {name} must be integers")));
        }
        Ok(Some(tensor.to_integers().into_iter().map(|i| i as isize).collect()))
    }

    /// Follows the moves that put a list together, so that its known elements stay known.
    fn traced(&mut self, value: ValueId, moves: usize) -> Vec<Entry> {
        let known = self.fact(value).and_then(|fact| fact.sizes());
        let count = self.ty(value).count().as_usize().unwrap_or_default();
        known
            .map(|sizes| sizes.into_iter().map(Entry::Known).collect())
            .or_else(|| self.through_move(value, moves.checked_sub(1)?))
            .unwrap_or_else(|| (0..count).map(|place| Entry::Data(value, place)).collect())
    }

    fn through_move(&mut self, value: ValueId, moves: usize) -> Option<Vec<Entry>> {
        let (op, operands) = self.b.graph().definition(value)?;
        let (op, mut operands) = (op.clone(), operands.to_vec());
        let indices = match op {
            Op::Gather { .. } => Some(self.fact(operands.pop()?)?.exact()?),
            Op::Reshape(_) | Op::Slice(_) | Op::Concat { .. } | Op::Broadcast(_) => None,
            _ => return None,
        };
        let types = self.b.graph().types(&operands);
        let total = types.iter().map(|ty| ty.count().as_usize()).sum::<Option<usize>>()?;
        // Fewer moves for each of several parts keep the search short.
        let moves = (total <= MAX_TRACKED_ELEMENTS).then_some(moves / operands.len().min(2))?;
        let parts: Vec<_> = operands.iter().map(|&operand| self.traced(operand, moves)).collect();
        moved(&op, &parts, &types.iter().collect::<Vec<_>>(), indices)
    }
}
