//! The CPU's flush-to-zero mode.

use knok_run_ir::ElementType::{I32, I64};

use super::Emitter;

/// FTZ and DAZ.
const MXCSR_FLUSH: i64 = 0x8040;
/// FZ.
const FPCR_FLUSH: i64 = 1 << 24;

impl<'c> Emitter<'c> {
    /// Emits `body` so that it takes subnormal operands and results as zero. LLVM may move arithmetic
    /// across a change of the mode, so `body` must be all of its function.
    pub fn flushing_subnormals(&'c self, body: impl FnOnce()) {
        if self.cpu.is_some_and(|cpu| cpu.architecture == "aarch64") {
            let mode = self.intrinsic("llvm.aarch64.get.fpcr", &[]).result(self.ty("i64"));
            let mode = self.number(mode, I64, 1);
            self.intrinsic("llvm.aarch64.set.fpcr", &[(mode | FPCR_FLUSH).value]).done();
            body();
            return self.intrinsic("llvm.aarch64.set.fpcr", &[mode.value]).done();
        }
        let slot = self.op("llvm.alloca", &[self.splat(1.0, I32, 1).value]);
        let slot = slot.attribute("elem_type", "i32").result(self.ty("!llvm.ptr"));
        let set = |mode| {
            self.op("llvm.store", &[mode, slot]).done();
            self.intrinsic("llvm.x86.sse.ldmxcsr", &[slot]).done();
        };
        self.intrinsic("llvm.x86.sse.stmxcsr", &[slot]).done();
        let mode = self.number(self.op("llvm.load", &[slot]).result(self.ty("i32")), I32, 1);
        set((mode | MXCSR_FLUSH).value);
        body();
        set(mode.value);
    }
}
