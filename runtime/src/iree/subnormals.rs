//! Keeps IEEE 754 subnormals on IREE's workers.
//!
//! Each worker turns on flush-to-zero as it starts, and IREE has no option against that. It does so
//! through two functions that are alone in their object file. They are defined here instead, so the
//! linker never takes IREE's from the archive. A kernel that gains by flushing sets the mode itself.

use std::arch::asm;

/// IREE's `iree_fpu_state_t`.
#[repr(C)]
struct State {
    previous: u64,
    current: u64,
}

/// MXCSR's FTZ and DAZ, or FPCR's FZ and FZ16.
const FLUSH_BITS: u64 = if cfg!(target_arch = "x86_64") { 0x8040 } else { 0x108_0000 };

/// A thread inherits the mode of the one that made it, so the bits are cleared and not just left.
// SAFETY: It has the signature of the function that it replaces.
#[unsafe(no_mangle)]
extern "C" fn iree_fpu_state_push(_flags: u32) -> State {
    let previous = control_register();
    let current = previous & !FLUSH_BITS;
    set_control_register(current);
    State { previous, current }
}

// SAFETY: It has the signature of the function that it replaces.
#[unsafe(no_mangle)]
extern "C" fn iree_fpu_state_pop(state: State) {
    set_control_register(state.previous);
}

/// Makes the linker take these definitions before it comes to IREE's archive.
pub(super) fn link() {
    std::hint::black_box([iree_fpu_state_push as *const (), iree_fpu_state_pop as *const ()]);
}

#[cfg(target_arch = "x86_64")]
fn control_register() -> u64 {
    let mut bits = 0_u32;
    // SAFETY: It writes the four bytes of `bits`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack)) };
    bits.into()
}

#[cfg(target_arch = "x86_64")]
fn set_control_register(bits: u64) {
    // SAFETY: The bits are those that the register held, at most with flushing turned off.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack, readonly)) };
}

#[cfg(target_arch = "aarch64")]
fn control_register() -> u64 {
    let bits;
    // SAFETY: It only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack)) };
    bits
}

#[cfg(target_arch = "aarch64")]
fn set_control_register(bits: u64) {
    // SAFETY: The bits are those that the register held, at most with flushing turned off.
    unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nomem, nostack)) };
}
