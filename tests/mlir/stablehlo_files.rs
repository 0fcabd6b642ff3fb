//! StableHLO as users save it and name it: files, functions and weights.

use std::io::Write;
use std::process::Command;

use knok_run::{Complex, Model, Tensor, bf16, import_stablehlo_bytes};
use knok_run_toolchain::IreeCompiler;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::support::shell::{Shell, read_pb};
use crate::support::{assert_mentions, counting, floats, options, repository, row};

/// JAX 0.10's bytecode of `y = x @ kernel`, sharded, and then `y + bias` if its sum is positive, or
/// else `y * [1, -1]`. The batch is symbolic.
fn dense() -> Vec<u8> {
    std::fs::read(repository().join("tests/data/stablehlo/dense.mlirbc")).unwrap()
}

const TWO_FUNCTIONS: &str = r#"module @pair {
  func.func @sum(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
    %0 = stablehlo.add %a, %b : tensor<?xf32> // Größe
    return %0 : tensor<?xf32>
  }
  func.func @"turn it"(%z: tuple<tensor<2xcomplex<f32>>, !stablehlo.token>) -> tensor<2xcomplex<f32>> {
    %i = stablehlo.constant dense<(0.0, 1.0)> : tensor<2xcomplex<f32>>
    %0 = stablehlo.get_tuple_element %z[0] : (tuple<tensor<2xcomplex<f32>>, !stablehlo.token>) -> tensor<2xcomplex<f32>>
    %1 = stablehlo.multiply %0, %i : tensor<2xcomplex<f32>>
    return %1 : tensor<2xcomplex<f32>>
  }
}"#;

fn ports(model: &Model) -> Vec<String> {
    model.inputs().iter().map(|port| format!("{} {}", port.name, port.ty)).collect()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    row(values).as_bytes().to_vec()
}

#[test]
fn bytecode_keeps_the_names_of_arguments_sizes_and_results() {
    let model = import_stablehlo_bytes(dense()).unwrap();
    let weights = ["params['layer']['bias'] f32[2]", "params['layer']['kernel'] f32[3,2]"];
    assert_eq!(ports(&model), [weights[0], weights[1], "x f32[batch,3]"]);
    let model = model
        .with_weights([("layer/kernel", counting(&[3, 2])), ("arg0", row(&[0.5, 0.25]))])
        .unwrap();
    assert_eq!(ports(&model), ["x f32[batch,3]"]);
    let session = model.compile_with(&options()).unwrap();
    let run = |x: Tensor| {
        session.run([("x", x)]).map(|outputs| outputs["result['y']"].to_tensor().unwrap())
    };
    assert_eq!(run(counting(&[2, 3])).unwrap(), floats(&[2, 2], &[10.5, 13.25, 28.5, 40.25]));
    assert_eq!(run(floats(&[1, 3], &[0.0, -1.0, 0.0])).unwrap(), floats(&[1, 2], &[-2.0, 3.0]));
    assert_mentions(
        run(counting(&[0, 3])).unwrap_err(),
        &["operation", ">= 1 for dimension variable 'batch'"],
    );
}

#[test]
fn a_weight_must_be_for_one_argument_and_fit_it() {
    let model = import_stablehlo_bytes(dense()).unwrap();
    let (bias, kernel) = (row(&[0.0; 2]), counting(&[3, 2]));
    let bind = |weights: &[(&str, &Tensor)]| {
        model.with_weights(weights.iter().map(|&(name, x)| (name, x.clone())))
    };
    assert_mentions(
        bind(&[("bias", &bias), ("kernal", &kernel)]).unwrap_err(),
        &["\"kernal\"", "['kernel']"],
    );
    assert_mentions(bind(&[("bias", &bias), ("arr_0", &bias)]).unwrap_err(), &["both for"]);
    assert_mentions(bind(&[("bias", &kernel)]).unwrap_err(), &["['bias']", "f32[2]", "f32[3,2]"]);
    let with_unused = bind(&[
        ("['layer']['bias']", &bias),
        ("params.layer.kernel", &kernel),
        ("pooler.bias", &bias),
    ]);
    assert_eq!(ports(&with_unused.unwrap()), ["x f32[batch,3]"]);

    let twins = r#"func.func @main(%a: tensor<2xf32> loc("p['a']['w']"), %b: tensor<2xf32> loc("p['b']['w']")) { return %a }"#;
    assert_mentions(
        import_stablehlo_bytes(twins).unwrap().with_weights([("w", bias)]).unwrap_err(),
        &["fits both"],
    );
}

#[test]
fn weights_come_from_npz_and_safetensors_and_stay_in_a_bundle() {
    let shell = Shell::new();
    shell.write("dense.mlirbc", dense());
    shell.write_pb("x.pb", &counting(&[1, 3]));
    let (bias, kernel) = (bytes(&[0.5, 0.25]), counting(&[3, 2]));
    let views =
        [("layer.bias", vec![2], &bias[..]), ("layer.kernel", vec![3, 2], kernel.as_bytes())];
    let views =
        views.map(|(name, shape, data)| (name, TensorView::new(Dtype::F32, shape, data).unwrap()));
    shell.write("w.safetensors", safetensors::serialize(views, None).unwrap());

    // As `np.savez_compressed` writes doubles, of which one array is in Fortran's order.
    let doubles = |values: &[f64]| Tensor::new([values.len()], values).unwrap().as_bytes().to_vec();
    shell.write_npy(
        "arr_0.npy",
        "'descr': '<f8', 'fortran_order': False, 'shape': (2,)",
        &doubles(&[0.5, 0.25]),
    );
    shell.write_npy(
        "arr_1.npy",
        "'descr': '<f8', 'fortran_order': True, 'shape': (3, 2)",
        &doubles(&[0.0, 2.0, 4.0, 1.0, 3.0, 5.0]),
    );
    let mut archive = zip::ZipWriter::new(std::fs::File::create(shell.path("w.npz")).unwrap());
    for name in ["arr_0.npy", "arr_1.npy"] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&std::fs::read(shell.path(name)).unwrap()).unwrap();
    }
    archive.finish().unwrap();

    shell.succeeds("compile dense.mlirbc --weights w.npz -o dense.knok");
    shell.succeeds("compile dense.mlirbc --weights w.npz --emit ir -o dense.kir");
    for model in [
        "dense.mlirbc --weights w.safetensors",
        "dense.mlirbc --weights w.npz",
        "dense.knok",
        "dense.kir",
    ] {
        assert_eq!(
            shell.json(&format!("{model} --input x.pb"))["outputs"][0]["first"],
            json!([10.5, 13.25])
        );
    }
    assert_mentions(shell.succeeds("dense.mlirbc --weights w.npz").err, &["converted 2"]);
    for name in ["w.npz", "w.safetensors"] {
        let whole = std::fs::read(shell.path(name)).unwrap();
        shell.write(name, &whole[..whole.len() - 5]);
        shell.fails(&format!("dense.mlirbc --weights {name}"), 2, &[name, "truncated"]);
    }
    shell.fails("dense.knok --weights w.npz", 2, &["already compiled"]);
}

#[test]
fn numpy_saves_bfloat16_as_two_bytes() {
    let (shell, x) = (Shell::new(), Tensor::new([2], [1.5, -2.0].map(bf16::from_f32)).unwrap());
    shell.write_npy("x.npy", "'descr': '|V2', 'fortran_order': False, 'shape': (2,)", x.as_bytes());
    assert_eq!(shell.read_as("bf16[2]", "x.npy"), x);
}

#[test]
fn the_function_is_chosen_by_name() {
    let shell = Shell::new();
    shell.write("two.mlir", TWO_FUNCTIONS);
    shell.fails("two.mlir", 2, &["--function", "\"sum\"", "\"turn it\""]);
    shell.fails("two.mlir --function total", 2, &["no function \"total\"", "\"sum\""]);
    shell.fails("digits.onnx --function sum", 2, &["only an MLIR module"]);
    assert_eq!(
        shell.json("two.mlir --function sum --dim arg0.0=3")["outputs"][0]["shape"],
        json!([3])
    );
    let model = knok_run::import_stablehlo_function(shell.path("two.mlir"), "@sum").unwrap();
    assert_eq!(ports(&model), [r#"arg0 f32["arg0.0"]"#, r#"arg1 f32["arg0.0"]"#]);
}

#[test]
fn complex_numbers_pass_through_files_and_bundles() {
    let shell = Shell::new();
    shell.write("turn.mlir", TWO_FUNCTIONS.replace("@\"turn it\"", "@main"));
    shell.write_npy(
        "z.npy",
        "'descr': '<c8', 'fortran_order': False, 'shape': (2,)",
        &bytes(&[1.0, 2.0, 3.0, -4.0]),
    );
    shell.succeeds("compile turn.mlir -o turn.knok");
    assert_mentions(
        shell.succeeds("turn.knok --input z.npy --output-dir once").out,
        &["c64[2]", "-2+1i 4+3i"],
    );
    shell.succeeds("turn.mlir --input once/output_0.npy --output-dir twice --output-format pb");
    let expected = [Complex::new(-1.0_f32, -2.0), Complex::new(-3.0, 4.0)];
    assert_eq!(
        read_pb(&shell.path("twice/output_0.pb")).as_slice::<Complex<f32>>().unwrap(),
        expected
    );

    std::fs::rename(shell.path("turn.mlir"), shell.path("model.mlir")).unwrap();
    shell.write_pb("test_data_set_0/input_0.pb", &Tensor::new([2], expected).unwrap());
    shell.write_pb(
        "test_data_set_0/output_0.pb",
        &Tensor::new([2], expected.map(|z| z * Complex::I)).unwrap(),
    );
    shell.succeeds("test .");
    shell.write_pb(
        "test_data_set_0/output_0.pb",
        &Tensor::new([2], expected.map(|z| (z * Complex::I).conj())).unwrap(),
    );
    shell.fails("test .", 1, &["2 of 2 elements differ"]);
}

#[test]
fn the_generic_form_and_bytecode_that_is_not_portable_give_the_same() {
    let shell = Shell::new();
    shell.write("two.mlir", format!("\u{feff}{}", TWO_FUNCTIONS.replace('\n', "\r\n")));
    shell.write("plain.mlir", TWO_FUNCTIONS);
    let tool = IreeCompiler::find().unwrap().path().with_file_name("iree-opt");
    for (flag, name) in
        [("--mlir-print-op-generic", "generic.mlir"), ("--emit-bytecode", "own.mlirbc")]
    {
        let mut command = Command::new(&tool);
        assert!(
            command
                .args(["plain.mlir", flag, "-o", name])
                .current_dir(&shell.folder)
                .status()
                .unwrap()
                .success()
        );
    }
    let outputs = ["plain.mlir", "two.mlir", "generic.mlir", "own.mlirbc"]
        .map(|name| shell.json(&format!("{name} --function sum"))["outputs"].clone());
    assert!(outputs.iter().all(|own| *own == outputs[0]), "{outputs:?}");
}

#[test]
fn files_that_are_no_module_say_what_they_are() {
    let utf16: Vec<u8> = "\u{feff}module {}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deep = format!("#a = {}", "[".repeat(100_000));
    let cases: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (&utf16, "no function"),
        (b"module {}", "no function"),
        (&TWO_FUNCTIONS.as_bytes()[..90], "truncated"),
        (&dense()[..500], "truncated"),
        (deep.as_bytes(), "past the limit"),
    ];
    for (bytes, words) in cases {
        assert_mentions(import_stablehlo_bytes(bytes).unwrap_err(), &[words]);
    }
}

#[test]
fn calls_that_explode_are_refused() {
    let level = |i: usize| {
        format!(
            "func.func private @f{i}() {{ call @f{0}() : () -> () call @f{0}() : () -> () return }}\n",
            i + 1
        )
    };
    let module: String =
        (0..60).map(level).collect::<String>() + "func.func private @f60() { return }";
    let error = import_stablehlo_bytes(module.replacen("private @f0", "@main", 1)).unwrap_err();
    assert_mentions(error, &["past the limit"]);
}

#[test]
fn a_damaged_module_never_panics() {
    let mut random = fastrand::Rng::with_seed(0);
    let text =
        std::fs::read_to_string(repository().join("tests/data/stablehlo/regions.mlir")).unwrap();
    let generic = text
        .split("// case ")
        .skip(1)
        .map(|case| crate::mlir::stablehlo_cases::module(case).0.into_bytes());
    let (mut imported, mut refused) = (0, 0);
    for whole in generic.chain([dense(), dense(), dense()]) {
        for _ in 0..300 {
            let mut bytes = whole.clone();
            let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
            bytes[at] = if random.bool() { bytes[other] } else { random.u8(b'0'..=b'9') };
            *if import_stablehlo_bytes(bytes).is_ok() { &mut imported } else { &mut refused } += 1;
        }
    }
    assert!(imported > 100 && refused > 100, "{imported} were imported, and {refused} refused");
}
