//! Ranks that data decides.
//!
//! A value has one rank. Where a node could give several, it and the nodes that follow move into both
//! branches of an `If`, until what they give agrees.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, Fault, GraphBuilder, ValueId};

use super::branches::Leeway;
use super::item::Item;
use super::translate::Translation;
use super::{Result, order, proto};
use crate::ImportError;

/// A question on whose answer the rank of a node's result depends.
pub(super) enum Fork<'m> {
    /// The condition of an `If`.
    Branch(ValueId),
    IsOne(Dim),
    /// Whether the value of this name has the first of its possible ranks.
    HasRank(&'m str, [ValueId; 2], Vec<usize>),
}

impl<'m> Fork<'m> {
    fn condition(&self, b: &GraphBuilder) -> Expr {
        match self {
            Self::Branch(condition) => v(*condition),
            Self::IsOne(size) => v(size).convert(I64).equal(1),
            Self::HasRank(_, [_, shape], ranks) => {
                v(b.graph().ty(*shape).count()).convert(I64).equal(ranks[0])
            }
        }
    }

    /// Lets the nodes that follow know the answer. It gives the names that get a new meaning.
    fn answer(
        &self,
        translation: &mut Translation<'m>,
        b: &mut GraphBuilder,
        holds: bool,
    ) -> Result<HashMap<&'m str, Item>> {
        match self {
            Self::Branch(_) => translation.taken_branch = Some(holds),
            Self::IsOne(size) => translation.is_one.push((size.clone(), holds)),
            &Self::HasRank(name, parts @ [elements, shape], ref ranks) => {
                let item = match if holds { &ranks[..1] } else { &ranks[1..] } {
                    &[rank] => {
                        let sizes = (0..rank).map(|axis| {
                            v(shape).pick(0, axis).build(b).and_then(|size| b.measure(size))
                        });
                        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
                        Item::Tensor(b.reshape(elements, sizes)?)
                    }
                    rest => Item::AnyRank(parts, rest.to_vec()),
                };
                return Ok([(name, item)].into());
            }
        }
        Ok(HashMap::new())
    }
}

/// Whether the model itself is at fault, so that any runner fails on this path.
fn is_invalid(error: &ImportError) -> bool {
    matches!(error, ImportError::Node(cause) if !matches!(cause.fault(), Fault::Unsupported | Fault::SizeOverflow))
}

impl<'m> Translation<'m> {
    /// Translates the first of `nodes` with as few of the others as it takes, and returns how many that
    /// made. It makes none if only one answer leaves the model valid: each call then checks that answer.
    pub fn sink(
        &mut self,
        b: &mut GraphBuilder,
        fork: &Fork<'m>,
        nodes: &[&'m proto::Node],
        outputs: &[&str],
    ) -> Result<usize> {
        let (condition, source) = (fork.condition(b).build(b)?, b.source().clone());
        let mut count = 1;
        loop {
            let (inside, after) = nodes.split_at(count);
            let read = after.iter().flat_map(|node| order::reads(node)).map(String::as_str);
            let needed: HashSet<&str> = read.chain(outputs.iter().copied()).collect();
            let made = inside.iter().flat_map(|node| &node.output).map(String::as_str);
            let leaving: Vec<&str> =
                made.filter(|name| !name.is_empty() && needed.contains(name)).collect();
            let (leeway, last_built) =
                (if after.is_empty() { Leeway::Ranks } else { Leeway::Sizes }, Cell::new(true));
            let results = self.branches(b, condition, leeway, &|translation, b, holds| {
                let known = translation.is_one.len();
                last_built.set(holds);
                let scope = fork.answer(translation, b, holds)?;
                let results = translation.block(b, scope, inside, &leaving);
                translation.is_one.truncate(known);
                results
            });
            self.taken_branch = None;
            match results {
                Ok(Some(results)) => {
                    self.define(leaving, results);
                    return Ok(count);
                }
                Ok(None) if after.is_empty() => {
                    return Err(b.error("data decides between results whose types differ").into());
                }
                Ok(None) => count = (count + count.div_ceil(4)).min(nodes.len()),
                Err(error) if is_invalid(&error) => {
                    let holds = !last_built.get();
                    b.set_source(source);
                    let flag =
                        v(condition).convert(I64).build(b).and_then(|flag| b.measure(flag))?;
                    b.assume(&flag, &usize::from(holds).into(), true)?;
                    let (names, items): (Vec<_>, _) =
                        fork.answer(self, b, holds)?.into_iter().unzip();
                    self.define(names, items);
                    return Ok(0);
                }
                Err(error) => return Err(error),
            }
        }
    }
}
