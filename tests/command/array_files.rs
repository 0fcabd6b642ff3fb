//! Arrays as people save them.

use std::io::Write;

use knok_run::Tensor;
use serde_json::json;
use zip::CompressionMethod::{self, Deflated, Stored};

use crate::support::onnx::Onnx;
use crate::support::shell::{Shell, read_pb};
use crate::support::{assert_mentions, counting, floats, list, row};

#[test]
fn arrays_are_read_as_numpy_saves_them() {
    let shell = Shell::new();
    let expected = counting(&[2, 3]);
    let big_endian: Vec<u8> =
        [0.0_f64, 3.0, 1.0, 4.0, 2.0, 5.0].iter().flat_map(|value| value.to_be_bytes()).collect();
    shell.write_npy(
        "plain.npy",
        "'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), ",
        expected.as_bytes(),
    );
    shell.write_npy(
        "odd=one.npy",
        "'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), ",
        &big_endian,
    );
    assert_eq!(shell.read_as("f32[2,3]", "x=plain.npy"), expected);
    assert_eq!(shell.read_as("f32[2,3]", "odd=one.npy"), expected);
    assert_mentions(
        shell.succeeds("identity.onnx --input odd=one.npy --output-dir again").err,
        &["converted from f64 to f32"],
    );
    assert_eq!(shell.read_as("f32[2,3]", "again/output_0.npy"), expected);

    shell.write_npy(
        "short.npy",
        "'descr': '<f4', 'fortran_order': False, 'shape': (99999, 99999), ",
        &[],
    );
    shell.fails("identity.onnx --input short.npy", 2, &["short.npy", "truncated"]);
    shell.write_pb("wide.pb", &Tensor::new([2], [-3_i64, 300]).unwrap());
    assert_eq!(shell.read_as("i32[2]", "wide.pb").as_slice::<i32>().unwrap(), [-3, 300]);
    shell.write("narrow.onnx", Onnx::new(17).input("x", "i8[2]").output("x").bytes());
    shell.fails("narrow.onnx --input wide.pb", 2, &["input \"x\"", "300", "does not fit"]);
}

/// Each array is one `f64`.
fn write_npz(shell: &Shell, file: &str, method: CompressionMethod, arrays: &[(&str, f64)]) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(shell.path(file)).unwrap());
    for (name, value) in arrays {
        shell.write_npy(
            "part.npy",
            "'descr': '<f8', 'fortran_order': False, 'shape': (1,), ",
            &value.to_le_bytes(),
        );
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(&std::fs::read(shell.path("part.npy")).unwrap()).unwrap();
    }
    archive.finish().unwrap();
}

#[test]
fn files_of_several_arrays_fill_the_inputs_by_name() {
    let shell = Shell::new();
    let model = Onnx::new(17).input("café noir", "f32[1]").input("b", "f32[1]");
    shell.write("model.onnx", model.nodes("y = Sub(café noir, b)").output("y").bytes());
    write_npz(&shell, "plain.npz", Stored, &[("b", 1.0), ("café noir", 10.0)]);
    write_npz(
        &shell,
        "packed.npz",
        Deflated,
        &[("cafe\u{301} noir", 10.0), ("more", 0.0), ("b", 1.0)],
    );
    write_npz(&shell, "numbered.npz", Deflated, &[("arr_0", 10.0), ("arr_1", 1.0)]);
    write_npz(&shell, "alone.npz", Stored, &[("anything", 10.0)]);
    write_npz(&shell, "others.npz", Stored, &[("p", 10.0), ("q", 1.0)]);
    let place =
        |start: usize| json!({ "dtype": "F32", "shape": [1], "data_offsets": [start, start + 4] });
    let header = json!({ "b": place(0), "café noir": place(4) }).to_string();
    let data = row(&[1.0, 10.0]);
    shell.write(
        "all.safetensors",
        [&header.len().to_le_bytes(), header.as_bytes(), data.as_bytes()].concat(),
    );
    shell.write("all.json", "\u{feff}{\r\n \"b\": [1],\r\n \"caf\\u00e9 noir\": [1e1]\r\n}\r\n");
    shell.write("one é.json", "[1]");
    shell.write("ten.json", "[10.0]");
    for inputs in [
        "plain.npz",
        "packed.npz",
        "numbered.npz",
        "all.safetensors",
        "all.json",
        "alone.npz --input one␣é.json",
        "b=plain.npz --input cafe\u{301}␣noir=ten.json",
    ] {
        let report = shell.json(&format!("model.onnx --input {inputs}"));
        assert_eq!(report["outputs"][0]["first"], json!([9.0]), "{inputs}");
    }
    assert_eq!(
        shell.json("model.onnx --input all.json --input b=ten.json")["outputs"][0]["max"],
        0.0
    );
    assert_mentions(
        shell.succeeds("model.onnx --input packed.npz").err,
        &["also holds [\"more\"]"],
    );
    shell.fails("model.onnx --input others.npz", 2, &["holds [\"p\", \"q\"]", "café noir"]);
    shell.fails("model.onnx --input plain.npz --limit tensor-bytes=9", 2, &["(tensor-bytes)"]);
    for file in ["plain.npz", "all.safetensors", "all.json"] {
        let bytes = std::fs::read(shell.path(file)).unwrap();
        shell.write(file, &bytes[..bytes.len() - 25]);
        shell.fails(&format!("model.onnx --input {file}"), 2, &[file, "truncated"]);
    }
}

#[test]
fn json_takes_the_input_s_type_and_is_written_without_loss() {
    let shell = Shell::new();
    let odd = floats(&[2, 2], &[0.1, f32::NAN, f32::NEG_INFINITY, 1e-40]);
    for (ty, text, expected) in [
        ("f32[2,2]", r#"[[0.1, "NaN"], ["-Infinity", 1e-40]]"#, odd),
        ("i64[2]", "[9007199254740993, -2.0]", list(&[9_007_199_254_740_993, -2])),
        ("bool[2]", "[true, 0]", Tensor::new([2], [true, false]).unwrap()),
        ("f32[]", "3", Tensor::scalar(3.0_f32)),
        ("f32[1,n,4]", "[[]]", floats(&[1, 0, 4], &[])),
    ] {
        shell.write("x.json", text);
        assert_eq!(shell.read_as(ty, "x.json"), expected, "{text}");
        shell.succeeds("identity.onnx --input x.json --output-dir again --output-format json");
        shell.succeeds(
            "identity.onnx --input again/output_0.json --output-dir out --output-format pb",
        );
        assert_eq!(read_pb(&shell.path("out/output_0.pb")), expected, "{text}");
    }
    for (ty, text, cause) in [
        ("f32[2,2]", "[[1, 2], [3]]", "ragged"),
        ("f32[2,2]", "[1, [2]]", "ragged"),
        ("f32[2,2]", "[NaN]", "quotes around NaN"),
        ("f32[2,2]", "[1e39]", "does not fit"),
        ("f32[2,2]", "[null]", "null"),
        ("i64[2]", "[1.5, 2]", "1.5"),
        ("bool[2]", "[2, 0]", "does not fit"),
        ("bool[2]", "", "empty"),
    ] {
        shell.write("x.json", text);
        shell.write("identity.onnx", Onnx::new(17).input("x", ty).output("x").bytes());
        shell.fails("identity.onnx --input x.json", 2, &["x.json", cause]);
    }
}
