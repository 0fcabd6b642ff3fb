//! WAV files, values given in place, and what a run says of many outputs or a long wait.

use serde_json::json;

use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_close, assert_mentions, floats};

/// Writes the format by hand, so that the reader is not checked against its own library.
fn wav(format: u16, channels: u16, rate: u32, bits: u16, data: &[u8]) -> Vec<u8> {
    let (frame, length) = (channels * bits / 8, data.len() as u32);
    let [format, channels, frame_bytes, bits] =
        [format, channels, frame, bits].map(u16::to_le_bytes);
    let [all, header, rate, second, length] =
        [36 + length, 16, rate, rate * u32::from(frame), length].map(u32::to_le_bytes);
    [
        b"RIFF",
        &all[..],
        b"WAVEfmt ",
        &header,
        &format,
        &channels,
        &rate,
        &second,
        &frame_bytes,
        &bits,
        b"data",
        &length,
        data,
    ]
    .concat()
}

fn pcm(channels: u16, rate: u32, samples: &[i16]) -> Vec<u8> {
    wav(
        1,
        channels,
        rate,
        16,
        &Vec::from_iter(samples.iter().flat_map(|sample| sample.to_le_bytes())),
    )
}

#[test]
fn every_kind_of_sample_is_read_to_a_full_scale_of_one() {
    let shell = Shell::new();
    let as_floats = Vec::from_iter([0.5_f32, -1.0].into_iter().flat_map(f32::to_le_bytes));
    for file in [
        pcm(1, 8000, &[16384, -32768]),
        pcm(2, 8000, &[8192, 24576, -32768, -32768]),
        wav(1, 1, 8000, 8, &[192, 0]),
        wav(1, 1, 8000, 24, &[0, 0, 0x40, 0, 0, 0x80]),
        wav(3, 1, 8000, 32, &as_floats),
    ] {
        shell.write("in.wav", file);
        assert_eq!(shell.read_as("f32[n,samples]", "in.wav"), floats(&[1, 2], &[0.5, -1.0]));
    }
    shell.write("in.wav", pcm(2, 8000, &[8192, 16384, 0, -8192]));
    assert_eq!(shell.read_as("f32[1,2,n]", "in.wav"), floats(&[1, 2, 2], &[0.25, 0.0, 0.5, -0.25]));
    for (bytes, cause) in [
        (&pcm(1, 8000, &[1, 2, 3])[..47], "truncated"),
        (b"ID3", "no WAV file"),
        (&pcm(1, 8000, &[]), "no sound"),
    ] {
        shell.write("in.wav", bytes);
        shell.fails("identity.onnx --input in.wav", 2, &[cause]);
    }
}

#[test]
fn a_rate_that_the_model_contradicts_is_refused() {
    let shell = Shell::new();
    shell.write("in.wav", pcm(1, 8000, &[8192, 24576]));
    shell.write(
        "vad.onnx",
        Onnx::new(17).input("x", "f32[1,n]").input("sr", "i64[]").output("sr").bytes(),
    );
    assert_eq!(shell.json("vad.onnx --input in.wav")["outputs"][0]["first"], json!([8000]));
    shell.fails(
        "vad.onnx --input in.wav --input sr=16000",
        2,
        &["8000 Hz", "takes 16000 Hz", "ffmpeg"],
    );

    shell.write(
        "preprocessor_config.json",
        r#"{"sampling_rate": 8000, "do_normalize": true, "feature_size": 1}"#,
    );
    assert_close(&shell.read_as("f32[n]", "in.wav"), &floats(&[2], &[-1.0, 1.0]));
    shell.write("preprocessor_config.json", r#"{"sampling_rate": 16000}"#);
    shell.fails("identity.onnx --input in.wav", 2, &["takes 16000 Hz"]);
    shell.write("preprocessor_config.json", r#"{"sampling_rate": 8000, "feature_size": 80}"#);
    shell.fails("identity.onnx --input in.wav", 2, &["spectrogram"]);
}

#[test]
fn a_waveform_is_written_at_the_rate_of_its_voice() {
    let shell = Shell::new();
    shell.write("voice.onnx", Onnx::new(17).input("x", "f32[1,1,n]").output("x").bytes());
    let command = "voice.onnx --input x=[0.5,-1,2] --output-dir out --output-format wav";
    let written = || std::fs::read(shell.path("out/output_0.wav")).unwrap();
    shell.fails(command, 2, &["give --sample-rate"]);
    assert_mentions(
        shell.succeeds(&format!("{command} --sample-rate 24000")).err,
        &["1 samples clipped"],
    );
    assert_eq!(written(), pcm(1, 24000, &[16384, -32768, 32767]));
    shell.write("voice.onnx.json", r#"{"audio": {"sample_rate": 22050}}"#);
    shell.succeeds("compile voice.onnx -o other.knok");
    shell.succeeds(&command.replace("voice.onnx", "other.knok"));
    assert_eq!(written(), pcm(1, 22050, &[16384, -32768, 32767]));
    shell.fails(&format!("{command} --sample-rate 24000"), 2, &["says 22050 Hz"]);
    shell.fails(
        "digits.onnx --output-dir out --output-format wav --sample-rate 0",
        2,
        &["cannot be 0"],
    );
}

#[test]
fn small_values_are_given_in_place() {
    let shell = Shell::new();
    assert_eq!(shell.read_as("f32[3]", "x=[0.5,1,8e-1]"), floats(&[3], &[0.5, 1.0, 0.8]));
    assert_eq!(shell.read_as("f32[n,1]", "x=-2"), floats(&[1, 1], &[-2.0]));
    assert_eq!(shell.read_as("i64[]", "16000"), knok_run::Tensor::scalar(16000_i64));
    shell.fails("identity.onnx --input x=1.5", 2, &["expected i64", "1.5"]);
    shell.fails("identity.onnx --input x=[1,", 2, &["JSON is truncated"]);
    shell.fails("identity.onnx --input x=absent.npy", 2, &["cannot read"]);
}

#[test]
fn many_outputs_get_a_short_summary() {
    let (shell, names) = (Shell::new(), Vec::from_iter((0..60).map(|number| format!("y{number}"))));
    let model = names.iter().fold(Onnx::new(17).input("x", "f32[2]"), |model, name| {
        model.nodes(&format!("{name} = Neg(x)"))
    });
    shell.write("many.onnx", model.output(&names.join(", ")).bytes());
    let finished = shell.succeeds("many.onnx --input [1,\"NaN\"] --output-dir out");
    assert!(finished.out.lines().count() + finished.err.lines().count() < 10, "{}", finished.out);
    assert_mentions(
        finished.out,
        &["\"y1\" and 58 more: f32[2]", "60 outputs", "59 of the others hold NaN"],
    );
    assert_eq!(shell.json("many.onnx")["outputs"].as_array().unwrap().len(), 60);
}

#[test]
fn a_long_compile_says_so_on_a_pipe() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.use_compiler("sleep 3; exit 1");
    shell.fails("digits.onnx", 3, &["note: compiling the model", "s so far"]);
}
