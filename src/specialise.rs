//! Serves the calls that one compile cannot: it compiles for their shapes, and for the value of
//! each input that decides one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT, Target};
use knok_run_importer::ImportError;
use knok_run_importer::onnx::Given;
use knok_run_ir::{Graph, InputError, Port, Signature, StringFunction, Tensor};
use knok_run_runtime::{Device, Executable, Placed, RuntimeError, StopCondition};

use crate::session::OnCompile;
use crate::strings::StringFunctions;
use crate::value::on_host;
use crate::{Error, Model, Options, Result, Value, compile};

/// The least recently used beyond these are unloaded. They stay in the cache on disk.
const MAX_LOADED: usize = 32;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Specialiser {
    model: Model,
    target: Target,
    options: Options,
    /// The code for all sizes that meet its conditions, if the model has such code.
    general: Option<Executable>,
    /// Only the inputs: the rest is not known before a call.
    pub signature: Signature,
    /// Those of the inputs that are plain tensors, and bind the symbols.
    plain: Signature,
    /// The most recently used comes first.
    loaded: Mutex<VecDeque<(Given, Arc<Executable>)>>,
    /// Held while compiling, so that threads that meet a new shape together compile it once.
    compiling: Mutex<()>,
}

impl Specialiser {
    pub fn new(
        model: &Model,
        target: Target,
        options: &Options,
        general: Option<Executable>,
    ) -> Self {
        let mut inputs = model.inputs().to_vec();
        inputs.iter_mut().for_each(|port| port.ty = port.ty.substitute(&options.dims));
        let plain = inputs.iter().filter(|port| port.is_plain()).cloned().collect();
        let strings = model.imported().map(|model| model.strings()).unwrap_or_default();
        let (vocabulary, string_functions) = (strings.vocabulary, strings.functions);
        inputs.extend((0..string_functions.len()).flat_map(StringFunction::tables));
        Self {
            model: model.clone(),
            target,
            options: options.clone(),
            general,
            signature: Signature { inputs, vocabulary, string_functions, ..Signature::default() },
            plain: Signature { inputs: plain, ..Signature::default() },
            loaded: Mutex::default(),
            compiling: Mutex::default(),
        }
    }

    pub fn general_signature(&self) -> Option<&Signature> {
        self.general.as_ref().map(Executable::signature)
    }

    /// Gives `work` the code that serves `values`, and their tensors.
    pub fn call<T>(
        &self,
        values: &[Value],
        device: &Arc<Device>,
        stop: &StopCondition,
        on_compile: &Option<OnCompile>,
        work: impl Fn(&Executable, &[Placed]) -> Result<T, RuntimeError>,
    ) -> Result<T> {
        let mut broken = None;
        if let Some(general) = &self.general {
            match work(general, &Value::tensors(values)?) {
                // ONNX may allow what the importer had to rule out, such as a symbol of size one
                // that broadcasts. An import for these very sizes decides.
                Err(
                    error @ (RuntimeError::Input(InputError::Condition(_)) | RuntimeError::Size(_)),
                ) => broken = Some(error),
                result => return result.map_err(Error::from_runtime),
            }
        }
        let report = |given: &Given| {
            on_compile.iter().for_each(|report| report(&self.reason(given, broken.as_ref())));
        };
        let (executable, inputs) = self.prepare(values, device, stop, &report)?;
        work(&executable, &inputs).map_err(Error::from_runtime)
    }

    /// Why `given` needs code of its own. `broken` is what the general code made of it.
    fn reason(&self, given: &Given, broken: Option<&RuntimeError>) -> String {
        let sizes = Vec::from_iter(
            given.sizes.iter().map(|(name, size)| format!("{} = {size}", name.escape_debug())),
        );
        match broken {
            Some(error) => {
                format!("its sizes break an assumption of the code for all sizes: {error}")
            }
            None if !given.values.is_empty() => {
                "the values of its inputs decide shapes or axes".to_owned()
            }
            None if !given.contents.is_empty() => {
                "it has a new kind of sequence, optional or rank".to_owned()
            }
            None => format!("there is no code yet for {}", sizes.join(", ")),
        }
    }

    /// The code for a call, and the tensors that it takes.
    fn prepare(
        &self,
        values: &[Value],
        device: &Arc<Device>,
        stop: &StopCondition,
        report: &dyn Fn(&Given),
    ) -> Result<(Arc<Executable>, Vec<Placed>)> {
        let (given, inputs) = self.take_apart(values)?;
        if let Some(executable) = self.find(&given, &inputs) {
            return Ok((executable, inputs));
        }
        let check = || stop.check().map_err(|cause| Error::from_runtime(cause.into()));
        // Another thread's compile must not hold this call past its deadline.
        let _compiling = loop {
            match self.compiling.try_lock() {
                Ok(guard) => break guard,
                Err(TryLockError::Poisoned(guard)) => break guard.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    check().map(|()| std::thread::sleep(POLL_INTERVAL))?
                }
            }
        };
        let compile = || {
            self.compile(given.clone(), &inputs, device, stop, report)
                .or_else(|error| check().and(Err(error)))
        };
        let executable = self.find(&given, &inputs).map_or_else(compile, Ok)?;
        Ok((executable, inputs))
    }

    fn take_apart(&self, values: &[Value]) -> Result<(Given, Vec<Placed>)> {
        self.signature.check_count(values.len())?;
        let (mut given, mut plain, mut inputs) = (Given::default(), Vec::new(), Vec::new());
        let (values, tables) = values.split_at(self.signature.given_inputs().len());
        for (port, value) in self.signature.inputs.iter().zip(values) {
            let tensors = tensors_of(port, value)?;
            let types =
                tensors.as_ref().map(|tensors| tensors.iter().map(Placed::ty).collect::<Vec<_>>());
            if port.is_plain() {
                plain.extend(types.into_iter().flatten());
            } else {
                types.iter().flatten().try_for_each(|ty| port.check_alone(ty))?;
                given.contents.push(types);
            }
            inputs.extend(tensors.into_iter().flatten());
        }
        inputs.extend(Value::tensors(tables)?);
        given.sizes = self.plain.bind(&plain)?;
        given.sizes.extend(self.options.dims.clone());
        Ok((given, inputs))
    }

    fn find(&self, call: &Given, inputs: &[Placed]) -> Option<Arc<Executable>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let position = loaded.iter().position(|(given, _)| {
            (&given.sizes, &given.contents) == (&call.sizes, &call.contents)
                && given.values.iter().all(|(&position, value)| {
                    inputs[position].to_host().is_ok_and(|own| own == value)
                })
        })?;
        loaded.make_contiguous()[..=position].rotate_right(1);
        Some(Arc::clone(&loaded[0].1))
    }

    /// The graph for a call, and the tensors that it takes. Strings are ids in both.
    pub fn graph(&self, values: &[Value]) -> Result<(Graph, Vec<Tensor>)> {
        let (_, values) = StringFunctions::new(&self.signature)?.encode(&self.signature, values)?;
        let (mut given, inputs) = self.take_apart(&values)?;
        let tensors = inputs.iter().map(|input| on_host(input).cloned()).collect::<Result<_>>()?;
        Ok((self.settle(&mut given, &inputs)?.with_string_ids(), tensors))
    }

    /// Imports the model, and adds to `given` the values of the inputs that decide its shapes.
    fn settle(&self, given: &mut Given, inputs: &[Placed]) -> Result<Graph> {
        loop {
            match self.model.specialised(given) {
                Err(Error::Import(ImportError::Undecided { inputs: deciding, .. }))
                    if deciding.iter().any(|position| !given.values.contains_key(position)) =>
                {
                    for position in deciding {
                        // A copy, since the caller's memory may change after the call.
                        let own = on_host(&inputs[position])?;
                        let copy = Tensor::from_bytes(
                            own.element_type(),
                            own.shape(),
                            own.as_bytes().to_vec(),
                        )?;
                        given.values.insert(position, copy);
                    }
                }
                graph => break graph,
            }
        }
    }

    fn compile(
        &self,
        mut given: Given,
        inputs: &[Placed],
        device: &Arc<Device>,
        stop: &StopCondition,
        report: &dyn Fn(&Given),
    ) -> Result<Arc<Executable>> {
        let graph = self.settle(&mut given, inputs)?;
        report(&given);
        let limit = self.options.compile_time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
        let left = stop
            .deadline
            .map_or(limit, |deadline| deadline.saturating_duration_since(Instant::now()));
        let options = self.options.clone().compile_time_limit(limit.min(left));
        let program = compile::program(&Computation::Graph(graph), &self.target, &options)?;
        let executable = Arc::new(Executable::load(program, device).map_err(Error::from_runtime)?);
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.push_front((given, Arc::clone(&executable)));
        loaded.truncate(MAX_LOADED);
        Ok(executable)
    }
}

/// The tensors that `value` gives to `port`, or nothing for an optional that is left out.
fn tensors_of(port: &Port, value: &Value) -> Result<Option<Vec<Placed>>> {
    match value.as_sequence() {
        _ if value.is_none() && port.is_optional() => Ok(None),
        Some(tensors) if port.is_sequence() => {
            Ok(Some(tensors.iter().cloned().map(Placed::Host).collect()))
        }
        None if !port.is_sequence() && !value.is_none() => Ok(Some(vec![value.tensor()?.clone()])),
        _ => Err(port.wrong_kind().into()),
    }
}
