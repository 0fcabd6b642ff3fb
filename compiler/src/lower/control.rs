//! Branches and loops.
//!
//! Their results and the status word pass through variables of the module, of which each context
//! has its own. As operands of regions they are not safe: IREE's VM loses a buffer or a fence that
//! one jump passes twice, and its compiler crashes on some `scf.while` with operands.

use knok_run_ir::{BinaryOp, Comparison, ElementKind, Graph, Node, Op, Region, ValueId};
use melior::ir::Type;

use super::Lowering;
use crate::mlir::{Value, types_of};

/// The name and type of a variable for each result of a node, and then for any status word.
struct Variables<'c>(Vec<(String, Type<'c>)>);

impl<'c> Lowering<'c, '_> {
    pub(super) fn branch(&mut self, node: &Node) {
        let (e, status, results) = (self.e, self.status, self.declare(node));
        let mut branch = e.op("scf.if", &[self.scalar(node.operands[0]).value]);
        for region in &node.regions {
            self.status = status;
            branch = branch.region(e.scope(&[], |_| self.run(node, region, &results)));
        }
        branch.done();
        self.load(&results, &node.results);
    }

    pub(super) fn repeat(&mut self, node: &Node) {
        let (body, state) = (&node.regions[1], self.declare(node));
        let mut start = self.yielded(&node.operands, &node.results);
        for (place, &parameter) in body.parameters.iter().enumerate() {
            // It is copied once here, and not in every round.
            if self.overwritable.contains(&parameter) {
                start[place] = self.copy(node.operands[place]);
            }
        }
        self.store(&state, &start);
        match counter(self.graph, node) {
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

    /// Lowers a region of `node` that ends by setting `variables`.
    fn run(&mut self, node: &Node, region: &Region, variables: &Variables<'c>) {
        self.nodes(region);
        let results = self.yielded(&region.results, &node.results);
        self.store(variables, &results);
        self.e.op("scf.yield", &[]).done();
    }

    fn declare(&mut self, node: &Node) -> Variables<'c> {
        let e = self.e;
        let types = [self.tensor_types(&node.results), types_of(self.status.as_slice())].concat();
        let variable = |ty: Type<'c>| {
            self.variables += 1;
            let name = format!("variable_{}", self.variables);
            e.at_top(|| {
                e.op("util.global", &[])
                    .attribute("sym_name", &format!("\"{name}\""))
                    .attribute("sym_visibility", "\"private\"")
                    .attribute("type", &ty.to_string())
                    .attribute("is_mutable", "unit")
                    .done()
            });
            (format!("@{name}"), ty)
        };
        Variables(types.into_iter().map(variable).collect())
    }

    fn store(&self, variables: &Variables<'c>, tensors: &[Value<'c>]) {
        for ((name, _), &tensor) in variables.0.iter().zip(tensors) {
            self.e.op("util.global.store", &[tensor]).attribute("global", name).done();
        }
    }

    fn load(&mut self, variables: &Variables<'c>, values: &[ValueId]) {
        let e = self.e;
        let mut tensors = variables
            .0
            .iter()
            .map(|(name, ty)| e.op("util.global.load", &[]).attribute("global", name).result(*ty));
        self.tensors.extend(values.iter().copied().zip(tensors.by_ref()));
        self.status = tensors.next();
        self.bind_symbols(values);
    }
}

/// If a loop counts up by one to an end from outside: the counter's place in the state, and that end.
fn counter(graph: &Graph, node: &Node) -> Option<(usize, ValueId)> {
    let (condition, body) = (&node.regions[0], &node.regions[1]);
    let (Op::Compare(Comparison::Less), &[count, end]) = graph.definition(condition.results[0])?
    else {
        return None;
    };
    let place = condition.parameters.iter().position(|&parameter| parameter == count)?;
    let (Op::Binary(BinaryOp::Add), &[old, step]) = graph.definition(body.results[place])? else {
        return None;
    };
    let computed =
        condition.nodes.iter().filter(|&&id| !matches!(graph.node(id).op, Op::Constant(_)));
    let is_counted = computed.count() == 1
        && !condition.parameters.contains(&end)
        && graph.ty(end).element.kind() == ElementKind::Signed
        && (old, graph.splat(step)) == (body.parameters[place], Some(1.0));
    is_counted.then_some((place, end))
}
