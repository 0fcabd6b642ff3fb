//! Folds the faults that data can cause into the status word. The runtime's `Check` decodes it.

use knok_run_ir::{
    BinaryOp, Comparison, Dim, ElementKind, ElementType, Graph, Node, Op, TensorType, ValueId,
};
use knok_run_runtime::{Check, Hazard};

use super::Lowering;
use super::generic::{Access, loops};
use crate::gpu::SHARES;
use crate::kernel::ScalarKernel;
use crate::mlir::{Buffer, Index, Number};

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
        Op::Guard => Some(Hazard::Overflow),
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
        let (e, watched) = (self.e, self.graph.before_broadcast(node.operands[1]));
        if self.watched.contains(&(watched, hazard.clone())) {
            return;
        }
        self.watched.push((watched, hazard.clone()));
        let fault = Fault { hazard: hazard.clone(), number: self.out.checks.len() };
        let (ty, word) = (self.graph.ty(watched), TensorType::scalar(ElementType::I64));
        let is_shared = e.is_gpu && ty.count().as_usize().is_none_or(|count| count > SHARES);
        let input = match is_shared {
            true => {
                let kernel = PartialCheck { fault: fault.clone(), count: ty.count() };
                let (inputs, codes) =
                    (vec![self.operand(watched)], TensorType::new(word.element, [SHARES]));
                let tensor = self.scalar_kernel(&kernel, inputs, &codes);
                Access { tensor, element: word.element, map: loops([0]) }
            }
            false => self.access(watched, loops(0..ty.rank())),
        };
        // IREE would fuse two checks, and then need a buffer of unknown size on the stack.
        let apart = |status| match ty.static_shape() {
            Some(_) => status,
            None => self.apart(status),
        };
        let output = Access { tensor: apart(status), element: word.element, map: Vec::new() };
        let status = self.accumulate(input.map.len(), &[input], output, |elements, status| {
            if is_shared { elements[0] } else { fault.code(elements[0]) }
                .binary("arith.maxsi", status)
        });
        self.status = Some(apart(status));
        self.out.checks.push(Check { source: node.source.clone(), hazard });
    }
}

/// One of a program's checks.
#[derive(Clone, Debug)]
struct Fault {
    hazard: Hazard,
    number: usize,
}

impl Fault {
    /// The status word for `element`, which is zero if all is well.
    fn code<'c>(&self, element: Number<'c>) -> Number<'c> {
        let (e, value) = (element.e, element.convert(ElementType::I64));
        let (code, largest) =
            (Check::code(self.number, e.emulation), Check::largest_value(e.emulation));
        let wrapped = element.element.kind() == ElementKind::Unsigned;
        let value = if wrapped { value.unless(value.less(0), i64::MAX) } else { value };
        let is_faulty = match &self.hazard {
            Hazard::ZeroDivisor | Hazard::Overflow => value.equals(0),
            Hazard::Index { size } => {
                let size = e.index(size).to_i64();
                value.less(-size) | value.compare(Comparison::GreaterOrEqual, size)
            }
        };
        value.like(0).unless(is_faulty, value.at_most(largest).at_least(-largest) + code)
    }
}

/// The first stage of a GPU's check of a large tensor: the greatest code of each thread's share.
#[derive(Debug)]
struct PartialCheck {
    fault: Fault,
    count: Dim,
}

impl ScalarKernel for PartialCheck {
    fn name(&self) -> &'static str {
        "check"
    }

    fn items(&self) -> [Dim; 2] {
        [SHARES.into(), 1.into()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.count.ceil_div(SHARES))
    }

    fn emit<'c>(&self, buffers: &[Buffer<'c>], [share, _]: [Index<'c>; 2]) {
        let zero = vec![share.e.splat(0.0, ElementType::I64, 1)];
        let worst = share.e.fold((share, &self.count), SHARES, zero, |at, worst| {
            vec![self.fault.code(buffers[0].load(at)).binary("arith.maxsi", worst[0])]
        });
        buffers[1].store(share, worst[0]);
    }
}
