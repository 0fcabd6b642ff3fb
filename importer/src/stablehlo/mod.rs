//! StableHLO modules, as text and as portable bytecode.
//!
//! The readers are this crate's own. IREE's cannot read the shardings that JAX adds to any module
//! with a random key, and would lose the lines that messages name.

mod bytecode;
mod dense;
mod file;
mod item;
mod node;
mod ops;
mod ports;
mod regions;
mod sizes;
mod syntax;
mod table;
mod text;
mod translate;
mod weights;

use std::collections::HashMap;
use std::sync::Arc;

use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Bindings, Graph, Port, Signature, Tensor};

use crate::ImportError;
pub use file::find_bytecode;
use syntax::{Block, Function, Module};
pub use table::supported_operations;
use translate::Translation;
pub use weights::match_weights;

type Result<T, E = ImportError> = std::result::Result<T, E>;

/// A parsed module whose operations are all supported, and the function that is run.
#[derive(Clone)]
pub struct StableHloModel {
    program: Arc<Program>,
    /// Each tensor among the function's arguments, and any weight that it is bound to.
    arguments: Vec<(Port, Option<Tensor>)>,
    inputs: Vec<Port>,
}

struct Program {
    /// What messages call the file.
    file: String,
    module: Module,
    /// By name, the functions that have a body.
    functions: HashMap<String, usize>,
    entry: usize,
    /// Whether it has a `stablehlo.rng`, whose numbers must differ between the rounds of a loop.
    draws_numbers: bool,
}

impl StableHloModel {
    /// Gives nothing for bytecode that is not portable, which only its producer's release can read.
    pub fn read(name: &str, file: &Mapped, function: Option<&str>) -> Result<Option<Self>> {
        let Some(module) = file::read(name, file)? else { return Ok(None) };
        let program = Arc::new(Program::new(name, module, function)?);
        table::check_operations(&program)?;
        let ports = ports::inputs(&program)?;
        Ok(Some(Self::new(program, ports.into_iter().map(|port| (port, None)).collect())))
    }

    fn new(program: Arc<Program>, arguments: Vec<(Port, Option<Tensor>)>) -> Self {
        let open = arguments.iter().filter(|(_, weight)| weight.is_none());
        Self { inputs: open.map(|(port, _)| port.clone()).collect(), program, arguments }
    }

    /// The arguments that no weight is bound to.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The model with the inputs that `weights` name made constants.
    pub fn with_weights(&self, weights: Vec<(String, Tensor)>) -> Result<Self> {
        let names: Vec<&str> = weights.iter().map(|(name, _)| name.as_str()).collect();
        let mut arguments = self.arguments.clone();
        let mut open: Vec<_> =
            arguments.iter_mut().filter(|(_, weight)| weight.is_none()).collect();
        let (mut bound, mut types) = (Signature::default(), Vec::new());
        for (place, (_, tensor)) in match_weights(&self.inputs, &names)?.into_iter().zip(weights) {
            let Some(place) = place else { continue };
            bound.inputs.push(self.inputs[place].clone());
            types.push(tensor.ty());
            open[place].1 = Some(tensor);
        }
        let sizes = bound.bind(&types);
        let sizes = sizes
            .map_err(|error| ImportError::Invalid(format!("a weight does not fit: {error}")))?;
        arguments.iter_mut().for_each(|(port, _)| port.ty = port.ty.substitute(&sizes));
        Ok(Self::new(Arc::clone(&self.program), arguments))
    }

    /// `measures` leaves to the running graph the sizes that it cannot follow symbolically.
    pub fn import(&self, sizes: &Bindings, measures: bool) -> Result<Graph> {
        let mut translation = Translation::new(&self.program, measures);
        translation.entry(&self.arguments, sizes)?;
        Ok(translation.b.finish()?)
    }
}

impl Program {
    fn new(file: &str, module: Module, wanted: Option<&str>) -> Result<Self> {
        let defined = || module.functions.iter().enumerate().filter(|(_, own)| own.body.is_some());
        let functions: HashMap<_, _> =
            defined().map(|(place, own)| (own.name.clone(), place)).collect();
        let public: Vec<_> = defined().filter(|(_, own)| own.is_public).collect();
        let wanted = wanted.map(|name| name.trim_start_matches('@'));
        let entry = match (functions.get(wanted.unwrap_or("main")), &public[..]) {
            (Some(&entry), _) => entry,
            (None, &[(entry, _)]) if wanted.is_none() => entry,
            _ => {
                let listed = defined().filter(|(_, own)| own.is_public || public.is_empty());
                let names: Vec<&str> = listed.map(|(_, own)| own.name.as_str()).take(20).collect();
                return Err(ImportError::Invalid(match wanted {
                    _ if names.is_empty() => format!("{file:?} has no function"),
                    Some(name) => format!("{file:?} has no function {name:?}, only {names:?}"),
                    None => format!(
                        "{file:?} has no function \"main\": choose one of {names:?} with --function"
                    ),
                }));
            }
        };
        let draws_numbers =
            module.functions.iter().flat_map(|own| &own.body).any(|body| body.has("stablehlo.rng"));
        Ok(Self { file: file.to_owned(), module, functions, entry, draws_numbers })
    }

    fn function(&self, name: &str) -> Option<(&Function, &Block)> {
        let function = &self.module.functions[*self.functions.get(name)?];
        Some((function, function.body.as_ref()?))
    }

    fn entry(&self) -> (&Function, &Block) {
        static EMPTY: Block =
            Block { arguments: Vec::new(), argument_names: Vec::new(), operations: Vec::new() };
        let function = &self.module.functions[self.entry];
        (function, function.body.as_ref().unwrap_or(&EMPTY))
    }
}
