//! An `If` whose two branches give items that differ.
//!
//! Sizes that differ become symbols, and sequences of different lengths become lists.

use std::collections::{BTreeSet, HashMap};

use knok_run_ir::expr::{v, vector};
use knok_run_ir::{Dim, GraphBuilder, Op, Region, TensorType, ValueId};

use super::Result;
use super::item::Item;
use super::list::{List, Member};
use super::node::Items;
use super::translate::Translation;

/// Builds the branch for a value of the condition.
type Branch<'a, 'm> = &'a dyn Fn(&mut Translation<'m>, &mut GraphBuilder, bool) -> Items;

/// What may differ between the results of two branches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leeway {
    Nothing,
    Sizes,
    /// Readers of such a result know none of its sizes, so this is the last resort.
    Ranks,
}

/// The form that both branches give one of their results.
enum Common {
    AsItIs,
    List(Member),
    AnyRank(Vec<usize>),
}

fn ranks(b: &GraphBuilder, item: &Item) -> Option<Vec<usize>> {
    match item {
        Item::Tensor(value) => Some(vec![b.graph().ty(*value).rank()]),
        Item::AnyRank(_, ranks) => Some(ranks.clone()),
        _ => None,
    }
}

impl Common {
    fn of(b: &GraphBuilder, pair @ [first, second]: [&Item; 2], leeway: Leeway) -> Option<Self> {
        if let Some((own, other)) = ranks(b, first).zip(ranks(b, second)) {
            return match Vec::from_iter(BTreeSet::from_iter([own, other].concat())) {
                ranks if ranks.len() == 1 => Some(Self::AsItIs),
                ranks => (leeway == Leeway::Ranks).then_some(Self::AnyRank(ranks)),
            };
        }
        match first.is_like(second) && !matches!(first, Item::List(_)) {
            true => Some(Self::AsItIs),
            false => Member::of(b, pair).filter(|_| leeway != Leeway::Nothing).map(Self::List),
        }
    }

    fn apply(&self, b: &mut GraphBuilder, item: Item) -> Result<Item> {
        Ok(match (self, item) {
            (Self::List(member), sequence) => Item::List(List::new(b, &sequence, member)?),
            (Self::AnyRank(ranks), Item::AnyRank(parts, _)) => Item::AnyRank(parts, ranks.clone()),
            (Self::AnyRank(ranks), Item::Tensor(x)) => {
                let shape = vector(&b.ty(x)?.shape);
                Item::AnyRank([v(x).flat().build(b)?, shape.build(b)?], ranks.clone())
            }
            (_, item) => item,
        })
    }
}

impl<'m> Translation<'m> {
    /// Adds an `If`, or nothing if the branches differ by more than `leeway`.
    pub fn branches(
        &mut self,
        b: &mut GraphBuilder,
        condition: ValueId,
        leeway: Leeway,
        build: Branch<'_, 'm>,
    ) -> Result<Option<Vec<Item>>> {
        let start = b.checkpoint();
        let mut both = self.both(b, &[], build)?;
        let pairs = both[0].1.iter().zip(&both[1].1).map(|pair| Common::of(b, pair.into(), leeway));
        let forms =
            pairs.collect::<Option<Vec<_>>>().filter(|_| both[0].1.len() == both[1].1.len());
        if let Some(forms) =
            forms.as_ref().filter(|forms| !forms.iter().all(|form| matches!(form, Common::AsItIs)))
        {
            both = self.both(b, forms, build)?;
        }
        let [(then, items), (otherwise, _)] = both;
        let (first, second) = (b.graph().types(&then.results), b.graph().types(&otherwise.results));
        let agree = forms.is_some() && (leeway != Leeway::Nothing || first == second);
        let Some(types) = agree.then(|| merged(b, first, &second)).flatten() else {
            b.roll_back(start);
            return Ok(None);
        };
        let results = match types[..] {
            [] => Vec::new(),
            _ => b.node(Op::If(types), &[condition], vec![then, otherwise])?,
        };
        Ok(Some(Item::regroup(&items, &results)))
    }

    fn both(
        &mut self,
        b: &mut GraphBuilder,
        forms: &[Common],
        build: Branch<'_, 'm>,
    ) -> Result<[(Region, Vec<Item>); 2]> {
        let (start, source) = (b.checkpoint(), b.source().clone());
        let mut branch = |taken| -> Result<_> {
            b.open_region(&[])?;
            let items = build(self, b, taken)?.into_iter().enumerate();
            let items = items
                .map(|(place, item)| forms.get(place).unwrap_or(&Common::AsItIs).apply(b, item));
            let items = items.collect::<Items>()?;
            Ok((b.close_region(Item::flatten(&items))?, items))
        };
        let both = branch(true).and_then(|then| Ok([then, branch(false)?]));
        b.set_source(source);
        both.inspect_err(|_| b.roll_back(start))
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
