//! The inputs of a call: from files or sentences on the command line, or made from a seed.

mod names;
pub mod seeded;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use knok_run::arrays::{self, JsonArray, PbMessage};
use knok_run::audio::{self, Sound};
use knok_run::documents::extension;
use knok_run::picture::{self, Prepared};
use knok_run::{Port, SideFiles, Tensor, Value};

use crate::arguments::Inputs;
use crate::console::Console;

pub const EXTENSIONS: [&str; 10] =
    ["npy", "npz", "safetensors", "json", "pb", "png", "jpg", "jpeg", "webp", "wav"];

/// The inputs that take the sample rate of a waveform.
const RATE_INPUTS: [&str; 3] = ["sr", "sample_rate", "sampling_rate"];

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
    pub sounds: Vec<Sound>,
    /// The length of the rows of --text.
    #[cfg(feature = "text")]
    pub tokens: Option<usize>,
    pictures: Vec<Prepared>,
}

impl Gathered {
    fn has(&self, port: &Port) -> bool {
        self.values.iter().any(|(name, _)| *name == port.name)
    }

    fn add(&mut self, port: &Port, mut value: Value) -> Result<()> {
        if let (Ok(tensor), false) = (value.to_tensor(), port.is_strings()) {
            let (from, tensor) = (tensor.element_type(), arrays::convert_for(tensor, port)?);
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
enum Member {
    Tensor(knok_run::Result<Tensor>),
    Lists(JsonArray),
}

pub struct Gatherer<'a> {
    inputs: &'a Inputs,
    pinned: &'a [(String, usize)],
    ports: &'a [Port],
    side_files: &'a SideFiles,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        inputs: &'a Inputs,
        pinned: &'a [(String, usize)],
        ports: &'a [Port],
        side_files: &'a SideFiles,
    ) -> Self {
        Self { inputs, pinned, ports, side_files }
    }

    pub fn arguments(&self) -> Result<Vec<Argument<'a>>> {
        self.inputs.files.iter().map(|argument| names::split(argument, self.ports)).collect()
    }

    /// The inputs of the one call that the command line describes.
    pub fn gather(&self, console: &Console) -> Result<Gathered> {
        let gathered = self.gather_from(&self.arguments()?)?;
        gathered.notes.iter().for_each(|note| console.note(note));
        Ok(gathered)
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
            self.add_texts(&mut gathered)?;
        }
        unnamed.iter().try_for_each(|argument| self.read(argument, &mut gathered))?;
        let mask = self.ports.iter().find(|port| port.name == "pixel_mask" && !gathered.has(port));
        if let (Some(port), [picture]) = (mask, &gathered.pictures[..]) {
            let mask = picture.mask(port).context("input \"pixel_mask\"")?;
            gathered.add(port, mask.into())?;
            gathered.note(port, "ones on the picture, and zeros on any padding");
        }
        self.add_sample_rate(&mut gathered)?;
        Ok(gathered)
    }

    /// A rate that was given must be that of the sounds.
    fn add_sample_rate(&self, gathered: &mut Gathered) -> Result<()> {
        let port = self.ports.iter().find(|port| RATE_INPUTS.contains(&&*port.name));
        let Some((port, own)) = port.zip(gathered.sounds.first().map(|sound| sound.sample_rate))
        else {
            return Ok(());
        };
        if !gathered.has(port) {
            gathered.add(port, JsonArray::parse_for(&own.to_string(), port)?)?;
            gathered.note(port, &format!("{own}, the rate of the sound"));
        }
        for (_, given) in gathered.values.iter().filter(|(name, _)| *name == port.name) {
            for rate in given.to_tensor()?.to_floats() {
                gathered.sounds.iter().try_for_each(|sound| sound.check_rate(rate as u32))?;
            }
        }
        Ok(())
    }

    #[cfg(feature = "text")]
    fn add_texts(&self, gathered: &mut Gathered) -> Result<()> {
        let tokenizer = tokenizer(self.inputs.tokenizer.as_deref(), self.side_files)?;
        let [texts, pairs] = [&self.inputs.texts, &self.inputs.pairs]
            .map(|all| Vec::from_iter(all.iter().map(String::as_str)));
        let open = Vec::from_iter(
            self.ports
                .iter()
                .filter(|port| port.name == "input_ids" || !gathered.has(port))
                .cloned(),
        );
        for (position, (name, tensor)) in
            tokenizer.encode(&texts, &pairs, &open)?.into_iter().enumerate()
        {
            let Some(port) = names::find(&name, self.ports).filter(|port| !gathered.has(port))
            else {
                continue;
            };
            if let (0, [rows, length]) = (position, tensor.shape()) {
                gathered.tokens = Some(*length);
                gathered.note(port, &format!("{rows}x{length} tokens, by {}", tokenizer.origin()));
            }
            gathered.add(port, tensor.into())?;
        }
        Ok(())
    }

    #[cfg(not(feature = "text"))]
    fn add_texts(&self, _: &mut Gathered) -> Result<()> {
        bail!("this build lacks the feature `text`, which --text needs")
    }

    fn next_port(&self, argument: &Argument<'a>, gathered: &Gathered) -> Result<&'a Port> {
        let port = argument
            .port
            .or_else(|| self.ports.iter().find(|port| !port.has_default() && !gathered.has(port)));
        port.with_context(|| {
            format!("no input is left for {:?}: {}", argument.path, Port::describe(self.ports))
        })
    }

    fn read(&self, argument: &Argument<'a>, gathered: &mut Gathered) -> Result<()> {
        let path = &argument.path;
        if let Some(text) = path.to_str().filter(|text| is_value(text) && !path.exists()) {
            let port = self.next_port(argument, gathered)?;
            let value = JsonArray::parse_for(text, port).with_context(|| origin(port, path))?;
            return gathered.add(port, value);
        }
        let unreadable = || format!("cannot read {path:?}");
        ensure!(
            !path.metadata().with_context(unreadable)?.is_dir(),
            "{path:?} is a folder, which only a run takes, and only one"
        );
        let members = match &*extension(path) {
            "npz" | "safetensors" => {
                let tensors = arrays::read_named(path).with_context(unreadable)?.into_iter();
                tensors.map(|(name, tensor)| (name, Member::Tensor(tensor))).collect()
            }
            "json" => {
                let members = JsonArray::read(path).with_context(unreadable)?.into_iter();
                members.map(|(name, lists)| (name, Member::Lists(lists))).collect()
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
        match &*extension(path) {
            "npy" => Ok(arrays::read_npy(path)?.into()),
            "pb" => Ok(arrays::read_pb(path, PbMessage::of_input(port))?),
            "png" | "jpg" | "jpeg" | "webp" => {
                let picture =
                    picture::read(path, port, self.side_files, &self.inputs.pictures.options())?;
                gathered.note(port, &picture.description);
                Ok(gathered.pictures.push_mut(picture).tensor.clone().into())
            }
            "wav" => {
                let sound = audio::read(path, port, self.side_files)?;
                gathered.note(port, &sound.description);
                Ok(gathered.sounds.push_mut(sound).tensor.clone().into())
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
                Member::Lists(lists) => lists.to_value(port),
            };
            value
                .map_err(anyhow::Error::from)
                .and_then(|value| gathered.add(port, value))
                .with_context(|| origin(port, path))?;
        }
        let is_used = unused.len() < count;
        unused.truncate(NAMES_SHOWN);
        ensure!(is_used, "{path:?} holds {unused:?}, but {}", Port::describe(candidates));
        if !unused.is_empty() && argument.port.is_none() {
            gathered.notes.push(format!("{path:?} also holds {unused:?}, which no input takes"));
        }
        Ok(())
    }
}

const NAMES_SHOWN: usize = 10;

#[cfg(feature = "text")]
pub fn tokenizer(
    given: Option<&Path>,
    side_files: &SideFiles,
) -> Result<knok_run::text::Tokenizer> {
    use knok_run::text::Tokenizer;
    Ok(given.map_or_else(|| Tokenizer::of_model(side_files), Tokenizer::open)?)
}

/// Whether an argument that names no file is meant as JSON.
fn is_value(text: &str) -> bool {
    let text = text.trim();
    text.starts_with(['[', '"'])
        || text.parse::<f64>().is_ok()
        || ["true", "false", "null"].contains(&text)
}

fn origin(port: &Port, path: &Path) -> String {
    format!("input {:?} from {path:?}", port.name)
}

/// The tensor in host memory that the CPU's code can read in place.
fn aligned(tensor: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_blob(tensor.element_type(), tensor.shape().to_vec(), tensor.blob().aligned()?)?)
}
