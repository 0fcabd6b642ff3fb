//! A model that is ready to be called.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use knok_run_ir::{Port, Signature, Tensor};
use knok_run_runtime::bundle::Bundle;
use knok_run_runtime::{
    Backend, Device, DeviceInfo, Executable, Placed, Profile, Program, RuntimeError, StopCondition,
};

use crate::fallback::on_first_device;
use crate::model::open_bundle;
#[cfg(feature = "compile")]
use crate::overrides::Overrides;
#[cfg(feature = "compile")]
use crate::specialise::Specialiser;
use crate::strings::StringFunctions;
use crate::{Engine, Error, Fallback, Options, Outputs, Result, RunOptions, Value};

/// A compiled model on its device. Any number of threads may call it at once.
pub struct Session {
    code: Code,
    device: Arc<Device>,
    engine: Engine,
    threads: usize,
    fallbacks: Vec<Fallback>,
    calls: AtomicU64,
    strings: StringFunctions,
    on_compile: Option<OnCompile>,
    #[cfg(feature = "compile")]
    pub(crate) overrides: Option<Overrides>,
}

/// It is told why a call is about to compile.
pub(crate) type OnCompile = Arc<dyn Fn(&str) + Send + Sync>;

enum Code {
    Loaded(Box<Executable>),
    #[cfg(feature = "compile")]
    PerCall(Box<Specialiser>),
}

impl Session {
    /// Loads the first backend of a `.knok` bundle that has a real device here, or else its very first.
    /// This needs no compiler.
    ///
    /// The weights are mapped. They are read only to check them, when the file is first loaded.
    ///
    /// A bundle holds native code, so trust it as you would a program.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Options::new())
    }

    /// [`Self::load`] with a choice of engine, backend, device, threads and cache. Other options were fixed at
    /// compile time.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::from_bundle(&open_bundle(path.as_ref())?, options, &|_| options.clone())
    }

    /// [`Self::load_with`] for a bundle in memory. Weights are used in place if it is aligned to 64 bytes.
    pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + 'static, options: &Options) -> Result<Self> {
        let bundle =
            Bundle::in_memory(bytes::Bytes::from_owner(bytes)).map_err(Error::from_runtime)?;
        Self::from_bundle(&bundle, options, &|_| options.clone())
    }

    /// Loads a `.knok` bundle, or [opens](crate::Model::open) any other file and compiles it.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        #[cfg(feature = "compile")]
        if !crate::model::is_bundle(path.as_ref()) {
            return crate::Model::open(path)?.compile_with(options);
        }
        Self::load_with(path, options)
    }

    /// `on` gives the options for the device of one backend.
    pub(crate) fn from_bundle(
        bundle: &Bundle,
        options: &Options,
        on: &dyn Fn(Backend) -> Options,
    ) -> Result<Self> {
        let (cache, open) = (options.cache_folder(), |backend| on(backend).open_device(backend));
        let program =
            |backend| bundle.program(backend, cache.as_deref()).map_err(Error::from_runtime);
        let load = |device: Arc<Device>| {
            Self::from_program(program(Some(device.backend()))?, &on(device.backend()), device)
        };
        let own = bundle.backends();
        if options.best_backend {
            let backends =
                Backend::BY_SPEED.iter().copied().filter(|backend| own.contains(backend));
            return on_first_device(backends.map(open), load);
        }
        if options.backend.is_none()
            && own.len() > 1
            && let Ok(session) = on_first_device(own.into_iter().map(open), load)
        {
            return Ok(session);
        }
        let program = program(options.backend)?;
        let device = open(program.backend)?;
        Self::from_program(program, &on(device.backend()), device)
    }

    /// The names and types of the inputs.
    pub fn inputs(&self) -> &[Port] {
        self.signature().given_inputs()
    }

    /// The names and types of the outputs, if they are known before a call and are plain tensors.
    pub fn outputs(&self) -> Option<&[Port]> {
        let Signature { outputs, groups, .. } = self.general_signature();
        (!outputs.is_empty() && groups.is_empty()).then_some(outputs)
    }

    /// [`Self::inputs`] with a constant in place of each symbol that the model allows only one size.
    pub fn settled_inputs(&self) -> Vec<Port> {
        let (sizes, mut ports) = (self.general_signature().settled_sizes(), self.inputs().to_vec());
        ports.iter_mut().for_each(|port| port.ty = port.ty.substitute(&sizes));
        ports
    }

    /// The inputs that have an initializer. A call may give them by name, or in this order after
    /// [`Self::inputs`]. The first call with each set of them compiles. A bundle has none.
    pub fn overridable_inputs(&self) -> &[Port] {
        #[cfg(feature = "compile")]
        if let Some(overrides) = &self.overrides {
            return overrides.ports();
        }
        &[]
    }

    /// What the model runs on.
    pub fn backend(&self) -> Backend {
        self.device.backend()
    }

    /// The device that the model runs on.
    pub fn device(&self) -> &DeviceInfo {
        self.device.info()
    }

    /// The number of CPU threads of a call, the calling one included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// What was tried for this session and failed, with the compiler's log.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// The session with `report`, which is given the reason whenever a call needs code of its own. The call
    /// then compiles that code, or finds it in the cache.
    pub fn on_compile(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_compile = Some(Arc::new(report));
        self
    }

    /// Checks the named inputs against the signature, and runs the model. Optional inputs may be
    /// left out.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::new())
    }

    /// [`Self::run`] with a deadline or a cancel token.
    pub fn run_with(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let inputs = Vec::from_iter(inputs.into_iter().map(|(name, value)| (name, value.into())));
        let stop = options.stop_condition();
        let overriding = self.overriding(inputs.iter().map(|(name, _)| name.as_ref()), &stop)?;
        let session = overriding.as_deref().unwrap_or(self);
        session.run_values(&session.arrange(inputs)?, &stop)
    }

    /// [`Self::run`] with inputs in the order of [`Self::inputs`].
    pub fn run_in_order(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Result<Outputs> {
        self.run_in_order_with(inputs, &RunOptions::new())
    }

    /// [`Self::run_in_order`] with a deadline or a cancel token.
    pub fn run_in_order_with(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Value>>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let (values, stop) =
            (Vec::from_iter(inputs.into_iter().map(Into::into)), options.stop_condition());
        let extra =
            self.overridable_inputs().iter().take(values.len().saturating_sub(self.inputs().len()));
        let overriding = self.overriding(extra.map(|port| port.name.as_str()), &stop)?;
        overriding.as_deref().unwrap_or(self).run_values(&values, &stop)
    }

    fn run_values(&self, values: &[Value], stop: &StopCondition) -> Result<Outputs> {
        let (strings, values) = self.strings.encode(self.signature(), values)?;
        self.call(&values, stop, |executable, inputs, call| {
            stop.check()?;
            Ok(Outputs::new(executable.signature(), executable.run(inputs, call, stop)?, &strings))
        })?
    }

    /// The session for a call with the inputs `names`, if it is not this one.
    #[cfg_attr(not(feature = "compile"), expect(unused_variables))]
    fn overriding<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        stop: &StopCondition,
    ) -> Result<Option<Arc<Self>>> {
        #[cfg(feature = "compile")]
        if let Some(overrides) = &self.overrides {
            return overrides.session(names, stop, &self.on_compile);
        }
        Ok(None)
    }

    /// [`Self::run`] that gives the time of each kernel, in place of the outputs.
    pub fn profile(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Profile> {
        let values = self.arrange(inputs)?;
        let (_, values) = self.strings.encode(self.signature(), &values)?;
        self.call(&values, &StopCondition::default(), Executable::profile)
    }

    /// Puts a tensor on the session's device, so that any number of calls take it without a copy.
    pub fn to_device(&self, tensor: &Tensor) -> Result<Value> {
        Placed::upload(&self.device, tensor).map(Value::placed).map_err(Error::from_runtime)
    }

    pub(crate) fn from_program(
        program: Program,
        options: &Options,
        device: Arc<Device>,
    ) -> Result<Self> {
        let executable = Executable::load(program, &device).map_err(Error::from_runtime)?;
        Self::new(Code::Loaded(Box::new(executable)), options, device)
    }

    #[cfg(feature = "compile")]
    pub(crate) fn from_specialiser(
        specialiser: Specialiser,
        options: &Options,
        device: Arc<Device>,
    ) -> Result<Self> {
        Self::new(Code::PerCall(Box::new(specialiser)), options, device)
    }

    fn new(code: Code, options: &Options, device: Arc<Device>) -> Result<Self> {
        let (engine, threads) = (options.engine.clone(), options.engine.threads(options.threads)?);
        Ok(Self {
            strings: StringFunctions::new(code.signature())?,
            on_compile: None,
            code,
            device,
            engine,
            threads,
            fallbacks: Vec::new(),
            calls: 0.into(),
            #[cfg(feature = "compile")]
            overrides: None,
        })
    }

    /// Notes what failed before this session was made.
    pub(crate) fn after(mut self, fallbacks: impl IntoIterator<Item = Fallback>) -> Self {
        self.fallbacks.splice(..0, fallbacks);
        self
    }

    fn arrange(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Vec<Value>> {
        let named = inputs.into_iter().map(|(name, value)| (name, value.into()));
        Ok(self.signature().arrange(named, Value::none)?)
    }

    /// Gives `work` the code that serves `values`, their tensors, and the number of the call.
    fn call<T>(
        &self,
        values: &[Value],
        stop: &StopCondition,
        work: impl Fn(&Executable, &[Placed], u64) -> Result<T, RuntimeError>,
    ) -> Result<T> {
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        let work = |executable: &Executable, inputs: &[Placed]| work(executable, inputs, number);
        stop.check().map_err(|cause| Error::from_runtime(cause.into()))?;
        self.engine.scope(|| match &self.code {
            Code::Loaded(executable) => {
                work(executable, &Value::tensors(values)?).map_err(Error::from_runtime)
            }
            #[cfg(feature = "compile")]
            Code::PerCall(specialiser) => {
                specialiser.call(values, &self.device, stop, &self.on_compile, work)
            }
        })
    }

    fn signature(&self) -> &Signature {
        self.code.signature()
    }

    /// With the outputs and the conditions of the code for all sizes, if there is such code.
    pub(crate) fn general_signature(&self) -> &Signature {
        #[cfg(feature = "compile")]
        if let Code::PerCall(specialiser) = &self.code {
            return specialiser.general_signature().unwrap_or(&specialiser.signature);
        }
        self.signature()
    }

    #[cfg(feature = "text")]
    pub(crate) fn donated(&self, tensor: &Tensor) -> Result<Value> {
        Placed::donated(&self.device, tensor).map(Value::placed).map_err(Error::from_runtime)
    }
}

impl Code {
    fn signature(&self) -> &Signature {
        match self {
            Self::Loaded(executable) => executable.signature(),
            #[cfg(feature = "compile")]
            Self::PerCall(specialiser) => &specialiser.signature,
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields
            .field("backend", &self.backend())
            .field("inputs", &self.inputs())
            .finish_non_exhaustive()
    }
}
