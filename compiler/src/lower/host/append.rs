//! Loop state that grows at its end. Its buffer doubles when it is full, so a round copies only what
//! it adds. Whatever still reads the shorter tensor sees it unchanged.

use knok_run_ir::NodeId;

use super::BUFFER;
use crate::lower::Lowering;

impl Lowering<'_, '_, '_> {
    /// Before the loop. The state starts in a buffer that others may read, so it has no room.
    pub(in crate::lower) fn start_append(&mut self, append: NodeId) {
        let (capacity, _) = self.variable(self.e.ty("index"), "private");
        self.set_variable(&capacity, self.e.index(0).value());
        self.host().capacities.insert(append, capacity);
    }

    pub(in crate::lower) fn append(&mut self, id: NodeId) {
        let (e, graph, capacity) = (self.e, self.graph, self.host().capacities[&id].clone());
        let (node, (chosen, buffer_type)) =
            (graph.node(id), self.variable(e.ty(BUFFER), "private"));
        let (old, mut length) =
            (self.held(node.operands[0]), self.bytes(graph.ty(node.operands[0])));
        let needed = self.bytes(graph.ty(node.results[0]));
        self.set_variable(&chosen, old);
        let fits = needed.is_below(self.get_variable(&capacity, e.ty("index")));
        let grow = e.region(&[], |_| {
            let new = self.allocate(needed * 2);
            self.copy(old, new, e.index(0), length);
            self.set_variable(&chosen, new);
            self.set_variable(&capacity, (needed * 2).value());
            self.end_region();
        });
        let keep = e.region(&[], |_| e.op("scf.yield", &[]).done());
        e.op("scf.if", &[fits.value]).region(keep).region(grow).done();

        let buffer = self.adopt(self.get_variable(&chosen, buffer_type));
        self.clear_variable(&chosen, buffer_type);
        for &part in &node.operands[1..] {
            let (source, bytes) = (self.held(part), self.bytes(graph.ty(part)));
            self.copy(source, buffer, length, bytes);
            length = length + bytes;
        }
        self.tensors.insert(node.results[0], buffer);
    }
}
