//! The instruction sets that CPU code is compiled for.

/// What one CPU kernel may keep on its worker's stack. Only what is used becomes resident.
pub const MAX_SCRATCH_BYTES: usize = 2 << 20;

/// The most workers that IREE's task system takes.
pub const MAX_THREADS: usize = 64;

/// An instruction set, and what the kernels need to know of it.
#[derive(Debug, PartialEq, Eq)]
pub struct CpuTarget {
    pub name: &'static str,
    /// As Rust and LLVM name it.
    pub architecture: &'static str,
    /// LLVM's `-mcpu`.
    pub llvm_cpu: &'static str,
    /// What this row needs beyond the row above it, of those of its architecture.
    features: &'static [&'static str],
    /// How many `f32` fit a vector register.
    pub lanes: usize,
    pub registers: usize,
    pub integer_dot: IntegerDot,
}

/// The narrowest integers whose products one instruction sums exactly in 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerDot {
    Words,
    /// Two signed 16-bit integers.
    Pairs,
    /// Four unsigned bytes with four signed ones.
    Bytes,
}

const fn x86(
    name: &'static str,
    features: &'static [&'static str],
    lanes: usize,
    registers: usize,
) -> CpuTarget {
    let integer_dot = IntegerDot::Pairs;
    CpuTarget {
        name,
        architecture: "x86_64",
        llvm_cpu: name,
        features,
        lanes,
        registers,
        integer_dot,
    }
}

impl CpuTarget {
    /// Within an architecture, from the least to the most capable.
    pub const ALL: &[Self] = &[
        x86("x86-64-v2", &["sse4.2", "popcnt"], 4, 16),
        x86("x86-64-v3", &["avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe"], 8, 16),
        x86("x86-64-v4", &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"], 16, 32),
        Self {
            llvm_cpu: "cascadelake",
            integer_dot: IntegerDot::Bytes,
            ..x86("x86-64-v4-vnni", &["avx512vnni"], 16, 32)
        },
        Self {
            name: "aarch64",
            architecture: "aarch64",
            llvm_cpu: "generic",
            features: &[],
            lanes: 4,
            registers: 32,
            integer_dot: IntegerDot::Words,
        },
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|target| target.name == name)
    }

    /// The most capable target that this machine runs.
    pub fn host() -> Option<&'static Self> {
        Self::ALL.iter().rfind(|target| target.missing_on_host().is_empty())
    }

    /// This instruction set with the kernels of `other`. LLVM splits vectors that are too wide, so
    /// the kernels of every target can be tested on any machine.
    pub fn with_kernels_of(&self, other: &Self) -> Self {
        Self {
            lanes: other.lanes,
            registers: other.registers,
            integer_dot: IntegerDot::Words,
            ..*self
        }
    }

    /// Whether one instruction widens a vector of `f16`.
    pub fn widens_f16(&self) -> bool {
        self.llvm_cpu != "x86-64-v2"
    }

    /// What this machine lacks in order to run the target's code.
    pub fn missing_on_host(&self) -> Vec<&'static str> {
        if self.architecture != std::env::consts::ARCH {
            return vec![self.architecture];
        }
        self.features().filter(|feature| !host_has(feature)).collect()
    }

    /// All that its code needs, by Rust's names.
    pub fn features(&self) -> impl Iterator<Item = &'static str> {
        let implied = Self::ALL.iter().take_while(move |target| *target != self);
        let implied = implied.filter(|target| target.architecture == self.architecture);
        implied.chain([self]).flat_map(|target| target.features).copied()
    }
}

#[cfg(target_arch = "x86_64")]
fn host_has(feature: &str) -> bool {
    macro_rules! detect {
        ($($name:tt)*) => {
            $((feature == $name && std::arch::is_x86_feature_detected!($name)))||*
        };
    }
    detect!("sse4.2" "popcnt" "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe")
        || detect!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512vnni")
}

#[cfg(not(target_arch = "x86_64"))]
fn host_has(_feature: &str) -> bool {
    false
}
