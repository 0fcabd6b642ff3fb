//! The CPU's host code: it allocates a buffer for each result, and launches each kernel at once.
//!
//! IREE's own scheduler would record command buffers and wait on fences, which costs more than a small
//! kernel does, and its passes take as long as the kernels' code generation. Plain linalg still goes
//! through it: a buffer becomes a tensor where linalg reads it, and back.

mod access;
mod append;
mod buffers;
mod check;
mod fused_loop;
mod launch;
mod libraries;
mod sharing;
mod weights;

use std::collections::HashMap;

use knok_run_ir::{Dim, Graph, NodeId};
use knok_run_runtime::CpuTarget;

use crate::mlir::{DEVICE, Emitter, Number, Place, Value};
use crate::plan::Plan;
use buffers::STORAGE;
pub(super) use buffers::{BUFFER, BUFFER_VIEW};
use libraries::{Export, Libraries};
use sharing::Sharing;

pub(super) struct Host<'c> {
    /// Whether buffers are reached through the device's queue, and not directly.
    is_queued: bool,
    libraries: Libraries<'c>,
    sharing: Sharing,
    /// The kernels emitted so far, by their description.
    exports: HashMap<String, Export>,
    /// What kernels take in place of each buffer, by that buffer's address.
    storages: HashMap<usize, Value<'c>>,
    /// The block that only the first call of a context runs, before all else.
    first_call: Option<Place<'c>>,
    /// Buffers that nothing reads any more, by their bytes.
    spare: HashMap<Dim, Vec<Value<'c>>>,
    /// For each append, the variable that holds the bytes allocated so far.
    capacities: HashMap<NodeId, String>,
    /// While the body of a fused loop is lowered, launches are collected here.
    recording: Option<fused_loop::Recording<'c>>,
    /// The buffer of the status word, if the graph has anything to check.
    pub status: Option<Value<'c>>,
}

impl<'c> Host<'c> {
    pub fn new(
        e: &'c Emitter<'c>,
        cpu: &'static CpuTarget,
        is_queued: bool,
        graph: &Graph,
        plan: &Plan,
    ) -> Self {
        e.op("util.global", &[])
            .attribute("sym_name", &format!("\"{}\"", &DEVICE[1..]))
            .attribute("sym_visibility", "\"private\"")
            .attribute("type", "!hal.device")
            .attribute("initial_value", "#hal.device.alias<\"local\"> : !hal.device")
            .done();
        Self {
            is_queued,
            libraries: Libraries::new(e, cpu),
            sharing: Sharing::new(e, graph, plan),
            exports: HashMap::new(),
            storages: HashMap::new(),
            first_call: None,
            spare: HashMap::new(),
            capacities: HashMap::new(),
            recording: None,
            status: None,
        }
    }

    pub fn close(self, e: &'c Emitter<'c>) {
        self.first_call.into_iter().for_each(|place| e.at(place, || e.op("scf.yield", &[]).done()));
        self.libraries.close();
    }
}

/// A global that only an initialiser sets.
fn load_immutable<'c>(e: &'c Emitter<'c>, global: &str, ty: &str) -> Value<'c> {
    let load = e.op("util.global.load", &[]).attribute("global", global);
    load.attribute("is_immutable", "unit").result(e.ty(ty))
}

impl<'c, 'g, 'p> super::Lowering<'c, 'g, 'p> {
    fn host(&mut self) -> &mut Host<'c> {
        self.host.as_mut().expect("only the CPU's plans have these steps")
    }

    /// The buffer that `compute` gives in the first call of a context, which keeps it.
    pub(super) fn in_first_call(
        &mut self,
        compute: impl FnOnce(&mut Self) -> Value<'c>,
    ) -> Value<'c> {
        let (buffer, ty) = self.variable(self.e.ty(BUFFER), "public");
        let (is_first, count) = self.count_of_calls();
        let e = self.e;
        let first = || {
            let result = compute(self);
            self.set_variable(&buffer, result);
            count(self);
        };
        e.branch(is_first, first, || ());
        self.adopt(self.get_variable(&buffer, ty))
    }

    /// Whether no call has come here yet, and what notes that one has.
    fn count_of_calls(&mut self) -> (Number<'c>, impl FnOnce(&Self) + use<'c, 'g, 'p>) {
        let (counter, index) = self.variable(self.e.ty("index"), "public");
        let runs = self.e.index(self.get_variable(&counter, index));
        // IREE folds a variable that is only ever set to one constant.
        (runs.is_below(1), move |this: &Self| this.set_variable(&counter, (runs + 1).value()))
    }

    /// A value that is computed once in a call, at its start.
    fn once(&mut self, key: &str, compute: impl FnOnce(Value<'c>) -> Value<'c>) -> Value<'c> {
        let e = self.e;
        let device = *self
            .invariants
            .entry(DEVICE.to_owned())
            .or_insert_with(|| e.at_entry(|| load_immutable(e, DEVICE, "!hal.device")));
        *self.invariants.entry(key.to_owned()).or_insert_with(|| e.at_entry(|| compute(device)))
    }
}
