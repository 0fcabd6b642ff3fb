//! Branches and loops.
//!
//! Their results and the status word pass through variables of the module, of which each context
//! has its own. As operands of regions they are not safe: IREE's VM loses a buffer or a fence that
//! one jump passes twice, mixes up 32-bit and 64-bit numbers that one jump passes together, and its
//! compiler crashes on some `scf.while` with operands.

use knok_run_ir::{Node, Region, ValueId};
use melior::ir::Type;

use super::Lowering;
use super::host::{BUFFER, BUFFER_VIEW};
use crate::mlir::{Index, Value, types_of};
use crate::plan::Loop;

/// What a node's regions pass on.
struct Variables<'c> {
    /// The name and type of one for each result, then for any status word, and then for each of `sizes`.
    all: Vec<(String, Type<'c>)>,
    /// The result and the axis of each new symbol. A buffer does not know its shape.
    sizes: Vec<(usize, usize)>,
}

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
                    self.passed(&results, &region.results, node)
                };
                self.store(&results, &values);
                self.end_region();
            }));
        }
        branch.done();
        self.load_tensors(&results, &node.results);
        if !exports {
            self.bind_symbols(&node.results);
        }
        self.clear(&results);
    }

    /// What `variables` are set to for `values`, which take the place of the results of `node`.
    fn passed(
        &mut self,
        variables: &Variables<'c>,
        values: &[ValueId],
        node: &Node,
    ) -> Vec<Value<'c>> {
        let mut passed = self.yielded(values, &node.results);
        let size = |&(place, axis): &(usize, usize)| &self.graph.ty(values[place]).shape[axis];
        passed.extend(variables.sizes.iter().map(|own| self.e.index(size(own)).value()));
        passed
    }

    /// Whether the results of `node` can only be outputs, as those of a merged decoder. IREE would
    /// copy them out of variables that hold tensors.
    fn ends_the_call(&self, node: &Node) -> bool {
        let graph = self.graph;
        self.host.is_none()
            && graph.body().nodes.last().is_some_and(|&last| std::ptr::eq(graph.node(last), node))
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
    pub(super) fn end_region(&mut self) {
        let (e, (counter, ty)) = (self.e, self.variable(self.e.ty("index"), "public"));
        self.set_variable(&counter, (e.index(self.get_variable(&counter, ty)) + 1).value());
        e.op("scf.yield", &[]).done();
    }

    pub(super) fn repeat(&mut self, node: &Node, repeat: &Loop<'g>) {
        let state = self.declare(node);
        let mut start = self.passed(&state, &node.operands, node);
        for (place, copy) in &repeat.copies {
            start[*place] = self.call(copy);
        }
        self.store(&state, &start);
        repeat.appends.iter().for_each(|&append| self.start_append(append));
        match repeat.counter {
            Some((place, end)) => {
                let range = [node.operands[place], end].map(|value| self.scalar(value).to_index());
                match repeat.is_fused {
                    true => self.fused_if_small(node, &state, range),
                    false => self.counted(node, &state, range),
                }
            }
            None => self.conditional(node, &state),
        }
        self.load(&state, &node.results);
        self.clear(&state);
    }

    /// The host counts, and so need not read a result back in each round.
    fn counted(&mut self, node: &Node, state: &Variables<'c>, [first, end]: [Index<'c>; 2]) {
        let (e, body) = (self.e, &node.regions[1]);
        let round = e.scope(&[e.ty("index")], |_| {
            self.load(state, &body.parameters);
            self.run(node, body, state);
        });
        e.op("scf.for", &[first.value(), end.value(), e.index(1).value()]).region(round).done();
    }

    fn fused_if_small(&mut self, node: &Node, state: &Variables<'c>, range: [Index<'c>; 2]) {
        let (e, (cost, most)) = (self.e, self.round_cost(node));
        let mut run = |is_small: bool| {
            if !is_small {
                return self.counted(node, state, range);
            }
            // The body's requirements need not hold if it never runs.
            let rounds = e.scope(&[], |_| {
                self.load(state, &node.regions[1].parameters);
                let results = self.fused_loop(node, range);
                self.store(state, &results);
                e.op("scf.yield", &[]).done();
            });
            let none = e.region(&[], |_| e.op("scf.yield", &[]).done());
            let is_empty = range[1].is_at_most(range[0], false);
            e.op("scf.if", &[is_empty.value]).region(none).region(rounds).done();
        };
        if let Some(cost) = cost.as_constant() {
            return run(cost <= most as i64);
        }
        let [small, large] = [true, false].map(|is_small| {
            e.scope(&[], |_| {
                run(is_small);
                e.op("scf.yield", &[]).done();
            })
        });
        e.op("scf.if", &[cost.is_below(most + 1).value]).region(small).region(large).done();
    }

    fn conditional(&mut self, node: &Node, state: &Variables<'c>) {
        let (e, condition, body) = (self.e, &node.regions[0], &node.regions[1]);
        let before = e.scope(&[], |_| {
            self.load(state, &condition.parameters);
            self.nodes(condition);
            let again = self.scalar(condition.results[0]).value;
            if self.host.is_none() {
                let unchanged = self.yielded(&condition.parameters, &node.results);
                self.store(state, &unchanged);
            }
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
        let results = self.passed(variables, &region.results, node);
        self.store(variables, &results);
        self.end_region();
    }

    fn declare(&mut self, node: &Node) -> Variables<'c> {
        let e = self.e;
        if self.host.is_none() {
            let status = types_of(self.status.as_slice());
            return self.variables([self.tensor_types(&node.results), status].concat());
        }
        let mut sizes = Vec::new();
        for (place, &result) in node.results.iter().enumerate() {
            let new = self.graph.ty(result).symbolic_axes().filter(|(_, name)| !e.has_symbol(name));
            sizes.extend(new.map(|(axis, _)| (place, axis)));
        }
        let types = [vec![e.ty(BUFFER); node.results.len()], vec![e.ty("index"); sizes.len()]];
        Variables { sizes, ..self.variables(types.concat()) }
    }

    fn variables(&mut self, types: Vec<Type<'c>>) -> Variables<'c> {
        let all = types.into_iter().map(|ty| self.variable(ty, "private")).collect();
        Variables { all, sizes: Vec::new() }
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

    pub(super) fn set_variable(&self, name: &str, value: Value<'c>) {
        self.e.op("util.global.store", &[value]).attribute("global", name).done();
    }

    pub(super) fn get_variable(&self, name: &str, ty: Type<'c>) -> Value<'c> {
        self.e.op("util.global.load", &[]).attribute("global", name).result(ty)
    }

    /// Or else the context would keep the buffer alive.
    pub(super) fn clear_variable(&self, name: &str, ty: Type<'c>) {
        self.set_variable(name, self.e.op("util.null", &[]).result(ty));
    }

    fn clear(&self, variables: &Variables<'c>) {
        let buffers = [BUFFER, BUFFER_VIEW].map(|ty| self.e.ty(ty));
        for (name, ty) in variables.all.iter().filter(|(_, ty)| buffers.contains(ty)) {
            self.clear_variable(name, *ty);
        }
    }

    fn store(&self, variables: &Variables<'c>, tensors: &[Value<'c>]) {
        for ((name, _), &tensor) in variables.all.iter().zip(tensors) {
            self.set_variable(name, tensor);
        }
    }

    fn load(&mut self, variables: &Variables<'c>, values: &[ValueId]) {
        self.load_tensors(variables, values);
        self.bind_symbols(values);
    }

    fn load_tensors(&mut self, variables: &Variables<'c>, values: &[ValueId]) {
        let loaded = variables.all.iter().map(|(name, ty)| self.get_variable(name, *ty));
        let mut loaded = Vec::from_iter(loaded).into_iter();
        for (&value, tensor) in values.iter().zip(loaded.by_ref()) {
            let tensor = if self.is_buffer(tensor) { self.adopt(tensor) } else { tensor };
            self.tensors.insert(value, tensor);
        }
        self.status = self.status.and_then(|_| loaded.next());
        for (&(place, axis), size) in variables.sizes.iter().zip(loaded) {
            let name = self.graph.ty(values[place]).shape[axis].as_symbol();
            if let Some(name) = name.filter(|name| !self.e.has_symbol(name)) {
                self.e.bind_symbol(name, size);
            }
        }
    }
}
