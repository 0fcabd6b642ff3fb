//! The inputs of a call: from files or sentences on the command line, or made from a seed.

mod names;
pub mod seeded;
#[cfg(feature = "text")]
mod sentences;
#[cfg(feature = "text")]
mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use knok_run::{ElementType, Port, Tensor, Value};

use crate::arguments::Inputs;
use crate::beside::Beside;
use crate::console::Console;
use crate::files::{self, json, named, npy, pb};
use crate::picture::{self, Content};
use names::describe;

pub const EXTENSIONS: [&str; 9] =
    ["npy", "npz", "safetensors", "json", "pb", "png", "jpg", "jpeg", "webp"];

/// A file from the command line, and the input that it was given for.
pub struct Argument<'a> {
    pub port: Option<&'a Port>,
    pub path: PathBuf,
}

/// The inputs by name. What is missing or does not fit is left for the session to report.
#[derive(Default)]
pub struct Gathered {
    pub values: Vec<(String, Value)>,
    pub notes: Vec<String>,
    /// Of each picture, for the mask.
    contents: Vec<Content>,
}

impl Gathered {
    fn has(&self, port: &Port) -> bool {
        self.values.iter().any(|(name, _)| *name == port.name)
    }

    fn add(&mut self, port: &Port, mut value: Value) -> Result<()> {
        if let Ok(tensor) = value.to_tensor() {
            let (from, tensor) = (tensor.element_type(), converted(tensor, port)?);
            if tensor.element_type() != from {
                self.note(port, &format!("converted from {from} to {}", port.ty.element));
            }
            value = aligned(&tensor)?.into();
        }
        self.values.push((port.name.clone(), value));
        Ok(())
    }

    fn note(&mut self, port: &Port, note: &str) {
        self.notes.push(format!("input {:?}: {note}", port.name));
    }
}

/// What a file holds for one input.
enum Member<'a> {
    Tensor(Result<Tensor>),
    Lists(&'a serde_json::Value),
}

pub struct Gatherer<'a> {
    inputs: &'a Inputs,
    pinned: &'a [(String, usize)],
    ports: &'a [Port],
    beside: &'a Beside,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        inputs: &'a Inputs,
        pinned: &'a [(String, usize)],
        ports: &'a [Port],
        beside: &'a Beside,
    ) -> Self {
        Self { inputs, pinned, ports, beside }
    }

    pub fn arguments(&self) -> Result<Vec<Argument<'a>>> {
        self.inputs.files.iter().map(|argument| names::split(argument, self.ports)).collect()
    }

    /// The inputs of the one call that the command line describes.
    pub fn gather(&self, console: &Console) -> Result<Vec<(String, Value)>> {
        let gathered = self.gather_from(&self.arguments()?)?;
        gathered.notes.iter().for_each(|note| console.note(note));
        Ok(gathered.values)
    }

    pub fn gather_from(&self, arguments: &[Argument<'a>]) -> Result<Gathered> {
        let mut gathered = Gathered::default();
        if self.inputs.is_empty() {
            let (seed, (sizes, notes)) =
                (self.inputs.seed, seeded::usual_sizes(self.ports, self.pinned));
            let said = format!(
                "no --input was given, so the inputs are seeded random values (seed {seed})"
            );
            gathered
                .notes
                .extend((!self.ports.is_empty()).then_some(said).into_iter().chain(notes));
            gathered.values = seeded::make(self.ports, &sizes, seed)?;
        }
        let (named, unnamed): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|own| own.port.is_some());
        named.iter().try_for_each(|argument| self.read(argument, &mut gathered))?;
        if !self.inputs.texts.is_empty() {
            #[cfg(feature = "text")]
            sentences::add(self.inputs, self.ports, self.beside, &mut gathered)?;
            ensure!(
                cfg!(feature = "text"),
                "this build lacks the feature `text`, which --text needs"
            );
        }
        unnamed.iter().try_for_each(|argument| self.read(argument, &mut gathered))?;
        let mask = self.ports.iter().find(|port| port.name == "pixel_mask" && !gathered.has(port));
        if let (Some(port), [content]) = (mask, &gathered.contents[..]) {
            let mask = picture::mask(content, port).context("input \"pixel_mask\"")?;
            gathered.add(port, mask.into())?;
            gathered.note(port, "ones on the picture, and zeros on any padding");
        }
        Ok(gathered)
    }

    fn next_port(&self, argument: &Argument<'a>, gathered: &Gathered) -> Result<&'a Port> {
        let port = argument.port.or_else(|| self.ports.iter().find(|port| !gathered.has(port)));
        port.with_context(|| {
            format!("no input is left for {:?}: {}", argument.path, describe(self.ports))
        })
    }

    fn read(&self, argument: &Argument<'a>, gathered: &mut Gathered) -> Result<()> {
        let path = &argument.path;
        let unreadable = || format!("cannot read {path:?}");
        ensure!(
            !path.metadata().with_context(unreadable)?.is_dir(),
            "{path:?} is a folder, which only a run takes, and only one"
        );
        let document;
        let members = match &*files::extension(path) {
            "npz" | "safetensors" => {
                let tensors = named::read(path).with_context(unreadable)?.into_iter();
                tensors.map(|(name, tensor)| (name, Member::Tensor(tensor))).collect()
            }
            "json" => {
                document = json::read(path).with_context(unreadable)?;
                match document.as_object() {
                    Some(own) => own
                        .iter()
                        .map(|(name, lists)| (name.clone(), Member::Lists(lists)))
                        .collect(),
                    None => vec![(String::new(), Member::Lists(&document))],
                }
            }
            _ => {
                let port = self.next_port(argument, gathered)?;
                let value = self.read_single(path, port, gathered);
                return value
                    .and_then(|value| gathered.add(port, value))
                    .with_context(|| origin(port, path));
            }
        };
        self.distribute(argument, members, gathered)
    }

    fn read_single(&self, path: &Path, port: &Port, gathered: &mut Gathered) -> Result<Value> {
        match &*files::extension(path) {
            "npy" => npy::decode(&std::fs::read(path)?).map(Value::from),
            "pb" => pb::read(path, pb::Message::of_input(port)),
            "png" | "jpg" | "jpeg" | "webp" => {
                let (tensor, content, applied) =
                    picture::read(path, port, &self.inputs.pictures, self.beside)?;
                gathered.contents.push(content);
                gathered.note(port, &applied);
                Ok(tensor.into())
            }
            _ => bail!("the file must end in .{}", EXTENSIONS.join(", .")),
        }
    }

    /// Gives each member of a file to the input of its name. One that stands alone, or that NumPy
    /// numbered, goes to the next input.
    fn distribute(
        &self,
        argument: &Argument<'a>,
        members: Vec<(String, Member)>,
        gathered: &mut Gathered,
    ) -> Result<()> {
        let (path, count, mut unused) = (&argument.path, members.len(), Vec::new());
        let candidates = argument.port.map_or(self.ports, std::slice::from_ref);
        let is_numbered = argument.port.is_none()
            && members.iter().enumerate().all(|(at, (name, _))| *name == format!("arr_{at}"));
        for (name, member) in members {
            let port = match names::find(&name, candidates) {
                // A file that was given for the input by name wins.
                Some(port) if count == 1 || argument.port.is_some() || !gathered.has(port) => port,
                None if count == 1 || is_numbered => self.next_port(argument, gathered)?,
                _ => {
                    unused.push(name);
                    continue;
                }
            };
            let value = match member {
                Member::Tensor(tensor) => tensor.map(Value::from),
                Member::Lists(lists) => json::decode(lists, port),
            };
            value
                .and_then(|value| gathered.add(port, value))
                .with_context(|| origin(port, path))?;
        }
        let is_used = unused.len() < count;
        unused.truncate(NAMES_SHOWN);
        ensure!(is_used, "{path:?} holds {unused:?}, but {}", describe(candidates));
        if !unused.is_empty() && argument.port.is_none() {
            gathered.notes.push(format!("{path:?} also holds {unused:?}, which no input takes"));
        }
        Ok(())
    }
}

const NAMES_SHOWN: usize = 10;

fn origin(port: &Port, path: &Path) -> String {
    format!("input {:?} from {path:?}", port.name)
}

/// The tensor in host memory that the CPU's code can read in place.
fn aligned(tensor: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_blob(tensor.element_type(), tensor.shape().to_vec(), tensor.blob().aligned()?)?)
}

/// NumPy saves `f64` and `i64` unless told otherwise, so those are converted where nothing is lost
/// but precision.
pub fn converted(tensor: Tensor, port: &Port) -> Result<Tensor> {
    let (from, to) = (tensor.element_type(), port.ty.element);
    use ElementType::{C64, C128, F32, F64};
    Ok(if matches!((from, to), (F64, F32) | (C128, C64)) {
        let values = tensor.to_floats();
        if let Some(value) =
            values.iter().find(|value| value.is_finite() && (**value as f32).is_infinite())
        {
            bail!("expected {to}, but got {from} with the value {value:e}, which does not fit");
        }
        Tensor::from_floats(to, tensor.shape(), values)?
    } else if from != to && from.is_integer() && to.is_integer() {
        let (values, (low, high)) = (tensor.to_integers(), to.integer_range());
        if let Some(value) = values.iter().find(|value| !(low..=high).contains(value)) {
            bail!("expected {to}, but got {from} with the value {value}, which does not fit");
        }
        Tensor::from_integers(to, tensor.shape(), values)?
    } else {
        tensor
    })
}
