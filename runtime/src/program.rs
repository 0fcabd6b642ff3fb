//! What the compiler gives and the runtime takes, and its stored form.

use std::collections::BTreeMap;

use knok_run_ir::archive::Blob;
use knok_run_ir::{Dim, Signature, Source, Tensor, TensorType};
use serde::{Deserialize, Serialize};

use crate::bundle::Panels;
use crate::{Backend, Check, Requirement, TypeEmulation};

/// The release of IREE whose runtime is linked.
pub const IREE_VERSION: &str = "3.13.0";

/// The function of the VM module that a call runs.
pub const ENTRY_POINT: &str = "main";

/// A graph compiled for one backend.
///
/// The entry point takes the inputs, the call's number if it counts calls, and the weights. It
/// returns the outputs, and then the status word if there are checks.
#[derive(Clone)]
pub struct Program {
    pub backend: Backend,
    /// The name of the [`CpuTarget`](crate::CpuTarget), for CPU code.
    pub cpu: Option<String>,
    pub emulation: TypeEmulation,
    /// The most rounds that the loops of one GPU thread run, for the nodes that may run many.
    pub rounds: Vec<(Dim, Source)>,
    pub signature: Signature,
    pub checks: Vec<Check>,
    pub requirements: Vec<Requirement>,
    pub counts_calls: bool,
    /// Whether an input needs only the alignment of its elements. IREE's own code needs 64 bytes.
    pub takes_unaligned: bool,
    pub code: Blob,
    pub weights: Vec<Tensor>,
    /// The layout of the weights that are only a rearrangement of a matrix, by their positions.
    pub panels: BTreeMap<usize, Panels>,
    pub sites: Vec<Site>,
}

/// A launch site of a generated kernel, or a node that IREE computes itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub kernel: Option<String>,
    pub source: Source,
    /// For each of its nodes that multiplies, the sizes whose product is the number of multiply-adds.
    pub products: Vec<Vec<Dim>>,
}

/// A [`Program`] whose code and weights are named by their hashes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub backend: Backend,
    pub iree: String,
    pub cpu: Option<String>,
    #[serde(default, rename = "narrowing")]
    emulation: TypeEmulation,
    #[serde(default)]
    rounds: Vec<(Dim, Source)>,
    signature: Signature,
    checks: Vec<Check>,
    #[serde(default)]
    requirements: Vec<Requirement>,
    #[serde(default)]
    counts_calls: bool,
    #[serde(default)]
    takes_unaligned: bool,
    code: String,
    weights: Vec<(TensorType, String)>,
    #[serde(default)]
    panels: BTreeMap<usize, Panels>,
    #[serde(default)]
    sites: Vec<Site>,
}

impl Program {
    /// Whether the entry point takes an input of this type: unless it is empty and binds no symbol.
    pub fn takes(input: &TensorType) -> bool {
        !input.is_empty() || input.static_shape().is_none()
    }

    /// Whether the entry point returns an output of this type: unless it is empty and the inputs
    /// tell its shape.
    pub fn returns(output: &TensorType, signature: &Signature) -> bool {
        let mut symbols = output.shape.iter().flat_map(|size| size.symbols());
        !output.is_empty() || symbols.any(|name| !signature.symbols().contains(&name.as_str()))
    }

    pub fn manifest(&self) -> Manifest {
        Manifest {
            backend: self.backend,
            iree: IREE_VERSION.to_owned(),
            cpu: self.cpu.clone(),
            emulation: self.emulation,
            rounds: self.rounds.clone(),
            signature: self.signature.clone(),
            checks: self.checks.clone(),
            requirements: self.requirements.clone(),
            counts_calls: self.counts_calls,
            takes_unaligned: self.takes_unaligned,
            code: self.code.digest(),
            panels: self.panels.clone(),
            sites: self.sites.clone(),
            weights: self
                .weights
                .iter()
                .map(|weight| (weight.ty(), weight.blob().digest()))
                .collect(),
        }
    }

    pub(crate) fn packed_weights(&self) -> impl Iterator<Item = (&Tensor, &Panels)> {
        self.panels
            .iter()
            .filter_map(|(&position, panels)| Some((self.weights.get(position)?, panels)))
    }

    /// Everything that the manifest names.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        std::iter::once(&self.code).chain(self.weights.iter().map(Tensor::blob))
    }
}

impl Manifest {
    /// The hashes of the code and the weights.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.code).chain(self.weights.iter().map(|(_, digest)| &**digest))
    }

    /// The program again. `fetch` finds a blob by its hash, and checks it.
    pub fn resolve(self, fetch: impl Fn(&str) -> Result<Blob, String>) -> Result<Program, String> {
        let weight = |(ty, digest): &(TensorType, String)| {
            let shape = ty.static_shape().ok_or_else(|| format!("a weight has the type {ty}"))?;
            Tensor::from_blob(ty.element, shape, fetch(digest)?).map_err(|error| error.to_string())
        };
        Ok(Program {
            code: fetch(&self.code)?,
            weights: self.weights.iter().map(weight).collect::<Result<_, _>>()?,
            panels: self.panels,
            sites: self.sites,
            backend: self.backend,
            cpu: self.cpu,
            emulation: self.emulation,
            rounds: self.rounds,
            signature: self.signature,
            checks: self.checks,
            requirements: self.requirements,
            counts_calls: self.counts_calls,
            takes_unaligned: self.takes_unaligned,
        })
    }
}
