//! Folds the faults that data can cause into the status word. The runtime's `Check` decodes it.

use knok_run_ir::{Comparison, Dim, ElementKind, ElementType, Node, TensorType};
use knok_run_runtime::{Check, Hazard};

use super::Lowering;
use super::generic::{Access, loops};
use crate::kernel::{Memory, Output, ScalarKernel};
use crate::mlir::{Index, Number};
use crate::plan::hazard;

impl Lowering<'_, '_, '_> {
    pub(super) fn start_status(&mut self) {
        let nodes = self.graph.walk(self.graph.body());
        if nodes.iter().all(|node| hazard(self.graph, node).is_none()) {
            return;
        }
        if self.host.is_some() {
            return self.allocate_status();
        }
        let zero = self.e.splat(0.0, ElementType::I64, 1);
        self.status = Some(self.filled(&TensorType::scalar(ElementType::I64), zero));
    }

    pub(super) fn check(&mut self, node: &Node) {
        let Some(hazard) = hazard(self.graph, node) else { return };
        let (e, watched) = (self.e, self.graph.before_broadcast(node.operands[1]));
        if self.watched.contains(&(watched, hazard.clone())) {
            return;
        }
        self.watched.push((watched, hazard.clone()));
        let code = Check::code(self.out.checks.len(), e.emulation).into();
        let fault = Fault { hazard: hazard.clone(), code };
        self.out.checks.push(Check { source: node.source.clone(), hazard });
        let Some(status) = self.status else { return self.launch_check(fault, watched) };
        let (ty, word) = (self.graph.ty(watched), TensorType::scalar(ElementType::I64));
        if e.is_gpu() {
            let (kernel, inputs) = (
                CheckEach { fault, count: ty.count() },
                vec![(status, word.clone()), self.operand(watched)],
            );
            self.status = Some(self.scalar_kernel(&kernel, inputs, &word));
            return;
        }
        let input = self.access(watched, loops(0..ty.rank()));
        // IREE would fuse two checks, and then need a buffer of unknown size on the stack.
        let apart = |status| match ty.static_shape() {
            Some(_) => status,
            None => self.apart(status),
        };
        let output = Access { tensor: apart(status), element: word.element, map: Vec::new() };
        let status = self.accumulate(input.map.len(), &[input], output, |elements, status| {
            fault.code(elements[0]).binary("arith.maxsi", status)
        });
        self.status = Some(apart(status));
    }
}

/// One of a program's checks.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    hazard: Hazard,
    /// Its [`Check::code`]. As a size it can be an argument, so that checks share their kernel.
    code: Dim,
}

impl Fault {
    pub fn sizes_mut(&mut self) -> impl Iterator<Item = &mut Dim> {
        let size = if let Hazard::Index { size } = &mut self.hazard { Some(size) } else { None };
        size.into_iter().chain([&mut self.code])
    }

    pub fn is_faulty<'c>(&self, element: Number<'c>) -> Number<'c> {
        let value = signed(element);
        match &self.hazard {
            Hazard::ZeroDivisor | Hazard::Overflow => value.equals(0),
            Hazard::Index { size } => {
                let size = element.e.index(size).to_i64().spread(element.lanes);
                value.less(-size) | value.compare(Comparison::GreaterOrEqual, size)
            }
        }
    }

    /// Threads may overwrite each other's codes, but only with another fault of the same node.
    pub fn report<'c>(&self, status: Memory<'c>, element: Number<'c>) {
        let (e, first) = (element.e, element.e.index(0));
        let store = || {
            status.store(first, self.code(element).binary("arith.maxsi", status.load_scalar(first)))
        };
        e.branch(self.is_faulty(element), store, || ());
    }

    /// The status word for `element`, which is zero if all is well.
    fn code<'c>(&self, element: Number<'c>) -> Number<'c> {
        let (e, value) = (element.e, signed(element));
        let largest = Check::largest_value(e.emulation);
        let code = self.code.as_constant().map(|code| value.like(code));
        let code = code.unwrap_or_else(|| e.index(&self.code).to_i64());
        let offending = value.at_most(largest).at_least(-largest);
        value.like(0).unless(self.is_faulty(element), offending + code)
    }
}

/// An unsigned number that `i64` cannot hold saturates.
fn signed(element: Number) -> Number {
    let value = element.convert(ElementType::I64);
    let may_wrap = element.element.kind() == ElementKind::Unsigned;
    if may_wrap { value.unless(value.less(0), i64::MAX) } else { value }
}

/// A GPU's check. Its inputs are the status word and the watched tensor.
#[derive(Debug)]
struct CheckEach {
    fault: Fault,
    count: Dim,
}

impl ScalarKernel for CheckEach {
    fn name(&self) -> &'static str {
        "check"
    }

    fn items(&self) -> [Dim; 2] {
        [self.count.clone(), 1.into()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        None
    }

    fn output(&self) -> Output {
        Output::InPlace
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [at, _]: [Index<'c>; 2]) {
        self.fault.report(buffers[0], buffers[1].load(at));
    }
}
