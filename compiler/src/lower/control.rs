//! Branches and loops.
//!
//! Their results and the status word pass through variables of the module, of which each context
//! has its own. As operands of regions they are not safe: IREE's VM loses a buffer or a fence that
//! one jump passes twice, mixes up 32-bit and 64-bit numbers that one jump passes together, and its
//! compiler crashes on some `scf.while` with operands.

use knok_run_ir::{Node, Region, ValueId};
use melior::ir::Type;

use super::Lowering;
use crate::mlir::{Value, types_of};
use crate::plan::Loop;

const BUFFER_VIEW: &str = "!hal.buffer_view";

/// The name and type of a variable for each result of a node, and then for any status word.
struct Variables<'c>(Vec<(String, Type<'c>)>);

impl<'c, 'g> Lowering<'c, 'g, '_> {
    pub(super) fn branch(&mut self, node: &Node) {
        let (e, status, exports) = (self.e, self.status, self.ends_the_call(node));
        let count = node.results.len() + status.iter().len();
        let results = if exports {
            self.variables(vec![e.ty(BUFFER_VIEW); count])
        } else {
            self.declare(node)
        };
        let mut branch = e.op("scf.if", &[self.scalar(node.operands[0]).value]);
        for region in &node.regions {
            self.status = status;
            branch = branch.region(e.scope(&[], |_| {
                self.nodes(region);
                let values = if exports {
                    self.exported(&region.results)
                } else {
                    self.yielded(&region.results, &node.results)
                };
                self.store(&results, &values);
                self.end_region();
            }));
        }
        branch.done();
        self.load_tensors(&results, &node.results);
        if exports {
            // Or else the context would keep the results alive.
            self.store(&results, &vec![e.op("util.null", &[]).result(e.ty(BUFFER_VIEW)); count]);
        } else {
            self.bind_symbols(&node.results);
        }
    }

    /// Whether the results of `node` can only be outputs, as those of a merged decoder. IREE would
    /// copy them out of variables that hold tensors.
    fn ends_the_call(&self, node: &Node) -> bool {
        let graph = self.graph;
        graph.body().nodes.last().is_some_and(|&last| std::ptr::eq(graph.node(last), node))
            && !graph.body().results.iter().any(|&value| graph.ty(value).is_empty())
    }

    /// `values` and any status word as the caller gets them.
    fn exported(&mut self, values: &[ValueId]) -> Vec<Value<'c>> {
        let (e, tensors) = (self.e, self.yielded(values, values));
        let sizes = values.iter().map(|&value| self.mixed(&self.graph.ty(value).shape).operands);
        let export = |(tensor, sizes): (Value<'c>, Vec<Value<'c>>)| {
            let export = e.op("hal.tensor.export", &[vec![tensor], sizes].concat());
            export
                .attribute("source_encoding", &types_of(&[tensor])[0].to_string())
                .result(e.ty(BUFFER_VIEW))
        };
        tensors.into_iter().zip(sizes.chain([Vec::new()])).map(export).collect()
    }

    /// Ends a region by counting its runs in a variable of its own. IREE would merge blocks that
    /// end alike, and pass what differs in a jump.
    fn end_region(&mut self) {
        let (e, counter) = (self.e, Variables(vec![self.variable(self.e.ty("index"), "public")]));
        let runs = e.index(self.read(&counter)[0]) + 1;
        self.store(&counter, &[runs.value()]);
        e.op("scf.yield", &[]).done();
    }

    pub(super) fn repeat(&mut self, node: &Node, repeat: &Loop<'g>) {
        let state = self.declare(node);
        let mut start = self.yielded(&node.operands, &node.results);
        for (place, copy) in &repeat.copies {
            start[*place] = self.call(copy);
        }
        self.store(&state, &start);
        match repeat.counter {
            Some((place, end)) => self.counted(node, &state, place, end),
            None => self.conditional(node, &state),
        }
        self.load(&state, &node.results);
    }

    /// The host counts, and so need not read a result back in each round.
    fn counted(&mut self, node: &Node, state: &Variables<'c>, place: usize, end: ValueId) {
        let (e, body) = (self.e, &node.regions[1]);
        let [first, end] = [node.operands[place], end].map(|value| self.scalar(value).to_index());
        let round = e.scope(&[e.ty("index")], |_| {
            self.load(state, &body.parameters);
            self.run(node, body, state);
        });
        e.op("scf.for", &[first.value(), end.value(), e.index(1).value()]).region(round).done();
    }

    fn conditional(&mut self, node: &Node, state: &Variables<'c>) {
        let (e, condition, body) = (self.e, &node.regions[0], &node.regions[1]);
        let before = e.scope(&[], |_| {
            self.load(state, &condition.parameters);
            self.nodes(condition);
            let again = self.scalar(condition.results[0]).value;
            let unchanged = self.yielded(&condition.parameters, &node.results);
            self.store(state, &unchanged);
            e.op("scf.condition", &[again]).done();
        });
        let after = e.scope(&[], |_| {
            self.load(state, &body.parameters);
            self.run(node, body, state);
        });
        e.op("scf.while", &[]).region(before).region(after).done();
    }

    /// Lowers the body of a loop that ends by setting `variables`.
    fn run(&mut self, node: &Node, region: &Region, variables: &Variables<'c>) {
        self.nodes(region);
        let results = self.yielded(&region.results, &node.results);
        self.store(variables, &results);
        self.end_region();
    }

    fn declare(&mut self, node: &Node) -> Variables<'c> {
        self.variables(
            [self.tensor_types(&node.results), types_of(self.status.as_slice())].concat(),
        )
    }

    fn variables(&mut self, types: Vec<Type<'c>>) -> Variables<'c> {
        Variables(types.into_iter().map(|ty| self.variable(ty, "private")).collect())
    }

    pub(super) fn variable(&mut self, ty: Type<'c>, visibility: &str) -> (String, Type<'c>) {
        self.variables += 1;
        let (e, name) = (self.e, format!("variable_{}", self.variables));
        e.at_top(|| {
            e.op("util.global", &[])
                .attribute("sym_name", &format!("\"{name}\""))
                .attribute("sym_visibility", &format!("\"{visibility}\""))
                .attribute("type", &ty.to_string())
                .attribute("is_mutable", "unit")
                .done()
        });
        (format!("@{name}"), ty)
    }

    fn store(&self, variables: &Variables<'c>, tensors: &[Value<'c>]) {
        for ((name, _), &tensor) in variables.0.iter().zip(tensors) {
            self.e.op("util.global.store", &[tensor]).attribute("global", name).done();
        }
    }

    fn read(&self, variables: &Variables<'c>) -> Vec<Value<'c>> {
        let load = |(name, ty): &(String, Type<'c>)| {
            self.e.op("util.global.load", &[]).attribute("global", name).result(*ty)
        };
        variables.0.iter().map(load).collect()
    }

    fn load(&mut self, variables: &Variables<'c>, values: &[ValueId]) {
        self.load_tensors(variables, values);
        self.bind_symbols(values);
    }

    fn load_tensors(&mut self, variables: &Variables<'c>, values: &[ValueId]) {
        let mut tensors = self.read(variables).into_iter();
        self.tensors.extend(values.iter().copied().zip(tensors.by_ref()));
        self.status = tensors.next();
    }
}
