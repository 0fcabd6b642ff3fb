//! Branches whose results differ.
//!
//! Sizes that differ become symbols. A value has one rank though, so where ranks differ, the nodes
//! that follow move into both branches until what they give agrees.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Dim, GraphBuilder, Op, TensorType, ValueId};

use super::node::Items;
use super::translate::{Item, Translation};
use super::{Result, order, proto};

/// Builds the branch for a value of the condition.
type Branch<'a, 'm> = &'a dyn Fn(&mut Translation<'m>, &mut GraphBuilder, bool) -> Items;

impl<'m> Translation<'m> {
    /// Adds an `If`, or nothing if the branches do not agree. `any_sizes` lets their sizes differ.
    pub fn branches(
        &mut self,
        b: &mut GraphBuilder,
        condition: ValueId,
        any_sizes: bool,
        build: Branch<'_, 'm>,
    ) -> Result<Option<Vec<Item>>> {
        let (start, source) = (b.checkpoint(), b.source().clone());
        let mut branch = |taken| -> Result<_> {
            b.open_region(&[])?;
            let items = build(self, b, taken)?;
            Ok((b.close_region(items.iter().flat_map(Item::tensors).copied().collect())?, items))
        };
        let both = branch(true).and_then(|then| Ok((then, branch(false)?)));
        b.set_source(source);
        let ((then, items), (otherwise, others)) = both.inspect_err(|_| b.roll_back(start))?;

        let form = |item: &Item| (std::mem::discriminant(item), item.tensors().len());
        let (first, second) = (b.graph().types(&then.results), b.graph().types(&otherwise.results));
        let agree =
            items.iter().map(form).eq(others.iter().map(form)) && (any_sizes || first == second);
        let Some(types) = agree.then(|| merged(b, first, &second)).flatten() else {
            b.roll_back(start);
            return Ok(None);
        };
        let mut results = match types[..] {
            [] => Vec::new(),
            _ => b.node(Op::If(types), &[condition], vec![then, otherwise])?,
        };
        let regrouped = items.into_iter().map(|item| match item {
            Item::Tensor(_) => Item::Tensor(results.remove(0)),
            Item::Sequence(values) => Item::Sequence(results.drain(..values.len()).collect()),
            Item::Absent => Item::Absent,
        });
        Ok(Some(regrouped.collect()))
    }

    /// Translates the `If` that starts `nodes` with as few of the others inside as it takes, and
    /// returns how many that made in all.
    pub fn sink(
        &mut self,
        b: &mut GraphBuilder,
        nodes: &[&'m proto::Node],
        outputs: &[&str],
    ) -> Option<usize> {
        let condition = self.lookup(nodes[0].input.first()?)?.as_tensor()?;
        let condition = b.reshape(condition, [0; 0]).ok()?;
        let mut count = 1;
        loop {
            let (inside, after) = nodes.split_at(count);
            let read = after.iter().flat_map(|node| order::reads(node)).map(String::as_str);
            let needed: HashSet<&str> = read.chain(outputs.iter().copied()).collect();
            let made = inside.iter().flat_map(|node| &node.output).map(String::as_str);
            let leaving: Vec<&str> =
                made.filter(|name| !name.is_empty() && needed.contains(name)).collect();
            let results = self.branches(b, condition, true, &|translation, b, taken| {
                translation.taken_branch = Some(taken);
                translation.block(b, HashMap::new(), inside, &leaving)
            });
            self.taken_branch = None;
            if let Some(results) = results.ok()? {
                self.define(leaving, results);
                return Some(count);
            }
            count = (count < nodes.len()).then(|| (count + count.div_ceil(4)).min(nodes.len()))?;
        }
    }
}

/// Types that cover both lists, with a new symbol for each pair of sizes that differ.
fn merged(
    b: &mut GraphBuilder,
    mut first: Vec<TensorType>,
    second: &[TensorType],
) -> Option<Vec<TensorType>> {
    let mut symbols: HashMap<(Dim, &Dim), Dim> = HashMap::new();
    for (ty, other) in first.iter_mut().zip(second) {
        if ty.element != other.element || ty.rank() != other.rank() {
            return None;
        }
        for (size, other) in ty.shape.iter_mut().zip(&other.shape).filter(|(a, b)| a != b) {
            *size = symbols.entry((size.clone(), other)).or_insert_with(|| b.new_symbol()).clone();
        }
    }
    Some(first)
}
