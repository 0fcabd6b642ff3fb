//! Weights are the same in every call of a context, so the first call keeps what kernels take in their place.
//! Asking for that takes as long as a small kernel does.

use melior::ir::ValueLike;

use super::{BUFFER, STORAGE};
use crate::lower::Lowering;
use crate::mlir::Value;

impl<'c> Lowering<'c, '_, '_> {
    /// At the start of the entry point: a branch that [`Self::keep_weight`] fills later.
    pub(in crate::lower) fn open_weights(&mut self) {
        if self.host.as_ref().is_some_and(|host| !host.is_queued) {
            let (is_first, count) = self.count_of_calls();
            let first_call = self.e.open_branch(is_first);
            self.e.at(first_call, || count(self));
            self.host().first_call = Some(first_call);
        }
    }

    /// The buffer of a weight, which is the argument `view`.
    pub(in crate::lower) fn keep_weight(&mut self, view: Value<'c>) -> Value<'c> {
        let Some(first_call) = self.host().first_call else { return self.buffer_of_view(view) };
        let e = self.e;
        let buffer = || e.op("hal.buffer_view.buffer", &[view]).result(e.ty(BUFFER));
        let (variable, ty) = self.variable(e.ty(STORAGE), "private");
        e.at(first_call, || {
            let storage = e.op("hal_inline.buffer.storage", &[buffer()]).result(ty);
            self.set_variable(&variable, storage);
        });
        // IREE drops the buffer unless more than a kernel reads it.
        let (buffer, storage) = e.at_entry(|| (buffer(), self.get_variable(&variable, ty)));
        self.host().storages.insert(buffer.to_raw().ptr.addr(), storage);
        buffer
    }
}
