//! A program that is loaded on a device, and the validation around each call.

use std::sync::{Arc, Mutex, PoisonError};

use knok_run_ir::{Bindings, ElementType, Signature, Tensor, TensorType};

use crate::iree::{Buffer, Context, Device, Module};
use crate::{Check, CpuTarget, ENTRY_POINT, Program, Requirement, RuntimeError};

/// A program with its weights on a device. Any number of threads may call it at once.
pub struct Executable {
    signature: Signature,
    checks: Vec<Check>,
    requirements: Vec<Requirement>,
    counts_calls: bool,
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
        let weights = program.weights.iter().map(|weight| Buffer::upload(device, weight));
        Ok(Self {
            weights: weights.collect::<Result<_, _>>()?,
            idle: Mutex::new(vec![Context::new(device, &module, ENTRY_POINT)?]),
            signature: program.signature,
            checks: program.checks,
            requirements: program.requirements,
            counts_calls: program.counts_calls,
            module,
            device: Arc::clone(device),
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Compiled code checks nothing, so nothing reaches it that does not fit the signature.
    /// `call` is how many calls came before, which only random numbers depend on.
    pub fn run(&self, inputs: &[Tensor], call: u64) -> Result<Vec<Tensor>, RuntimeError> {
        let bindings = self.signature.bind(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())?;
        let passed =
            inputs.iter().zip(&self.signature.inputs).filter(|(_, port)| Program::takes(&port.ty));
        let number = self.counts_calls.then(|| Tensor::scalar(call));
        let tensors = passed.map(|(tensor, _)| tensor).chain(&number);
        let buffers = tensors.map(|tensor| Buffer::upload(&self.device, tensor));
        let mut results = self.call(&buffers.collect::<Result<Vec<_>, _>>()?).map_err(|error| {
            Requirement::explain(&self.requirements, &error.to_string()).map_or(error, Into::into)
        })?;

        if !self.checks.is_empty() {
            let status = download(results.pop(), &TensorType::scalar(ElementType::I64), &bindings)?;
            match status.to_integers()[0] as i64 {
                0 => {}
                status => return Err(Check::explain(&self.checks, status, &bindings).into()),
            }
        }
        let mut results = results.into_iter();
        let outputs = self.signature.outputs.iter().map(|port| {
            let returned = Program::returns(&port.ty, &self.signature);
            download(if returned { results.next() } else { None }, &port.ty, &bindings)
        });
        outputs.collect()
    }

    fn call(&self, inputs: &[Buffer]) -> Result<Vec<Buffer>, RuntimeError> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut context =
            spare.map_or_else(|| Context::new(&self.device, &self.module, ENTRY_POINT), Ok)?;
        let results = context.call(inputs.iter().chain(&self.weights))?;
        idle().push(context);
        Ok(results)
    }
}

/// A result as a tensor of the type that the signature promises.
fn download(
    buffer: Option<Buffer>,
    ty: &TensorType,
    bindings: &Bindings,
) -> Result<Tensor, RuntimeError> {
    let ty = ty.substitute(bindings);
    // Where data decides a size, only the buffer knows it.
    let shape = ty.static_shape().or_else(|| buffer.as_ref().map(Buffer::shape));
    let bytes = buffer.map_or_else(|| Ok(Vec::new()), |buffer| buffer.download())?;
    let tensor = shape.and_then(|shape| Tensor::from_bytes(ty.element, shape, bytes).ok());
    tensor.ok_or_else(|| RuntimeError::Iree(format!("a result is not the promised {ty}")))
}
