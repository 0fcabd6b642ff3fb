//! Branches and loops. The status word passes through them as one more value.

use knok_run_ir::{Node, ValueId};
use melior::ir::Type;

use super::Lowering;
use crate::mlir::{Value, types_of};

impl<'c> Lowering<'c, '_> {
    pub(super) fn branch(&mut self, node: &Node) {
        let (e, status) = (self.e, self.status);
        let mut branch = e.op("scf.if", &[self.scalar(node.operands[0]).value]);
        for region in &node.regions {
            self.status = status;
            branch = branch.region(e.scope(&[], |_| {
                self.nodes(region);
                e.op("scf.yield", &self.yielded(&region.results, &node.results)).done();
            }));
        }
        let results = branch.results(&self.carried_types(&node.results));
        self.receive(&node.results, &results);
    }

    pub(super) fn repeat(&mut self, node: &Node) {
        let (e, types) = (self.e, self.carried_types(&node.results));
        let (condition, body) = (&node.regions[0], &node.regions[1]);
        let start = self.yielded(&node.operands, &node.results);
        let before = e.scope(&types, |state| {
            self.receive(&condition.parameters, state);
            self.nodes(condition);
            let again = self.scalar(condition.results[0]).value;
            e.op(
                "scf.condition",
                &[vec![again], self.yielded(&condition.parameters, &node.results)].concat(),
            )
            .done();
        });
        let after = e.scope(&types, |state| {
            self.receive(&body.parameters, state);
            self.nodes(body);
            e.op("scf.yield", &self.yielded(&body.results, &node.results)).done();
        });
        let results = e.op("scf.while", &start).region(before).region(after).results(&types);
        self.receive(&node.results, &results);
    }

    fn carried_types(&self, values: &[ValueId]) -> Vec<Type<'c>> {
        [self.tensor_types(values), types_of(self.status.as_slice())].concat()
    }

    /// The inverse of [`Self::yielded`].
    fn receive(&mut self, values: &[ValueId], tensors: &[Value<'c>]) {
        self.tensors.extend(values.iter().copied().zip(tensors.iter().copied()));
        self.status = tensors.get(values.len()).copied();
        self.bind_symbols(values);
    }
}
