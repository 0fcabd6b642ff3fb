//! Reads MLIR modules of linalg on tensors. They are lower than the IR, so they never become a graph.
//!
//! It is apart from the other importers because it needs MLIR, which a runtime-only build lacks.

mod context;
pub mod operations;
mod signature;
mod types;

use std::cell::RefCell;

use knok_run_ir::archive::Blob;
use knok_run_ir::{Bindings, GraphError, Signature, Source, decode_text};
use knok_run_runtime::bundle::LinalgSource;
use knok_run_toolchain::{DEFAULT_TIME_LIMIT, IreeCompiler};
use melior::Context;
use melior::ir::Module;

pub use context::{Diagnostic, in_context, line_and_column};
pub use signature::{functions, slots};
pub use types::Slot;

/// A hash of this crate's source, for the key of the cache.
pub const FINGERPRINT: &str = env!("KNOK_FINGERPRINT");

/// MLIR's parser and passes recurse, and a stack that overflows ends the process.
const MAX_NESTING: usize = 256;
const STACK_BYTES: usize = 256 << 20;

const OWN_DIALECTS: [&str; 5] = ["linalg.", "tensor.", "arith.", "math.", "scf."];
const STABLEHLO_DIALECTS: [&str; 4] = ["stablehlo.", "chlo.", "vhlo.", "mhlo."];

/// A verified module, and the function that is run.
#[derive(Clone)]
pub struct Linalg {
    source: LinalgSource,
    signature: Signature,
}

pub type Result<T> = std::result::Result<T, GraphError>;

pub fn refusal(message: impl Into<String>) -> GraphError {
    GraphError::new(&Source::default(), message)
}

impl Linalg {
    /// Whether the text has operations of linalg or its companions, and none of StableHLO.
    pub fn recognises(text: &[u8]) -> bool {
        let text = decode_text(text).unwrap_or_default();
        let code = text.lines().filter_map(|line| line.split("//").next());
        let words = code.flat_map(str::split_whitespace).map(|word| word.trim_start_matches('"'));
        let has = |dialects: &[&str]| {
            words.clone().any(|word| dialects.iter().any(|dialect| word.starts_with(dialect)))
        };
        has(&OWN_DIALECTS) && !has(&STABLEHLO_DIALECTS)
    }

    /// The function is `function`, or else `main`, or else the only public one.
    pub fn read(text: &[u8], function: Option<&str>) -> Result<Self> {
        let text = decode_text(text).map_err(|error| refusal(error.to_string()))?;
        let text = text.as_bytes();
        check_text(text)?;
        Self::parsed(text, function).or_else(|error| {
            // IREE's MLIR is newer than ours. Each has short forms that the other lacks.
            let generic =
                IreeCompiler::find().and_then(|iree| iree.print(text, DEFAULT_TIME_LIMIT));
            generic.ok().and_then(|text| Self::parsed(&text, function).ok()).ok_or(error)
        })
    }

    /// The module that a bundle has kept.
    pub fn restore(source: &LinalgSource) -> Result<Self> {
        Ok(Self::read(source.text.bytes(), Some(&source.function))?.pinned(&source.sizes))
    }

    fn parsed(text: &[u8], function: Option<&str>) -> Result<Self> {
        with_module(text, |_, module, _| {
            let (function, signature) = signature::find(module, function)?;
            let (text, sizes) = (Blob::new(text.to_vec()), Bindings::new());
            Ok(Self { source: LinalgSource { text, function, sizes }, signature })
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Gives some sizes of the inputs constant values.
    pub fn pinned(&self, sizes: &Bindings) -> Self {
        let mut pinned = self.clone();
        pinned.source.sizes.extend(sizes.clone());
        pinned.signature.inputs.iter_mut().for_each(|port| port.ty = port.ty.substitute(sizes));
        pinned
    }

    pub fn stored(&self) -> &LinalgSource {
        &self.source
    }

    /// Differs between any two that compute differently.
    pub fn identity(&self) -> String {
        let LinalgSource { text, function, sizes } = &self.source;
        format!("linalg {} {function:?} {sizes:?}", text.digest())
    }
}

fn check_text(text: &[u8]) -> Result<()> {
    let step = |depth: usize, byte: &u8| match byte {
        b'(' | b'[' | b'{' | b'<' => Some(depth + 1).filter(|&depth| depth <= MAX_NESTING),
        b')' | b']' | b'}' | b'>' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    };
    match text.iter().try_fold(0, step) {
        Some(_) => Ok(()),
        None => Err(refusal(format!("the module nests past the limit of {MAX_NESTING}"))),
    }
}

pub fn with_module<T: Send>(
    text: &[u8],
    work: impl for<'c> FnOnce(&'c Context, &mut Module<'c>, &RefCell<Vec<Diagnostic>>) -> Result<T>
    + Send,
) -> Result<T> {
    let text = &decode_text(text).map_err(|error| refusal(error.to_string()))?;
    let parse = || {
        in_context(|context, diagnostics| {
            let mut module = Module::parse(context, text).ok_or_else(|| explained(diagnostics))?;
            work(context, &mut module, diagnostics)
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse);
        let thread = thread.map_err(|error| refusal(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn explained(diagnostics: &RefCell<Vec<Diagnostic>>) -> GraphError {
    let first = diagnostics.take().into_iter().next();
    refusal(
        first.map_or_else(
            || "the module is not valid".to_owned(),
            |own| at(own.place, &own.message),
        ),
    )
}

/// `message` may quote the file, which must not steer a terminal.
pub fn at(place: Option<[usize; 2]>, message: &str) -> String {
    let place = place.map(|[line, column]| format!("line {line}, column {column}: "));
    place.unwrap_or_default() + &message.replace(char::is_control, " ")
}
