//! A model of any format that becomes a graph.

use std::collections::BTreeSet;
use std::panic::Location;

use knok_run_ir::{
    Bindings, Callable, Graph, GraphError, Port, Source, StringPorts, Trace, Var, rewrite,
};

use crate::ImportError;
use crate::onnx::{Given, OnnxModel};
use crate::stablehlo::StableHloModel;

/// A model, and the graph that it gave when it was read.
pub struct Imported {
    pub format: Format,
    /// For any sizes, unless only a call decides it. Most models are never imported again.
    general: Result<Graph, (GraphError, Vec<usize>)>,
}

pub enum Format {
    /// Imported again for each set of sizes, since ONNX's rules can depend on them.
    Onnx(Box<OnnxModel>),
    StableHlo(Box<StableHloModel>),
    Graph(Box<Graph>),
}

impl Format {
    fn inputs(&self) -> &[Port] {
        match self {
            Self::Onnx(model) => model.inputs(),
            Self::StableHlo(model) => model.inputs(),
            Self::Graph(graph) => graph.signature().given_inputs(),
        }
    }

    fn import(&self, given: &Given) -> Result<Graph, ImportError> {
        match self {
            Self::Onnx(model) => model.import(given),
            Self::StableHlo(model) => model.import(&given.sizes, given.measures),
            Self::Graph(graph) => Ok(rewrite::pin(graph, &given.sizes)?),
        }
    }
}

impl Imported {
    /// Fails for what would fail with any sizes.
    pub fn new(format: Format) -> Result<Self, ImportError> {
        let general = match format.import(&Given::default()) {
            Err(ImportError::Undecided { cause, inputs }) => Err((cause, inputs)),
            graph => Ok(graph?),
        };
        Ok(Self { format, general })
    }

    pub fn of_graph(graph: Graph) -> Self {
        Self { general: Ok(graph.clone()), format: Format::Graph(Box::new(graph)) }
    }

    pub fn inputs(&self) -> &[Port] {
        self.format.inputs()
    }

    /// Its vocabulary and its functions of strings.
    pub fn strings(&self) -> StringPorts {
        match &self.format {
            Format::Onnx(model) => model.strings().clone(),
            Format::StableHlo(_) => StringPorts::default(),
            Format::Graph(graph) => graph.signature().string_ports(),
        }
    }

    /// The files of external data that have been read.
    pub fn external_files(&self) -> Vec<std::path::PathBuf> {
        if let Format::Onnx(model) = &self.format { model.external_files() } else { Vec::new() }
    }

    pub fn specialised(&self, given: &Given) -> Result<Graph, ImportError> {
        match *given == Given::default() {
            true => self
                .general
                .clone()
                .map_err(|(cause, inputs)| ImportError::Undecided { cause, inputs }),
            false => self.format.import(given),
        }
    }

    /// `may_measure` lets the graph read the sizes that small inputs decide, if it has to.
    pub fn pinned(&self, sizes: &Bindings, may_measure: bool) -> Result<Graph, ImportError> {
        let given = Given { sizes: sizes.clone(), ..Given::default() };
        match self.specialised(&given) {
            Err(undecided @ ImportError::Undecided { .. }) if may_measure => {
                self.specialised(&Given { measures: true, ..given }).map_err(|error| match error {
                    ImportError::Undecided { .. } => error,
                    _ => undecided,
                })
            }
            graph => graph,
        }
    }
}

/// Fails for a size that no input has.
pub fn check_pinned(inputs: &[Port], sizes: &Bindings) -> Result<(), String> {
    let known = BTreeSet::from_iter(Port::symbols(inputs));
    match sizes.keys().find(|name| !known.contains(name.as_str())) {
        Some(name) => Err(format!("the model has no symbolic size {name:?}, only {known:?}")),
        None => Ok(()),
    }
}

/// It is imported for the constant sizes of the arguments, so that its format's rules hold in full.
impl Callable for Imported {
    fn inline<'g>(
        &self,
        trace: &'g Trace,
        arguments: &[Var<'g>],
    ) -> Result<Vec<Var<'g>>, GraphError> {
        let mut sizes = Bindings::new();
        for (port, given) in self.inputs().iter().zip(arguments.iter().map(|own| own.ty())) {
            for (axis, name) in port.ty.symbolic_axes().filter(|_| given.rank() == port.ty.rank()) {
                if let Some(size) = given.shape[axis].as_constant() {
                    sizes.entry(name.to_owned()).or_insert(size);
                }
            }
        }
        match self.pinned(&sizes, true) {
            Ok(graph) => graph.inline(trace, arguments),
            Err(ImportError::Node(error)) => Err(error.at(Location::caller())),
            Err(error) => {
                Err(GraphError::new(&Source::default(), error.to_string()).at(Location::caller()))
            }
        }
    }
}
