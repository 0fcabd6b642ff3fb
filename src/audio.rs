//! Waveforms in WAV files.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! # let session = knok_run::Session::load("wav2vec2.knok")?;
//! use knok_run::{SideFiles, audio};
//!
//! let sound = audio::read("speech.wav", &session.inputs()[0], &SideFiles::of("wav2vec2.knok")?)?;
//! let outputs = session.run_in_order([sound.tensor])?;
//! # Ok(())
//! # }
//! ```

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use serde_json::Value;

use crate::documents::setting;
use crate::side_files::{CONFIG, PREPROCESSOR_CONFIG, VOICE_CONFIG};
use crate::{Error, Port, Result, SideFiles, Tensor};

/// The full scale of a 16-bit sample.
const PCM_SCALE: f64 = 32768.0;

/// A sound as an input takes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sound {
    /// The samples, with a full scale of one unless the model's feature extractor normalises them.
    pub tensor: Tensor,
    /// Samples a second.
    pub sample_rate: u32,
    /// What was read and what was done to it, in a few words.
    pub description: String,
}

/// A WAV file of 16-bit samples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wav {
    /// The whole file.
    pub bytes: Vec<u8>,
    /// Its length.
    pub seconds: f64,
    /// How many samples were past the full scale.
    pub clipped: usize,
}

fn failure(cause: anyhow::Error) -> Error {
    Error::Audio(format!("{cause:#}"))
}

/// The sample rate that a model's side files state: a Piper voice's, a feature extractor's or its own.
pub fn sample_rate(side_files: &SideFiles) -> Result<Option<u32>> {
    let stated = |name: &str| {
        let json = side_files.json(name)?.unwrap_or_default();
        let rate = |json, key| {
            setting(json, key, "a sample rate", |rate: &Value| {
                rate.as_u64()?.try_into().ok().filter(|&rate| rate > 0)
            })
        };
        let rate = rate(&json["audio"], "sample_rate")
            .and_then(|voice| Ok(voice.or(rate(&json, "sampling_rate")?)));
        rate.with_context(|| format!("cannot use {}", side_files.describe(name)))
    };
    let mut rates = [VOICE_CONFIG, PREPROCESSOR_CONFIG, CONFIG].into_iter().map(stated);
    rates.find_map(Result::transpose).transpose().map_err(failure)
}

/// Reads a WAV file for `port`, which takes `[samples]`, `[batch, samples]` or `[batch, channels, samples]`.
///
/// Channels are mixed down unless the input takes them. Nothing is resampled: a rate that the side files
/// contradict is an error.
pub fn read(path: impl AsRef<Path>, port: &Port, side_files: &SideFiles) -> Result<Sound> {
    let wanted = sample_rate(side_files)?;
    let sound = prepare(path.as_ref(), port, side_files).map_err(failure)?;
    wanted.map_or(Ok(()), |wanted| sound.check_rate(wanted))?;
    Ok(sound)
}

impl Sound {
    /// Fails, with the command that resamples a file, unless the sound has this rate.
    pub fn check_rate(&self, wanted: u32) -> Result<()> {
        let advice = format!("resample it, as with `ffmpeg -i IN.wav -ar {wanted} OUT.wav`");
        let error = || {
            Error::Audio(format!(
                "the sound is {} Hz, but the model takes {wanted} Hz: {advice}",
                self.sample_rate
            ))
        };
        (self.sample_rate == wanted).then_some(()).ok_or_else(error)
    }
}

fn prepare(path: &Path, port: &Port, side_files: &SideFiles) -> anyhow::Result<Sound> {
    let extractor = side_files.json(PREPROCESSOR_CONFIG)?.unwrap_or_default();
    let ty = &port.ty;
    let has_features =
        extractor["feature_size"].as_u64() > Some(2) || port.name == "input_features";
    ensure!(!has_features, "the model takes a spectrogram and no waveform: give it as an array");
    ensure!(
        ty.element.is_float() && (1..=3).contains(&ty.rank()),
        "a waveform is floats with one to three axes, not {ty}"
    );

    let (spec, samples) = decode(path)?;
    let (own, frames) = (usize::from(spec.channels), samples.len() / usize::from(spec.channels));
    let channels = if ty.rank() == 3 { ty.shape[1].as_usize().unwrap_or(own) } else { 1 };
    ensure!(
        channels == own || channels == 1,
        "the sound has {own} channels, but the input is {ty}"
    );
    let mut description =
        format!("{:.2} s at {} Hz", frames as f64 / f64::from(spec.sample_rate), spec.sample_rate);
    let mut planes = Vec::with_capacity(channels * frames);
    if channels == own {
        (0..own).for_each(|channel| {
            planes.extend(samples.chunks_exact(own).map(|frame| frame[channel]))
        });
    } else {
        planes
            .extend(samples.chunks_exact(own).map(|frame| frame.iter().sum::<f64>() / own as f64));
        description += &format!(", {own} channels mixed to one");
    }
    if extractor["do_normalize"] == true {
        let mean = planes.iter().sum::<f64>() / planes.len() as f64;
        let variance = planes.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / planes.len() as f64;
        planes.iter_mut().for_each(|x| *x = (*x - mean) / (variance + 1e-7).sqrt());
        description += ", normalised to a mean of 0 and a variance of 1";
    }
    let shape = [1, channels, frames];
    let tensor = Tensor::from_floats(ty.element, &shape[3 - ty.rank()..], planes)?;
    Ok(Sound { tensor, sample_rate: spec.sample_rate, description })
}

/// The samples of all channels in turn.
fn decode(path: &Path) -> anyhow::Result<(WavSpec, Vec<f64>)> {
    let mut reader = WavReader::open(path).context("it is no WAV file of PCM or float samples")?;
    let spec = reader.spec();
    let samples: Result<Vec<f64>, _> = match spec.sample_format {
        SampleFormat::Float => {
            reader.samples::<f32>().map(|sample| sample.map(f64::from)).collect()
        }
        SampleFormat::Int => {
            let scale = 0.5_f64.powi(i32::from(spec.bits_per_sample) - 1);
            reader
                .samples::<i32>()
                .map(|sample| sample.map(|sample| f64::from(sample) * scale))
                .collect()
        }
    };
    let samples = samples.context("the file is truncated, or its header has a wrong length")?;
    ensure!(!samples.is_empty() && spec.sample_rate > 0, "the file holds no sound");
    Ok((spec, samples))
}

/// A waveform of floats from -1 to 1, or of `i16`, as a file. Apart from axes of one, it is `[samples]`, or
/// `[2, samples]` for stereo.
pub fn to_wav(waveform: &Tensor, sample_rate: u32) -> Result<Wav> {
    encode(waveform, sample_rate).map_err(failure)
}

fn encode(waveform: &Tensor, sample_rate: u32) -> anyhow::Result<Wav> {
    let (ty, long_axes) =
        (waveform.ty(), Vec::from_iter(waveform.shape().iter().filter(|&&size| size != 1)));
    let scale = if ty.element == crate::ElementType::I16 { 1.0 } else { PCM_SCALE };
    let channels: u16 = match long_axes[..] {
        _ if !ty.element.is_float() && scale != 1.0 => bail!("{ty} is no waveform"),
        [] | [_] => 1,
        [2, _] => 2,
        _ => bail!("{ty} is no waveform"),
    };
    // The header holds the bytes of a second, and those of the file, in 32 bits.
    ensure!((1..=u32::MAX / 4).contains(&sample_rate), "a sample rate cannot be {sample_rate}");
    ensure!(waveform.len() < i32::MAX as usize - 64, "{ty} is past the 4 GB of a WAV file");
    let samples = waveform.to_floats();
    ensure!(!samples.iter().any(|sample| sample.is_nan()), "the waveform holds NaN");
    let spec =
        WavSpec { channels, sample_rate, bits_per_sample: 16, sample_format: SampleFormat::Int };
    let (mut bytes, frames) = (Cursor::new(Vec::new()), samples.len() / usize::from(channels));
    let mut writer = WavWriter::new(&mut bytes, spec)?;
    for (frame, channel) in (0..frames)
        .flat_map(|frame| (0..usize::from(channels)).map(move |channel| (frame, channel)))
    {
        writer.write_sample((samples[channel * frames + frame] * scale).round() as i16)?;
    }
    writer.finalize()?;
    let clipped = samples.iter().filter(|sample| sample.abs() * scale > PCM_SCALE).count();
    Ok(Wav { bytes: bytes.into_inner(), seconds: frames as f64 / f64::from(sample_rate), clipped })
}
