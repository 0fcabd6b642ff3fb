//! Sizes that are known only while the program runs, and what it requires of them.

use std::collections::HashSet;

use knok_run_ir::{Dim, MAX_MEASURED, Node, Op, TensorType, ValueId};
use knok_run_runtime::Requirement;

use super::Lowering;
use crate::mlir::{Number, Symbols, Value};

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
        let (e, operand) = (self.e, node.operands[0]);
        let size = self.scalar(operand).to_index();
        // Without the barrier, IREE would read the size again inside each kernel.
        let size = e.op("util.optimization_barrier", &[size.value()]).result(e.ty("index"));
        e.bind_symbol(name, size);
        self.checking(|this| {
            let rule = format!("a data-dependent size must be 0 to {MAX_MEASURED}");
            let holds = e.index(&Dim::symbol(name)).is_below(MAX_MEASURED as usize + 1);
            this.stop_unless(holds, node, rule, Vec::new());
        });
        self.held(operand)
    }

    /// Checks the rules among `nodes` whose symbols have sizes, and returns the others. A check
    /// between two kernels would make IREE submit them apart.
    pub(super) fn require_early<'n>(&mut self, mut nodes: Vec<&'n Node>) -> Vec<&'n Node> {
        nodes.retain(|node| matches!(node.op, Op::Require { .. }));
        let is_ready =
            |node: &mut &Node| node.op.symbols().iter().all(|name| self.e.has_symbol(name));
        let (ready, mut seen) = (Vec::from_iter(nodes.extract_if(.., is_ready)), HashSet::new());
        if ready.is_empty() {
            return nodes;
        }
        self.checking(|this| {
            for node in ready {
                if let Op::Require { left, right, equal } = &node.op
                    && seen.insert((left, right, equal))
                {
                    this.require(node, left, right, *equal);
                }
            }
        });
        nodes
    }

    /// Emits checks of sizes. In host code they get a function of their own, since IREE takes time for
    /// each pair of a block and a live buffer.
    fn checking(&mut self, checks: impl FnOnce(&mut Self)) {
        let e = self.e;
        if self.host.is_none() {
            return checks(self);
        }
        let body = e.isolated(&[], Symbols::Arguments(0), |_| {
            checks(self);
            e.op("util.return", &[]).done();
        });
        let name = format!("requirements_{}", self.out.requirements.len());
        let sizes =
            Vec::from_iter(body.symbols.iter().map(|name| e.index(&Dim::symbol(name)).value()));
        let ty = format!("({}) -> ()", vec!["index"; sizes.len()].join(", "));
        let function = e.op("util.func", &[]).attribute("sym_name", &format!("\"{name}\""));
        let function =
            function.attribute("sym_visibility", "\"private\"").attribute("function_type", &ty);
        e.at_top(|| {
            function.attribute("inlining_policy", "#util.inline.never").region(body.region).done()
        });
        e.op("util.call", &sizes).attribute("callee", &format!("@{name}")).done();
    }

    fn require(&mut self, node: &Node, left: &Dim, right: &Dim, equal: bool) {
        let relation = if equal { "==" } else { "<=" };
        let (e, sizes) = (self.e, [left, right].map(|side| self.e.index(side)));
        let (holds, variables) = (sizes[0].is_at_most(sizes[1], equal), self.side_variables());
        let remember = || {
            for (variable, size) in variables.iter().zip(sizes) {
                // The host has `i64` even where the device does not.
                let size = e.op("arith.index_cast", &[size.value()]).result(e.ty("i64"));
                self.set_variable(variable, size);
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
            let body = e.isolated(&[], Symbols::Arguments(0), |_| {
                let load = |name: &String| self.get_variable(name, ty);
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
        let (tensor, shape) = (self.held(value), &self.graph.ty(value).shape);
        if self.is_buffer(tensor)
            || self.tensor_type(self.graph.ty(value)) == self.tensor_type(declared)
        {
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
