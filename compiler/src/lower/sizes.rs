//! Sizes that are known only while the program runs, and what it requires of them.

use knok_run_ir::{Dim, MAX_MEASURED, Node, Op, TensorType, ValueId};
use knok_run_runtime::Requirement;

use super::Lowering;
use crate::mlir::{Number, Value};

impl<'c> Lowering<'c, '_, '_> {
    /// Reads the sizes of the symbols that `values` are the first to have.
    pub(super) fn bind_symbols(&self, values: &[ValueId]) {
        let e = self.e;
        for value in values {
            for (axis, name) in self.graph.ty(*value).symbolic_axes() {
                if !e.has_symbol(name) {
                    let size = e.op("tensor.dim", &[self.tensors[value], e.index(axis).value()]);
                    e.bind_symbol(name, size.result(e.ty("index")));
                }
            }
        }
    }

    pub(super) fn measure(&mut self, node: &Node, name: &str) -> Value<'c> {
        let size = self.scalar(node.operands[0]).to_index();
        let rule = format!("a data-dependent size must be 0 to {MAX_MEASURED}");
        self.stop_unless(size.is_below(MAX_MEASURED as usize + 1), node, rule, Vec::new());
        // Without the barrier, IREE would read the size again inside each kernel.
        let size =
            self.e.op("util.optimization_barrier", &[size.value()]).result(self.e.ty("index"));
        self.e.bind_symbol(name, size);
        self.tensor(node.operands[0])
    }

    /// Checks the rules among `nodes` whose symbols have sizes, and returns the others. A check
    /// between two kernels would make IREE submit them apart.
    pub(super) fn require_early<'n>(&mut self, mut nodes: Vec<&'n Node>) -> Vec<&'n Node> {
        nodes.retain(|node| {
            let Op::Require { left, right, equal } = &node.op else { return false };
            let waits = node.op.symbols().iter().any(|name| !self.e.has_symbol(name));
            if !waits {
                self.require(node, left, right, *equal);
            }
            waits
        });
        nodes
    }

    fn require(&mut self, node: &Node, left: &Dim, right: &Dim, equal: bool) {
        let relation = if equal { "==" } else { "<=" };
        let (e, sizes) = (self.e, [left, right].map(|side| self.e.index(side)));
        let (holds, variables) = (sizes[0].is_at_most(sizes[1], equal), self.side_variables());
        let remember = || {
            for (variable, size) in variables.iter().zip(sizes) {
                // The host has `i64` even where the device does not.
                let size = e.op("arith.index_cast", &[size.value()]).result(e.ty("i64"));
                e.op("util.global.store", &[size]).attribute("global", variable).done();
            }
        };
        e.branch(holds, || (), remember);
        let rule = format!("the sizes must satisfy {left} {relation} {right}");
        self.stop_unless(holds, node, rule, vec![left.clone(), right.clone()]);
    }

    /// The variables that hold the sides of a requirement that failed. The runtime reads them through a
    /// function, for its message.
    fn side_variables(&mut self) -> [String; 2] {
        if let Some(variables) = &self.side_variables {
            return variables.clone();
        }
        let (e, ty) = (self.e, self.e.ty("i64"));
        let variables = [(); 2].map(|()| self.variable(ty, "private").0);
        e.at_top(|| {
            let body = e.isolated(&[], 0, |_| {
                let load = |name: &String| {
                    e.op("util.global.load", &[]).attribute("global", name).result(ty)
                };
                e.op("func.return", &variables.each_ref().map(load)).done();
            });
            e.function(Requirement::SIDES_FUNCTION, body, &[ty; 2]).done();
        });
        self.side_variables.insert(variables).clone()
    }

    /// Unlike a wrong index, a wrong size cannot be replaced by a harmless one.
    fn stop_unless(&mut self, holds: Number<'c>, node: &Node, rule: String, sides: Vec<Dim>) {
        let marker = format!("\"{}\"", Requirement::marker(self.out.requirements.len()));
        self.e.op("cf.assert", &[holds.value]).attribute("msg", &marker).done();
        self.out.requirements.push(Requirement { source: node.source.clone(), rule, sides });
    }

    /// The tensor of `value`, with a run-time size wherever `declared` has one.
    pub(super) fn loosened(&mut self, value: ValueId, declared: &TensorType) -> Value<'c> {
        let (tensor, shape) = (self.tensor(value), &self.graph.ty(value).shape);
        if self.tensor_type(self.graph.ty(value)) == self.tensor_type(declared) {
            return tensor;
        }
        let open =
            shape.iter().zip(&declared.shape).filter(|(_, wanted)| wanted.as_constant().is_none());
        let new: Vec<_> = open.map(|(size, _)| self.e.index(size).value()).collect();
        let old = self.mixed(shape).operands;
        let reshape = self.e.op("flow.tensor.reshape", &[&[tensor], &old[..], &new[..]].concat());
        reshape.segments(&[1, old.len(), new.len()]).result(self.tensor_type(declared))
    }
}
