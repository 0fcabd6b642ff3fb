//! Tree ensembles.

use std::collections::{BTreeSet, HashMap};

use knok_run_ir::ElementType::{F32, F64};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Limit, Reduction, Tensor, ValueId};

use super::forest::{Branch, Forest, Leaf, Mode, Next, Trees};
use super::samples;
use super::scores::{Labels, Transform, best};
use crate::onnx::Result;
use crate::onnx::node::{Items, Node, Outputs};

/// In the order of `TreeEnsemble`'s numbers for them.
const MODES: [(&str, Mode); 7] = [
    ("BRANCH_LEQ", Mode::AtMost),
    ("BRANCH_LT", Mode::Below),
    ("BRANCH_GTE", Mode::AtLeast),
    ("BRANCH_GT", Mode::Above),
    ("BRANCH_EQ", Mode::Among),
    ("BRANCH_NEQ", Mode::NotAmong),
    ("BRANCH_MEMBER", Mode::Among),
];
const MEMBER: usize = 6;
const AGGREGATES: [(&str, Reduction); 4] = [
    ("AVERAGE", Reduction::Mean),
    ("SUM", Reduction::Sum),
    ("MIN", Reduction::Min),
    ("MAX", Reduction::Max),
];

/// The floats of the list `name`, or of the tensor that stands for it.
fn numbers(n: &mut Node, name: &str) -> Result<Vec<f64>> {
    let list = n.floats(name)?.unwrap_or_default().into_iter().map(f64::from);
    Ok(n.tensor(&format!("{name}_as_tensor"))?
        .map_or_else(|| list.collect(), |tensor| tensor.to_floats()))
}

/// Lists that must each have `length` entries.
fn lists<const N: usize>(n: &mut Node, names: [&str; N], length: usize) -> Result<[Vec<i64>; N]> {
    let mut lists = [const { Vec::new() }; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = n.ints(name)?.unwrap_or_default();
        n.ensure(list.len() == length, &format!("{name:?} needs {length} entries"))?;
    }
    Ok(lists)
}

/// For each node, its feature and whether its test holds for NaN.
fn features(n: &mut Node, count: usize) -> Result<Vec<(usize, bool)>> {
    ["nodes_hitrates", "nodes_hitrates_as_tensor"].into_iter().for_each(|name| n.ignore(name));
    let ([features], for_nan) = (
        lists(n, ["nodes_featureids"], count)?,
        n.ints("nodes_missing_value_tracks_true")?.unwrap_or_default(),
    );
    // A leaf may name any feature. One that a branch names is checked against the input.
    let feature = |own: i64| {
        usize::try_from(own).unwrap_or(usize::MAX).min(knok_run_ir::MAX_MEASURED as usize)
    };
    Ok((0..count).map(|at| (feature(features[at]), for_nan.get(at) == Some(&1))).collect())
}

/// The trees of the older operators, whose nodes have ids. `role` starts the names of the leaves' lists.
fn with_ids(n: &mut Node, role: &str) -> Result<Trees> {
    let (modes, values) = (n.texts("nodes_modes")?, numbers(n, "nodes_values")?);
    let [trees, ids, fails, holds] = lists(
        n,
        ["nodes_treeids", "nodes_nodeids", "nodes_falsenodeids", "nodes_truenodeids"],
        modes.len(),
    )?;
    n.ensure(values.len() == modes.len(), "it needs a value for each node")?;
    let (mut places, mut roots, mut counts) = (HashMap::new(), Vec::new(), [0, 0]);
    for (at, mode) in modes.iter().enumerate() {
        let count = &mut counts[usize::from(mode == "LEAF")];
        let place = if mode == "LEAF" { Next::Leaf(*count) } else { Next::Branch(*count) };
        *count += 1;
        n.ensure(
            places.insert((trees[at], ids[at]), place).is_none(),
            "two nodes of a tree have one id",
        )?;
        roots.extend((at == 0 || trees[at] != trees[at - 1]).then_some(place));
    }
    let mut branches = Vec::new();
    for (at, (feature, holds_for_nan)) in
        features(n, modes.len())?.into_iter().enumerate().filter(|&(at, _)| modes[at] != "LEAF")
    {
        let row = MODES[..MEMBER].iter().find(|row| row.0 == modes[at]);
        let mode = row.ok_or_else(|| n.error(format!("there is no mode {:?}", modes[at])))?.1;
        let next = [fails[at], holds[at]]
            .map(|id| places.get(&(trees[at], id)).copied().unwrap_or(Next::Branch(usize::MAX)));
        branches.push(Branch { feature, mode, values: vec![values[at]], holds_for_nan, next });
    }
    let (weights, mut leaves) =
        (numbers(n, &format!("{role}_weights"))?, vec![Leaf::new(); counts[1]]);
    let names = ["treeids", "nodeids", "ids"].map(|list| format!("{role}_{list}"));
    let [trees, ids, targets] = lists(n, names.each_ref().map(String::as_str), weights.len())?;
    for (at, weight) in weights.into_iter().enumerate() {
        match places.get(&(trees[at], ids[at])) {
            Some(&Next::Leaf(leaf)) => leaves[leaf].push((targets[at] as usize, weight)),
            // Old converters gave weights to branches too.
            Some(Next::Branch(_)) => {}
            None => return Err(n.error("a weight belongs to a node that is not there")),
        }
    }
    Ok(Trees { branches, leaves, roots })
}

/// The trees of `TreeEnsemble`, whose branches and leaves have positions.
fn with_positions(n: &mut Node) -> Result<Trees> {
    let mut tensor = |name: &str| {
        n.tensor(name).map(|tensor| tensor.map(|own| own.to_floats()).unwrap_or_default())
    };
    let (modes, splits, members, weights) = (
        tensor("nodes_modes")?,
        tensor("nodes_splits")?,
        tensor("membership_values")?,
        tensor("leaf_weights")?,
    );
    n.ensure(splits.len() == modes.len(), "it needs a split for each node")?;
    let links = lists(
        n,
        ["nodes_falsenodeids", "nodes_truenodeids", "nodes_falseleafs", "nodes_trueleafs"],
        modes.len(),
    )?;
    let (mut sets, mut branches) = (members.split(|value| value.is_nan()), Vec::new());
    for (at, (feature, holds_for_nan)) in features(n, modes.len())?.into_iter().enumerate() {
        let mode = MODES
            .get(modes[at] as usize)
            .ok_or_else(|| n.error(format!("there is no mode {}", modes[at])))?
            .1;
        let values = if modes[at] as usize == MEMBER {
            sets.next().unwrap_or_default().to_vec()
        } else {
            vec![splits[at]]
        };
        let next = [0, 1].map(|side| if links[side + 2][at] == 0 { Next::Branch } else { Next::Leaf }(links[side][at] as usize));
        branches.push(Branch { feature, mode, values, holds_for_nan, next });
    }
    let [targets] = lists(n, ["leaf_targetids"], weights.len())?;
    let leaves = targets
        .into_iter()
        .zip(weights)
        .map(|(target, weight)| vec![(target as usize, weight)])
        .collect();
    Ok(Trees {
        branches,
        leaves,
        roots: n.counts("tree_roots")?.unwrap_or_default().into_iter().map(Next::Branch).collect(),
    })
}

/// The trees, with the type that they compute in.
fn forest(n: &mut Node, trees: Trees, targets: usize) -> Result<Forest> {
    n.ensure(
        targets <= Limit::FoldedElements.get(),
        &format!("its targets are past {}", Limit::FoldedElements),
    )?;
    n.ensure(
        trees.leaves.iter().flatten().all(|weight| weight.0 < targets),
        "a weight is for a target that is not there",
    )?;
    let element = if n.input(0).map(|x| n.element(x))? == F64 { F64 } else { F32 };
    let x = samples(n, 0, element)?;
    trees.for_samples(n, x)
}

/// `[samples, targets]`: the sums of `value` over the weights of the leaves that are reached.
fn sums(n: &mut Node, forest: &Forest, targets: usize, value: fn(f64) -> f64) -> Result<ValueId> {
    // Boosting gives each tree one class. Those of a class then form a group, and a leaf has one weight.
    let (mut by_target, mut is_separable) = (vec![Vec::new(); targets], true);
    for (tree, leaves) in forest.leaves_of.iter().enumerate() {
        let own = BTreeSet::from_iter(
            leaves.iter().flat_map(|&leaf| &forest.leaves[leaf]).map(|weight| weight.0),
        );
        is_separable &= own.len() <= 1;
        by_target[own.first().copied().unwrap_or(0)].push(tree);
    }
    let (groups, width) = if is_separable {
        (by_target, 1)
    } else {
        (vec![(0..forest.leaves_of.len()).collect()], targets)
    };
    let sums = forest.walk(n, &groups, width, |leaf, row| {
        leaf.iter().for_each(|&(target, weight)| row[target % width] += value(weight))
    })?;
    n.make(v(sums).reshape([n.shape(sums).swap_remove(0), targets.into()]))
}

fn aggregated(n: &mut Node, forest: &Forest, targets: usize, how: Reduction) -> Result<Expr> {
    let trees = forest.leaves_of.len();
    let pick = match how {
        Reduction::Min => f64::min,
        Reduction::Max => f64::max,
        Reduction::Mean => return Ok(v(sums(n, forest, targets, |weight| weight)?) / trees),
        _ => return sums(n, forest, targets, |weight| weight).map(v),
    };
    let (alone, none) = (Vec::from_iter((0..trees).map(|tree| vec![tree])), how.identity(F32));
    let each = forest.walk(n, &alone, targets, |leaf, row| {
        row.fill(none);
        leaf.iter().for_each(|&(target, weight)| row[target] = pick(row[target], weight));
    })?;
    Ok(v(each)
        .reduce(how, [1], false)
        .with(move |extreme| v(extreme).equal(none).select(0, extreme)))
}

/// `sums` with the base value of each column, if there are any.
fn with_base(sums: Expr, base: &[f64]) -> Expr {
    let base = base.to_vec();
    sums.then(move |b, sums| {
        let base = Tensor::from_floats(b.ty(sums)?.element, &[base.len()], base)?;
        v(sums).plus((!base.is_empty()).then_some(base)).reshape(&b.ty(sums)?.shape).build(b)
    })
}

pub fn ensemble(n: &mut Node) -> Outputs {
    let (trees, targets, transform) =
        (with_positions(n)?, n.positive("n_targets", Some(1))?, Transform::numbered(n)?);
    let number = n.int("aggregate_function")?.unwrap_or(1);
    let how = AGGREGATES
        .get(number as usize)
        .ok_or_else(|| n.error(format!("there is no aggregate_function {number}")))?
        .1;
    let forest = forest(n, trees, targets)?;
    let values = aggregated(n, &forest, targets, how)?;
    n.give_like_input([transform.of_targets(values, targets)])
}

pub fn regressor(n: &mut Node) -> Outputs {
    let (trees, targets, transform) =
        (with_ids(n, "target")?, n.positive("n_targets", Some(1))?, Transform::read(n)?);
    let name = n.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let how = AGGREGATES.iter().find(|row| row.0 == name).map_or(Reduction::Sum, |row| row.1);
    let (forest, base) = (forest(n, trees, targets)?, numbers(n, "base_values")?);
    let values = with_base(aggregated(n, &forest, targets, how)?, &base);
    n.give(transform.of_targets(values, targets).convert(F32))
}

pub fn classifier(n: &mut Node) -> Items {
    let (trees, labels, transform) =
        (with_ids(n, "class")?, Labels::read(n, "classlabels_int64s")?, Transform::read(n)?);
    let (classes, base) = (labels.count(), numbers(n, "base_values")?);
    let scored = BTreeSet::from_iter(trees.leaves.iter().flatten().map(|weight| weight.0));
    let is_positive = trees.leaves.iter().flatten().all(|weight| weight.1 >= 0.0);
    let is_second = |score: Expr| score.greater(if is_positive { 0.5 } else { 0.0 });
    // Converters give a binary classifier the second class's score alone, under the first one's id.
    let has_one_score = classes == 2 && scored.len() == 1;
    let columns = if has_one_score && scored.contains(&0) && base.len() < 2 { 1 } else { classes };
    let forest = forest(n, trees, columns)?;
    let scores = with_base(v(sums(n, &forest, columns, |weight| weight)?), &base);
    let scores = n.make(scores)?;
    if let (true, Some(&column)) = (has_one_score, scored.first()) {
        let both = if columns == 1 {
            transform.of_one_score(scores, is_positive)
        } else {
            transform.apply(v(scores))
        };
        return labels.give(n, is_second(v(scores).pick(1, column)), both);
    }
    let rivals = match base.is_empty() && !is_positive && may_lack_scores(&forest, classes) {
        true => v(sums(n, &forest, classes, |_| 1.0)?).greater(0).select(scores, f64::NEG_INFINITY),
        false => v(scores),
    };
    labels.give(n, best(rivals), transform.apply(v(scores)))
}

/// Whether a class may get no weight at all. It then cannot win, even against negative scores.
fn may_lack_scores(forest: &Forest, classes: usize) -> bool {
    let targets =
        |&leaf: &usize| BTreeSet::from_iter(forest.leaves[leaf].iter().map(|weight| weight.0));
    let certain = forest.leaves_of.iter().flat_map(|leaves| {
        leaves.iter().map(targets).reduce(|all, own| &all & &own).unwrap_or_default()
    });
    BTreeSet::from_iter(certain).len() < classes
}
