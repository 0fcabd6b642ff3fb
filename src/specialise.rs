//! Compiles a model for each shape that it meets, and for each value of an input that decides one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use knok_run_importer::ImportError;
use knok_run_ir::{Bindings, Port, Signature, Tensor};
use knok_run_runtime::{Device, Executable};

use crate::{Error, Model, Options, Result, compile};

/// The least recently used beyond these are unloaded. They stay in the cache on disk.
const MAX_LOADED: usize = 32;

pub(crate) struct Specialiser {
    model: Model,
    options: Options,
    /// Only the inputs: the rest is not known before a call.
    pub signature: Signature,
    /// The most recently used comes first.
    loaded: Mutex<VecDeque<Variant>>,
    /// Held while compiling, so that threads that meet a new shape together compile it once.
    compiling: Mutex<()>,
}

struct Variant {
    sizes: Bindings,
    /// By position, the inputs whose values decided a shape or an axis.
    values: BTreeMap<usize, Tensor>,
    executable: Arc<Executable>,
}

impl Specialiser {
    pub fn new(model: &Model, options: &Options) -> Self {
        let inputs = model
            .inputs()
            .iter()
            .map(|port| Port::new(&port.name, port.ty.substitute(&options.dims)));
        Self {
            model: model.clone(),
            options: options.clone(),
            signature: Signature { inputs: inputs.collect(), ..Signature::default() },
            loaded: Mutex::default(),
            compiling: Mutex::default(),
        }
    }

    pub fn executable(&self, inputs: &[Tensor], device: &Arc<Device>) -> Result<Arc<Executable>> {
        let mut sizes = self.signature.bind(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())?;
        sizes.extend(self.options.dims.clone());
        if let Some(executable) = self.find(&sizes, inputs) {
            return Ok(executable);
        }
        let _compiling = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        self.find(&sizes, inputs).map_or_else(|| self.compile(sizes, inputs, device), Ok)
    }

    fn find(&self, sizes: &Bindings, inputs: &[Tensor]) -> Option<Arc<Executable>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |variant: &Variant| {
            variant.sizes == *sizes
                && variant.values.iter().all(|(&position, value)| inputs[position] == *value)
        };
        let position = loaded.iter().position(fits)?;
        loaded.make_contiguous()[..=position].rotate_right(1);
        Some(Arc::clone(&loaded[0].executable))
    }

    fn compile(
        &self,
        sizes: Bindings,
        inputs: &[Tensor],
        device: &Arc<Device>,
    ) -> Result<Arc<Executable>> {
        let mut values = BTreeMap::new();
        let graph = loop {
            match self.model.specialised(&sizes, &values) {
                Err(Error::Import(ImportError::Undecided { inputs: deciding, .. }))
                    if deciding.iter().any(|position| !values.contains_key(position)) =>
                {
                    values.extend(
                        deciding.into_iter().map(|position| (position, inputs[position].clone())),
                    );
                }
                graph => break graph?,
            }
        };
        let program =
            compile::program(&graph, self.options.backend.unwrap_or_default(), &self.options)?;
        let executable = Arc::new(Executable::load(program, device).map_err(Error::from_runtime)?);
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.push_front(Variant { sizes, values, executable: Arc::clone(&executable) });
        loaded.truncate(MAX_LOADED);
        Ok(executable)
    }
}
