//! What is known at import of the values of small tensors.
//!
//! Models pass shapes and axes as tensors, which exporters compute from sizes with moves and
//! arithmetic. Following those elements as symbolic sizes lets reshapes and slices resolve.

use std::collections::{BTreeSet, HashMap};

use knok_run_ir::eval::apply;
use knok_run_ir::{
    BinaryOp, Comparison, Condition, Dim, ElementType, GraphBuilder, Node, Op, Source, Tensor,
    TensorType, ValueId,
};

/// No shape or list of axes is longer. A larger input is data, and never decides a graph.
pub(crate) const MAX_TRACKED_ELEMENTS: usize = 64;

/// Larger constants are weights, and are left to the compiler's folding.
const MAX_OPERAND_ELEMENTS: usize = 4096;

/// What more inputs decide is data too. Each value lists them, which would take quadratic memory.
const MAX_AWAITED_INPUTS: usize = 256;

/// The limits on what is computed because a shape asks for it.
const MAX_EVALUATED_ELEMENTS: usize = 1 << 20;
const MAX_EVALUATED_DEPTH: usize = 256;

/// A value with no fact depends on the model's data.
#[derive(Clone)]
pub(crate) enum Fact {
    Exact(Tensor),
    /// The elements of an integer tensor, some of them symbolic.
    Sizes(Vec<Dim>),
    /// Known only once the symbols have sizes and the inputs at these positions have values.
    Awaits(BTreeSet<usize>),
}

#[derive(Default)]
pub(crate) struct Known {
    facts: HashMap<ValueId, Fact>,
    /// Values whose facts rest on an input's value. They must not become constants.
    from_inputs: BTreeSet<ValueId>,
    nodes_seen: usize,
    /// A size whose formula has more leaves is left to the running graph.
    pub most_leaves: Option<usize>,
}

impl Known {
    pub fn add_input(
        &mut self,
        value: ValueId,
        ty: &TensorType,
        position: usize,
        given: Option<&Tensor>,
    ) {
        if ty.count().as_usize().is_none_or(|count| count <= MAX_TRACKED_ELEMENTS) {
            let fact =
                given.map_or_else(|| Fact::Awaits([position].into()), |t| Fact::Exact(t.clone()));
            self.facts.insert(value, fact);
            self.from_inputs.insert(value);
        }
    }

    pub fn fact(&mut self, b: &GraphBuilder, value: ValueId) -> Option<&Fact> {
        for node in b.nodes_since(self.nodes_seen) {
            self.nodes_seen += 1;
            let Some(fact) = self.derive(b, node) else { continue };
            self.facts.insert(node.results[0], fact);
            if node.operands.iter().any(|operand| self.from_inputs.contains(operand)) {
                self.from_inputs.insert(node.results[0]);
            }
        }
        self.facts.get(&value)
    }

    /// The tensor that `value` equals in every call.
    pub fn constant(&mut self, b: &GraphBuilder, value: ValueId) -> Option<Tensor> {
        match self.fact(b, value).cloned()? {
            Fact::Exact(tensor) if !self.from_inputs.contains(&value) => Some(tensor),
            _ => None,
        }
    }

    fn derive(&self, b: &GraphBuilder, node: &Node) -> Option<Fact> {
        match &node.op {
            Op::Constant(tensor) => return Some(Fact::Exact(tensor.clone())),
            Op::If(_)
            | Op::While(_)
            | Op::Measure(_)
            | Op::Require { .. }
            | Op::CallNumber
            | Op::Forest { .. } => {
                return None;
            }
            _ => {}
        }
        let facts: Vec<&Fact> =
            node.operands.iter().map(|v| self.facts.get(v)).collect::<Option<_>>()?;
        let types: Vec<&TensorType> = node.operands.iter().map(|&v| b.graph().ty(v)).collect();
        let ty = b.graph().ty(node.results[0]);
        let within =
            |ty: &TensorType, limit| ty.count().as_usize().is_some_and(|count| count <= limit);
        let small = within(ty, MAX_TRACKED_ELEMENTS)
            && node.op.taps() <= MAX_OPERAND_ELEMENTS
            && types.iter().all(|ty| within(ty, MAX_OPERAND_ELEMENTS));
        let computed = small.then(|| compute(&node.op, &facts, &types, ty)).flatten();
        let is_simple = |size: &Dim| self.most_leaves.is_none_or(|most| size.leaves() <= most);
        let computed = computed
            .filter(|fact| !matches!(fact, Fact::Sizes(sizes) if !sizes.iter().all(is_simple)));
        computed.or_else(|| {
            let awaited = facts.iter().filter_map(|fact| match fact {
                Fact::Awaits(inputs) => Some(inputs),
                _ => None,
            });
            let inputs: BTreeSet<usize> = awaited.flatten().copied().collect();
            // What an input gives by way of a large tensor is data, such as a network's output.
            let large = |ty: &TensorType| {
                ty.count().as_usize().is_some() && !within(ty, MAX_OPERAND_ELEMENTS)
            };
            let is_data = !inputs.is_empty() && types.iter().copied().chain([ty]).any(large);
            (!is_data && inputs.len() <= MAX_AWAITED_INPUTS).then_some(Fact::Awaits(inputs))
        })
    }

    /// Computes `value` now, by way of tensors that are too large to follow all the time.
    pub fn evaluate(&mut self, b: &GraphBuilder, value: ValueId, depth: usize) -> Option<Tensor> {
        match self.fact(b, value)? {
            Fact::Exact(tensor) => return Some(tensor.clone()),
            Fact::Awaits(inputs) if inputs.is_empty() => {}
            _ => return None,
        }
        let (op, operands) = b.graph().definition(value)?;
        let cheap = !(op.is_gemm() || matches!(op, Op::Pool { .. } | Op::Attention { .. }))
            && b.graph().ty(value).count().as_usize()? <= MAX_EVALUATED_ELEMENTS;
        let deeper = (cheap && depth < MAX_EVALUATED_DEPTH).then_some(depth + 1)?;
        let tensors = operands.iter().map(|&operand| self.evaluate(b, operand, deeper));
        let tensor = apply(op, &tensors.collect::<Option<Vec<_>>>()?).ok()?;
        self.facts.insert(value, Fact::Exact(tensor.clone()));
        Some(tensor)
    }
}

impl Fact {
    /// The elements, if they are integers that are known at least symbolically.
    pub fn sizes(&self) -> Option<Vec<Dim>> {
        match self {
            Fact::Exact(tensor) if !tensor.element_type().is_float() => {
                let size = |value: i128| i64::try_from(value).ok().map(Dim::from);
                tensor.to_integers().into_iter().map(size).collect()
            }
            Fact::Sizes(sizes) => Some(sizes.clone()),
            _ => None,
        }
    }

    pub fn exact(&self) -> Option<Tensor> {
        match self {
            Fact::Exact(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }
}

fn compute(op: &Op, facts: &[&Fact], types: &[&TensorType], ty: &TensorType) -> Option<Fact> {
    let exact: Option<Vec<Tensor>> = facts.iter().map(|fact| fact.exact()).collect();
    if let Some(operands) = exact.filter(|_| op.is_static()) {
        return apply(op, &operands).ok().map(Fact::Exact);
    }
    // Narrower integers could wrap around, which sizes do not.
    if !matches!(ty.element, ElementType::I64 | ElementType::I32 | ElementType::Bool) {
        return None;
    }
    let operands: Vec<Vec<Dim>> = facts.iter().map(|fact| fact.sizes()).collect::<Option<_>>()?;
    let pairwise = |f: &dyn Fn(&Dim, &Dim) -> Option<Dim>| {
        operands[0].iter().zip(&operands[1]).map(|(a, b)| f(a, b)).collect::<Option<Vec<_>>>()
    };
    let sizes = match op {
        Op::Size(size) => vec![size.clone()],
        Op::Convert(element) if element.is_integer() => operands[0].clone(),
        Op::Unary(knok_run_ir::UnaryOp::Neg) => {
            operands[0].iter().map(|size| -size.clone()).collect()
        }
        Op::Binary(op) => pairwise(&|a, b| arithmetic(*op, a, b))?,
        Op::Compare(comparison) => {
            pairwise(&|a, b| Some(i64::from(compare(*comparison, a, b)?).into()))?
        }
        Op::Select => {
            let pick =
                |(i, flag): (usize, &Dim)| operands[if flag.is(1) { 1 } else { 2 }][i].clone();
            operands[0].iter().enumerate().map(pick).collect()
        }
        Op::Gather { .. } => moved(op, &operands[..1], types, facts[1].exact()?.into())?,
        Op::Reduce { reduction, .. } if ty.count().is(1) && ty.element.is_integer() => {
            let (first, rest) = operands[0].split_first()?;
            vec![
                rest.iter()
                    .try_fold(first.clone(), |a, b| arithmetic(reduction.combiner(), &a, b))?,
            ]
        }
        Op::Broadcast(_) | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Concat { .. } => {
            moved(op, &operands, types, None)?
        }
        _ => return None,
    };
    match sizes.iter().map(|size| size.as_constant().map(i128::from)).collect::<Option<Vec<_>>>() {
        Some(values) => {
            Tensor::from_integers(ty.element, &ty.static_shape()?, values).ok().map(Fact::Exact)
        }
        None => (!sizes.iter().any(Dim::overflowed)).then_some(Fact::Sizes(sizes)),
    }
}

/// Applies an operation that only moves elements, by evaluating it on their positions.
pub(crate) fn moved<T: Clone>(
    op: &Op,
    data: &[Vec<T>],
    types: &[&TensorType],
    indices: Option<Tensor>,
) -> Option<Vec<T>> {
    let mut next = 0;
    let mut operands = Vec::new();
    for (elements, ty) in data.iter().zip(types) {
        let positions = next..next + elements.len() as i128;
        next = positions.end;
        operands
            .push(Tensor::from_integers(ElementType::I64, &ty.static_shape()?, positions).ok()?);
    }
    operands.extend(indices);
    let all = data.concat();
    Some(
        apply(op, &operands)
            .ok()?
            .to_integers()
            .into_iter()
            .map(|i| all[i as usize].clone())
            .collect(),
    )
}

fn arithmetic(op: BinaryOp, a: &Dim, b: &Dim) -> Option<Dim> {
    // Integer division rounds towards zero, and that of sizes rounds down.
    let quotient = || {
        let agree = Dim::from(0).always_at_most(a) && Dim::from(0).always_at_most(b) && !b.is(0);
        a.exact_div(b).or_else(|| agree.then(|| a.floor_div(b)))
    };
    match op {
        BinaryOp::Add => Some(a + b),
        BinaryOp::Sub => Some(a - b),
        BinaryOp::Mul => Some(a * b),
        BinaryOp::Div => quotient(),
        BinaryOp::Rem => Some(a - quotient()? * b),
        BinaryOp::Min => Some(a.minimum(b)),
        BinaryOp::Max => Some(a.maximum(b)),
        _ => None,
    }
}

fn compare(comparison: Comparison, a: &Dim, b: &Dim) -> Option<bool> {
    let decide = |left: &Dim, right: &Dim, equal| {
        Condition { left: left.clone(), right: right.clone(), equal, source: Source::default() }
            .decide()
    };
    match comparison {
        Comparison::Equal => decide(a, b, true),
        Comparison::NotEqual => decide(a, b, true).map(|holds| !holds),
        Comparison::LessOrEqual => decide(a, b, false),
        Comparison::Greater => decide(a, b, false).map(|holds| !holds),
        Comparison::GreaterOrEqual => decide(b, a, false),
        Comparison::Less => decide(b, a, false).map(|holds| !holds),
    }
}
