//! The CPUs that code is compiled for: each is a set of features, which bring their instructions.
//!
//! A new dot-product instruction needs only this file: its feature, its row, and a target that has it.

use std::sync::LazyLock;

use knok_run_ir::ElementType::{self, I8, I16, U8};

/// What one CPU kernel may keep on its thread's stack. Only what is used becomes resident.
pub const MAX_SCRATCH_BYTES: usize = 2 << 20;

/// The most threads of one pool.
pub const MAX_THREADS: usize = 64;

/// Declares groups of features, by Rust's names, and `host_has` for all of them.
macro_rules! feature_groups {
    ($($architecture:tt $detect:ident { $($group:ident [$($name:tt)*])* })*) => {
        $($(const $group: &[&str] = &[$($name),*];)*)*

        fn host_has(feature: &str) -> bool {
            $(
                #[cfg(target_arch = $architecture)]
                if $($((feature == $name && std::arch::$detect!($name)))||*)||* {
                    return true;
                }
            )*
            false
        }
    };
}

feature_groups! {
    "x86_64" is_x86_feature_detected {
        X86_V2 ["sse2" "sse4.2" "popcnt"]
        X86_V3 ["avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe"]
        X86_V4 ["avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"]
        AVX_VNNI ["avxvnni"]
        AVX512_VNNI ["avx512vnni"]
    }
    "aarch64" is_aarch64_feature_detected {
        NEON ["neon"]
        DOTPROD ["dotprod"]
    }
}

/// An instruction that multiplies the narrow integers of each 32-bit lane, and sums them exactly.
#[derive(Debug, PartialEq, Eq)]
pub struct DotProduct {
    feature: &'static str,
    /// How many 32-bit lanes its vectors have.
    pub lanes: usize,
    pub data: ElementType,
    pub weights: ElementType,
    /// Whether its first operand is an accumulator.
    pub accumulates: bool,
    /// LLVM's name. It takes the data before the weights.
    pub intrinsic: &'static str,
    /// If it sums pairs into 16 bits, and saturates: the instruction that sums those into 32.
    pub widening: Option<&'static str>,
}

const fn dot(
    feature: &'static str,
    lanes: usize,
    [data, weights]: [ElementType; 2],
    accumulates: bool,
    intrinsic: &'static str,
) -> DotProduct {
    DotProduct { feature, lanes, data, weights, accumulates, intrinsic, widening: None }
}

const fn in_pairs(
    feature: &'static str,
    lanes: usize,
    [pairs, widening]: [&'static str; 2],
) -> DotProduct {
    DotProduct { widening: Some(widening), ..dot(feature, lanes, [U8, I8], false, pairs) }
}

impl DotProduct {
    /// The least and the greatest weight for which it is exact.
    pub fn weight_range(&self) -> (i128, i128) {
        // Two products of 255 and 64 fit 16 bits. Quantisers call this a reduced range.
        if self.widening.is_some() { (-64, 64) } else { self.weights.integer_range() }
    }
}

/// The fastest come first.
const DOT_PRODUCTS: &[DotProduct] = &[
    dot("avx512vnni", 16, [U8, I8], true, "llvm.x86.avx512.vpdpbusd.512"),
    dot("avxvnni", 8, [U8, I8], true, "llvm.x86.avx512.vpdpbusd.256"),
    dot("dotprod", 4, [I8, I8], true, "llvm.aarch64.neon.sdot"),
    in_pairs("avx512bw", 16, ["llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"]),
    in_pairs("avx2", 8, ["llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"]),
    in_pairs("sse4.2", 4, ["llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"]),
    dot("avx512bw", 16, [I16, I16], false, "llvm.x86.avx512.pmaddw.d.512"),
    dot("avx2", 8, [I16, I16], false, "llvm.x86.avx2.pmadd.wd"),
    dot("sse2", 4, [I16, I16], false, "llvm.x86.sse2.pmadd.wd"),
];

/// A set of features, and the registers that kernels are tiled for.
#[derive(Debug, PartialEq, Eq)]
pub struct CpuTarget {
    pub name: &'static str,
    /// As Rust and LLVM name it.
    pub architecture: &'static str,
    /// LLVM's `-mcpu`, to which the features are added.
    pub llvm_cpu: &'static str,
    features: &'static [&'static [&'static str]],
    /// How many `f32` fit a vector register.
    pub lanes: usize,
    pub registers: usize,
}

const fn x86(
    name: &'static str,
    llvm_cpu: &'static str,
    features: &'static [&'static [&'static str]],
    [lanes, registers]: [usize; 2],
) -> CpuTarget {
    CpuTarget { name, architecture: "x86_64", llvm_cpu, features, lanes, registers }
}

const fn arm(name: &'static str, features: &'static [&'static [&'static str]]) -> CpuTarget {
    CpuTarget {
        name,
        architecture: "aarch64",
        llvm_cpu: "generic",
        features,
        lanes: 4,
        registers: 32,
    }
}

impl CpuTarget {
    /// How many elements of a type fit a vector register.
    pub fn lanes_of(&self, element: ElementType) -> usize {
        self.lanes * size_of::<f32>() / element.bytes()
    }

    /// Of those that a machine runs, the last is the fastest.
    pub const ALL: &[Self] = &[
        x86("x86-64-v2", "x86-64-v2", &[X86_V2], [4, 16]),
        x86("x86-64-v3", "x86-64-v3", &[X86_V2, X86_V3], [8, 16]),
        x86("x86-64-v3-vnni", "x86-64-v3", &[X86_V2, X86_V3, AVX_VNNI], [8, 16]),
        x86("x86-64-v4", "x86-64-v4", &[X86_V2, X86_V3, X86_V4], [16, 32]),
        x86("x86-64-v4-vnni", "cascadelake", &[X86_V2, X86_V3, X86_V4, AVX512_VNNI], [16, 32]),
        arm("aarch64", &[NEON]),
        arm("aarch64-dotprod", &[NEON, DOTPROD]),
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|target| target.name == name)
    }

    /// The fastest target that this machine runs.
    pub fn host() -> Option<&'static Self> {
        Self::ALL.iter().rfind(|target| target.missing_on_host().is_empty())
    }

    /// All that its code needs, by Rust's names.
    pub fn features(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.features.iter().copied().flatten().copied()
    }

    /// LLVM's `-mattr`.
    pub fn llvm_features(&self) -> String {
        // Apple's systems overwrite this register at any time.
        let reserved = (self.architecture == "aarch64").then_some("reserve-x18");
        let names = self.features().map(|name| if name == "bmi1" { "bmi" } else { name });
        Vec::from_iter(names.chain(reserved).map(|name| format!("+{name}"))).join(",")
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features().any(|own| own == feature)
    }

    /// Whether it runs all code for `other`.
    pub fn includes(&self, other: &Self) -> bool {
        self.architecture == other.architecture && other.features().all(|own| self.has(own))
    }

    /// The fastest instruction for each type of data, and the fastest of those first.
    pub fn dot_products(&self) -> impl Iterator<Item = &'static DotProduct> {
        let usable =
            || DOT_PRODUCTS.iter().filter(|dot| dot.lanes <= self.lanes && self.has(dot.feature));
        let widest = usable().map(|dot| dot.lanes).max();
        let own = move || usable().filter(move |dot| Some(dot.lanes) == widest);
        own().filter(move |&dot| own().find(|other| other.data == dot.data) == Some(dot))
    }

    /// Whether one instruction widens a vector of `f16`.
    pub fn widens_f16(&self) -> bool {
        self.has("f16c") || self.has("neon")
    }

    /// What this machine lacks in order to run the target's code.
    pub fn missing_on_host(&self) -> Vec<&'static str> {
        if self.architecture != std::env::consts::ARCH {
            return vec![self.architecture];
        }
        self.features().filter(|feature| !host_has(feature)).collect()
    }

    /// Targets for the CPUs of its architecture that cannot run it. They have its tiles, and so its packed
    /// weights.
    pub fn fallbacks(&self) -> impl Iterator<Item = &'static Self> {
        const BASELINES: [&str; 3] = ["x86-64-v3", "x86-64-v2", "aarch64"];
        static ALL: LazyLock<Vec<(&str, CpuTarget)>> = LazyLock::new(|| {
            let baselines = || BASELINES.into_iter().filter_map(CpuTarget::named);
            let pairs =
                CpuTarget::ALL.iter().flat_map(|own| baselines().map(move |base| (own, base)));
            let lesser = pairs.filter(|(own, base)| own.includes(base) && own != base);
            lesser.map(|(own, base)| (own.name, base.with_tiles_of(own))).collect()
        });
        ALL.iter().filter(|(name, _)| *name == self.name).map(|(_, fallback)| fallback)
    }

    /// These features with the tiles of `other`. Vectors that are too wide are split.
    pub fn with_tiles_of(&self, other: &Self) -> Self {
        Self { lanes: other.lanes, registers: other.registers, ..*self }
    }
}
