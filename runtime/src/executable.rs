//! A program that is loaded on a device, and the validation around each call.

use std::sync::{Arc, Mutex, PoisonError};

use knok_run_ir::{
    Bindings, Dim, ElementType, GraphError, Limit, Signature, Source, Tensor, TensorType,
};

use crate::iree::{Buffer, Context, Device, Module, trace};
use crate::{
    Backend, Check, CpuTarget, Placed, Profile, Program, Requirement, RuntimeError, Site,
    StopCondition, TypeEmulation,
};

/// Mesa's software Vulkan silently ends a thread's loops after 65,535 rounds in all, and IREE may
/// put a few loops into one kernel.
const MOST_EMULATED_ROUNDS: i64 = 20_000;

/// A larger weight may be a table of which a call reads little.
const MOST_PREFAULTED_BYTES: usize = 1 << 20;
const LEAST_PAGE_BYTES: usize = 4 << 10;

/// Brings in the pages of a small mapped weight. A `select` reads it with masked loads, which on a page that
/// is absent take a microcode assist each, and never bring it in.
fn prefault(bytes: &[u8]) {
    if bytes.len() <= MOST_PREFAULTED_BYTES {
        let samples = bytes.iter().step_by(LEAST_PAGE_BYTES).chain(bytes.last());
        std::hint::black_box(samples.fold(0, |all, byte| all ^ byte));
    }
}

/// A program with its weights on a device. Any number of threads may call it at once.
pub struct Executable {
    signature: Signature,
    emulation: TypeEmulation,
    /// Empty unless the device is software Vulkan.
    rounds: Vec<(Dim, Source)>,
    checks: Vec<Check>,
    requirements: Vec<Requirement>,
    counts_calls: bool,
    takes_unaligned: bool,
    sites: Vec<Site>,
    /// A context serves one call at a time, so there are as many as calls have overlapped.
    idle: Mutex<Vec<Context>>,
    weights: Vec<Buffer>,
    module: Arc<Module>,
    device: Arc<Device>,
}

impl Executable {
    pub fn load(program: Program, device: &Arc<Device>) -> Result<Self, RuntimeError> {
        if let Some(name) = &program.cpu {
            let missing = CpuTarget::named(name).map(CpuTarget::missing_on_host);
            let missing = missing.unwrap_or_else(|| vec!["that instruction set"]);
            if !missing.is_empty() {
                let reason =
                    format!("the code is for {name:?}, and this CPU lacks {}", missing.join(", "));
                return Err(RuntimeError::NoDevice { backend: program.backend, reason });
            }
        }
        let module = Arc::new(Module::load(program.code.bytes().clone())?);
        if !device.backend().is_gpu() {
            // Matrices of GEMMs need none, and those that only Winograd's rare path reads should stay on disk.
            let plain = (0..program.weights.len()).filter(|own| !program.panels.contains_key(own));
            plain.for_each(|position| prefault(program.weights[position].as_bytes()));
        }
        let weights = program.weights.iter().map(|weight| Buffer::upload(device, weight));
        Ok(Self {
            weights: weights.collect::<Result<_, _>>()?,
            idle: Mutex::new(vec![Context::new(device, &module)?]),
            signature: program.signature,
            emulation: program.emulation,
            rounds: if device.info().is_software && device.backend() == Backend::VulkanSpirv {
                program.rounds
            } else {
                Vec::new()
            },
            checks: program.checks,
            requirements: program.requirements,
            counts_calls: program.counts_calls,
            takes_unaligned: program.takes_unaligned,
            sites: program.sites,
            module,
            device: Arc::clone(device),
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Compiled code checks nothing, so nothing reaches it that does not fit the signature.
    /// `call` is how many calls came before, which only random numbers depend on.
    pub fn run(
        &self,
        inputs: &[Placed],
        call: u64,
        stop: &StopCondition,
    ) -> Result<Vec<Placed>, RuntimeError> {
        let bindings = self.bind(inputs)?;
        self.check_rounds(&bindings)?;
        let passed =
            inputs.iter().zip(&self.signature.inputs).filter(|(_, port)| Program::takes(&port.ty));
        let number = self.counts_calls.then(|| Placed::Host(Tensor::scalar(call)));
        let tensors = passed.map(|(tensor, port)| (tensor, &*port.name));
        let buffers = tensors
            .chain(number.iter().map(|number| (number, "the number of the call")))
            .map(|(tensor, name)| {
                tensor.buffer_on(&self.device, self.emulation, self.takes_unaligned, name)
            });
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut results = self.call(&buffers, stop)?;

        if !self.checks.is_empty() {
            let status =
                self.typed(results.pop(), &TensorType::scalar(ElementType::I64), &bindings)?;
            match status.to_host()?.to_integers()[0] as i64 {
                0 => {}
                status => {
                    return Err(
                        Check::explain(&self.checks, status, self.emulation, &bindings).into()
                    );
                }
            }
        }
        let mut results = results.into_iter();
        let outputs = self.signature.outputs.iter().map(|port| {
            let returned = Program::returns(&port.ty, &self.signature);
            let buffer = if returned { results.next() } else { None };
            let total_bytes = buffer.as_ref().map_or(0, Buffer::allocation_length);
            let result = self.typed(buffer, &port.ty, &bindings)?;
            if self.stays_on_device(&result, total_bytes) {
                return Ok(result);
            }
            result.to_host().cloned().map(Placed::Host)
        });
        outputs.collect()
    }

    /// Runs the program, and times its kernels.
    pub fn profile(&self, inputs: &[Placed], call: u64) -> Result<Profile, RuntimeError> {
        let (results, spans) = trace(|| self.run(inputs, call, &StopCondition::default()));
        results?;
        Ok(Profile::new(&self.sites, &spans, &self.bind(inputs)?))
    }

    /// What the model or the inputs are at fault for is no failure of the device.
    fn explain(&self, error: RuntimeError, context: &mut Context) -> RuntimeError {
        match error {
            RuntimeError::Requirement(number)
                if let Some(broken) = self.requirements.get(number) =>
            {
                RuntimeError::Size(broken.error(context.pair(Requirement::SIDES_FUNCTION).ok()))
            }
            RuntimeError::OutOfMemory(_) if !self.device.backend().is_gpu() => {
                let limit = Limit::TensorBytes;
                let message =
                    format!("the call needs more memory than there is, or a block past {limit}");
                GraphError::new(&Source::default(), message).into()
            }
            error => error,
        }
    }

    fn bind(&self, inputs: &[Placed]) -> Result<Bindings, RuntimeError> {
        Ok(self.signature.bind(&inputs.iter().map(Placed::ty).collect::<Vec<_>>())?)
    }

    fn check_rounds(&self, bindings: &Bindings) -> Result<(), RuntimeError> {
        let is_long = |rounds: &Dim| rounds.evaluate(bindings) > Some(MOST_EMULATED_ROUNDS);
        let Some((_, source)) = self.rounds.iter().find(|(rounds, _)| is_long(rounds)) else {
            return Ok(());
        };
        let message = format!(
            "a software GPU cuts long loops short, and one here is past the limit of {MOST_EMULATED_ROUNDS} rounds"
        );
        Err(GraphError::new(source, message).into())
    }

    /// The results of a call may share one allocation. So a small one that is not for the next call
    /// is copied out, or else keeping each step's logits would keep each step's cache.
    fn stays_on_device(&self, result: &Placed, total_bytes: usize) -> bool {
        let (element, shape) = (result.element_type(), result.shape());
        let fits = |ty: &TensorType| {
            let mut sizes = ty.shape.iter().zip(shape);
            (ty.element, ty.rank()) == (element, shape.len())
                && sizes.all(|(wanted, &size)| wanted.as_usize().is_none_or(|own| own == size))
        };
        2 * shape.iter().product::<usize>() * self.emulation.held(element).bytes() >= total_bytes
            || self.signature.inputs.iter().any(|port| fits(&port.ty))
    }

    fn call(&self, inputs: &[Buffer], stop: &StopCondition) -> Result<Vec<Buffer>, RuntimeError> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut context = spare.map_or_else(|| Context::new(&self.device, &self.module), Ok)?;
        let results = context.call(inputs.iter().chain(&self.weights), stop);
        let results = results.map_err(|error| self.explain(error, &mut context))?;
        idle().push(context);
        Ok(results)
    }

    /// A result as a tensor of the type that the signature promises.
    fn typed(
        &self,
        buffer: Option<Buffer>,
        ty: &TensorType,
        bindings: &Bindings,
    ) -> Result<Placed, RuntimeError> {
        let ty = ty.substitute(bindings);
        // Only the buffer knows a data-dependent size.
        let own_axes = |buffer: &Buffer| buffer.shape().into_iter().take(ty.rank()).collect();
        let shape = ty.static_shape().or_else(|| buffer.as_ref().map(own_axes));
        let tensor = shape.and_then(|shape| match buffer {
            Some(buffer) => {
                let length =
                    Tensor::checked_len(&shape).ok()? * self.emulation.held(ty.element).bytes();
                (length == buffer.byte_length())
                    .then(|| Placed::on_device(ty.element, shape, buffer, self.emulation))
            }
            None => Tensor::from_bytes(ty.element, shape, Vec::new()).ok().map(Placed::Host),
        });
        tensor.ok_or_else(|| RuntimeError::Iree(format!("a result is not the promised {ty}")))
    }
}
