//! The decomposed layers that JAX and Flax write reach the kernels, and only those layers do.

use knok_run::{Model, import_stablehlo_bytes};

use crate::support::{assert_close, kernels, noise, options};

const CONSTANTS: &str = "
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %count = stablehlo.constant dense<8.0> : !row
    %zeros = stablehlo.constant dense<0.0> : !row
    %epsilon = stablehlo.constant dense<1.0e-6> : !row";

/// A function of two square matrices that returns `%y`. `spread(%a)` repeats a row's value along
/// that row, and `sum(%a)` sums each row. Returns its kernels, after checking its result.
fn kernels_of(body: &str) -> String {
    let expanded = |line: &str| match line
        .trim()
        .split_once('(')
        .map(|(start, rest)| (start.split_once(" = "), rest.trim_end_matches(')')))
    {
        Some((Some((y, "spread")), x)) => {
            format!("{y} = stablehlo.broadcast_in_dim {x}, dims = [0] : (!row) -> !all\n")
        }
        Some((Some((y, "across")), x)) => {
            format!("{y} = stablehlo.broadcast_in_dim {x}, dims = [1] : (!row) -> !all\n")
        }
        Some((Some((y, "sum")), x)) => {
            format!(
                "{y} = stablehlo.reduce({x} init: %zero) applies stablehlo.add across dimensions = [1] : (!all, tensor<f32>) -> !row\n"
            )
        }
        _ => format!("{line}\n"),
    };
    let body: String = body.lines().map(expanded).collect();
    let types = "!all = tensor<8x8xf32>\n!row = tensor<8xf32>";
    let module =
        format!("{types}\nfunc.func @main(%x: !all, %w: !all) {{ {CONSTANTS}\n{body} return %y }}");
    let model: Model = import_stablehlo_bytes(module).unwrap();
    let inputs = [noise(&[8, 8], 0), noise(&[8, 8], 1)];
    let found = model.compile_with(&options()).unwrap().run_in_order(&inputs).unwrap()[0]
        .to_tensor()
        .unwrap();
    assert_close(&found, &model.graph().unwrap().evaluate(&inputs).unwrap()[0]);
    kernels(&model, &options())
}

const SOFTMAX: &str = "
    %top = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1] : (!all, tensor<f32>) -> !row
    %floor = stablehlo.broadcast_in_dim %lowest, dims = [] : (tensor<f32>) -> !row
    %held = stablehlo.maximum %floor, %top : !row
    %tops = spread(%held)
    %shifted = stablehlo.subtract %x, %tops : !all
    %powers = stablehlo.exponential %shifted : !all
    %total = sum(%powers)
    %totals = spread(%total)
    %y = stablehlo.divide %powers, %totals : !all";

#[test]
fn softmax_is_recognised_only_if_its_sums_return_to_their_rows() {
    assert_eq!(kernels_of(SOFTMAX), "softmax");
    for misplaced in ["%total", "%held"] {
        let body =
            SOFTMAX.replace(&format!("spread({misplaced})"), &format!("across({misplaced})"));
        assert!(!kernels_of(&body).contains("softmax"));
    }
}

const FLAX_LAYER_NORM: &str = "
    %total = sum(%x)
    %mean = stablehlo.divide %total, %count : !row
    %squares = stablehlo.multiply %x, %x : !all
    %energy = sum(%squares)
    %second = stablehlo.divide %energy, %count : !row
    %first = stablehlo.multiply %mean, %mean : !row
    %difference = stablehlo.subtract %second, %first : !row
    %variance = stablehlo.maximum %zeros, %difference : !row
    %means = spread(%mean)
    %centred = stablehlo.subtract %x, %means : !all
    %safe = stablehlo.add %variance, %epsilon : !row
    %factor = stablehlo.rsqrt %safe : !row
    %factors = spread(%factor)
    %scaled = stablehlo.multiply %factors, %w : !all
    %y = stablehlo.multiply %centred, %scaled : !all";

#[test]
fn the_layer_norm_of_flax_is_one_kernel() {
    assert_eq!(kernels_of(FLAX_LAYER_NORM), "layer_norm");
    for (right, wrong) in [
        ("%total, %count", "%total, %nine"),
        ("spread(%mean)", "across(%mean)"),
        ("spread(%factor)", "across(%factor)"),
        ("%second, %first", "%first, %second"),
    ] {
        let body = FLAX_LAYER_NORM.replace(right, wrong);
        let nine = "%nine = stablehlo.constant dense<9.0> : !row";
        assert!(!kernels_of(&format!("{nine}{body}")).contains("norm"), "{wrong}");
    }
}

#[test]
fn a_product_with_weights_on_the_left_packs_them_too() {
    let weights =
        format!("%c = stablehlo.constant dense<{:?}> : !all", noise(&[64], 2).to_floats());
    let product =
        "%y = stablehlo.dot_general %c, %x, contracting_dims = [0] x [1] : (!all, !all) -> !all";
    assert!(!kernels_of(&format!("{weights}\n{product}")).contains("pack"));
    assert!(kernels_of(&product.replace("%c,", "%w,")).contains("pack"));
}

#[test]
fn a_scan_over_stacked_weights_packs_each_layer_once() {
    let module = r#"!x = tensor<3x64xf32>
    !stack = tensor<2x64x64xf32>
    !i = tensor<i32>
    func.func @main(%stack: !stack, %start: !x) {
      %zero = stablehlo.constant dense<0> : !i
      %one = stablehlo.constant dense<1> : !i
      %end:3 = stablehlo.while(%w = %stack, %i = %zero, %x = %start) : !stack, !i, !x
      cond {
        %again = stablehlo.compare LE, %i, %one : (!i, !i) -> tensor<i1>
        stablehlo.return %again : tensor<i1>
      } do {
        %part = stablehlo.dynamic_slice %w, %i, %zero, %zero, sizes = [1, 64, 64] : (!stack, !i, !i, !i) -> tensor<1x64x64xf32>
        %layer = stablehlo.reshape %part : (tensor<1x64x64xf32>) -> tensor<64x64xf32>
        %y = stablehlo.dot %x, %layer : (!x, tensor<64x64xf32>) -> !x
        %next = stablehlo.add %i, %one : !i
        stablehlo.return %w, %next, %y : !stack, !i, !x
      }
      return %end#2
    }"#;
    let (model, [stack, x]) =
        (import_stablehlo_bytes(module).unwrap(), [noise(&[2, 64, 64], 0), noise(&[3, 64], 1)]);
    let bound = model.with_weights([("arg0", stack.clone())]).unwrap();
    assert_eq!(kernels(&bound, &options()), "gemm gemm");
    let found =
        bound.compile_with(&options()).unwrap().run_in_order([&x]).unwrap()[0].to_tensor().unwrap();
    assert_close(&found, &model.graph().unwrap().evaluate(&[stack, x]).unwrap()[0]);
}
