//! Serves the calls that give a value for an input that has an initializer. The session's own code
//! has folded that initializer, so each set of such inputs gets a compile of its own.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use knok_run_compiler::DEFAULT_TIME_LIMIT;
use knok_run_ir::Port;
use knok_run_runtime::StopCondition;

use crate::session::OnCompile;
use crate::{Error, Model, Options, Result, Session};

/// The oldest beyond these are unloaded. They stay in the cache on disk.
const MAX_LOADED: usize = 8;

type Names = BTreeSet<String>;

pub(crate) struct Overrides {
    model: Model,
    options: Options,
    loaded: Mutex<VecDeque<(Names, Arc<Session>)>>,
}

impl Overrides {
    pub fn new(model: &Model, options: Options) -> Option<Self> {
        let is_needed = !model.overridable_inputs().is_empty();
        is_needed.then(|| Self { model: model.clone(), options, loaded: Mutex::default() })
    }

    pub fn ports(&self) -> &[Port] {
        self.model.overridable_inputs()
    }

    /// The session that takes the overridable inputs among `given`, if there are any.
    pub fn session<'a>(
        &self,
        given: impl Iterator<Item = &'a str>,
        stop: &StopCondition,
        on_compile: &Option<OnCompile>,
    ) -> Result<Option<Arc<Session>>> {
        let is_overridable = |name: &&str| self.ports().iter().any(|port| port.name == *name);
        let names = Names::from_iter(given.filter(is_overridable).map(str::to_owned));
        if names.is_empty() {
            return Ok(None);
        }
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, session)) = loaded().iter().find(|entry| entry.0 == names) {
            return Ok(Some(Arc::clone(session)));
        }
        if let Some(report) = on_compile {
            report(&format!("it overrides the initializers {names:?}, which were folded"));
        }
        let limit = self.options.compile_time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
        let left = stop.deadline.map_or(limit, |end| end.saturating_duration_since(Instant::now()));
        let options = self.options.clone().compile_time_limit(limit.min(left));
        let session =
            options.engine.scope(|| self.model.with_inputs(&names))?.compile_with(&options);
        stop.check().map_err(|cause| Error::from_runtime(cause.into()))?;
        let session = on_compile
            .iter()
            .cloned()
            .fold(session?, |own, report| own.on_compile(move |why| report(why)));
        let (session, mut loaded) = (Arc::new(session), loaded());
        loaded.push_front((names, Arc::clone(&session)));
        loaded.truncate(MAX_LOADED);
        Ok(Some(session))
    }
}
