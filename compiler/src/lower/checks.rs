//! Folds the faults that data can cause into the status word. The runtime's `Check` decodes it.

use knok_run_ir::{
    BinaryOp, Comparison, Dim, ElementKind, ElementType, Graph, Node, Op, TensorType, ValueId,
};
use knok_run_runtime::{Check, Hazard};

use super::Lowering;
use super::generic::{Access, loops};

/// What can go wrong with the second operand of `node`, unless that is known to be fine.
fn hazard(graph: &Graph, node: &Node) -> Option<Hazard> {
    let source = graph.before_broadcast(*node.operands.get(1)?);
    let always = |fine: &dyn Fn(i128) -> bool| {
        graph.constant(source).is_some_and(|tensor| tensor.to_integers().into_iter().all(fine))
    };
    let index = |axis: usize| {
        let size = graph.ty(node.operands[0]).shape[axis].clone();
        let limit = i128::from(size.as_constant().unwrap_or(0));
        let is_inside =
            always(&|index| (-limit..limit).contains(&index)) || is_clamped(graph, source, &size);
        (!is_inside).then_some(Hazard::Index { size })
    };
    match node.op {
        Op::Gather { axis } => index(axis),
        Op::Scatter(_) => index(0),
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) if graph.ty(source).element.is_integer() => {
            (!always(&|divisor| divisor != 0)).then_some(Hazard::ZeroDivisor)
        }
        _ => None,
    }
}

/// Whether `indices` are `max(min(x, last), 0)`, for a `last` below `size`.
fn is_clamped(graph: &Graph, indices: ValueId, size: &Dim) -> bool {
    let definition = |mut value: ValueId| loop {
        match graph.definition(value)? {
            (op, &[operand]) if op.is_view() => value = operand,
            other => return Some(other),
        }
    };
    let Some((Op::Binary(BinaryOp::Max), &[inner, first])) = definition(indices) else {
        return false;
    };
    let Some((Op::Binary(BinaryOp::Min), &[_, last])) = definition(inner) else { return false };
    let last = match definition(last) {
        Some((Op::Size(last), _)) => Some(last.clone()),
        _ => graph.splat(last).map(|last| Dim::from(last as i64)),
    };
    graph.splat(first) == Some(0.0) && last.is_some_and(|last| (last + 1).always_at_most(size))
}

impl Lowering<'_, '_, '_> {
    pub(super) fn start_status(&mut self) {
        if self.graph.walk(self.graph.body()).iter().any(|node| hazard(self.graph, node).is_some())
        {
            let zero = self.e.splat(0.0, ElementType::I64, 1);
            self.status = Some(self.filled(&TensorType::scalar(ElementType::I64), zero));
        }
    }

    pub(super) fn check(&mut self, node: &Node) {
        let Some((hazard, status)) = hazard(self.graph, node).zip(self.status) else { return };
        let (e, code) = (self.e, Check::code(self.out.checks.len()));
        let watched = self.graph.before_broadcast(node.operands[1]);
        if self.watched.contains(&(watched, hazard.clone())) {
            return;
        }
        self.watched.push((watched, hazard.clone()));
        let rank = self.graph.ty(watched).rank();
        let input = self.access(watched, loops(0..rank));
        // IREE would fuse two checks, and then need a buffer of unknown size on the stack.
        let apart = |status| match self.graph.ty(watched).static_shape() {
            Some(_) => status,
            None => e.op("flow.tensor.clone", &[status]).result(e.ty("tensor<i64>")),
        };
        let output = Access { tensor: apart(status), element: ElementType::I64, map: Vec::new() };
        let status = self.accumulate(rank, &[input], output, |elements, status| {
            let value = elements[0].convert(ElementType::I64);
            let wrapped = elements[0].element.kind() == ElementKind::Unsigned;
            let value = if wrapped { value.unless(value.less(0), i64::MAX) } else { value };
            let fault = match &hazard {
                Hazard::ZeroDivisor => value.equals(0),
                Hazard::Index { size } => {
                    let size = e.index(size).to_i64();
                    value.less(-size) | value.compare(Comparison::GreaterOrEqual, size)
                }
            };
            let reported =
                value.at_most(Check::LARGEST_VALUE).at_least(-Check::LARGEST_VALUE) + code;
            status.like(0).unless(fault, reported).binary("arith.maxsi", status)
        });
        self.status = Some(apart(status));
        self.out.checks.push(Check { source: node.source.clone(), hazard });
    }
}
