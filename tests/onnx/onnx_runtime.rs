//! Corners of ONNX operators in which ONNX Runtime's CPU kernels decide the result.

use knok_run::ElementType::F16;
use knok_run::Tensor;

use crate::support::onnx::Attribute::{self, Float, Int, Ints, Text, Texts};
use crate::support::onnx::{Onnx, run};
use crate::support::{
    Tolerance, assert_mentions, counting, difference, floats, integers, list, options, row,
};

const LOWEST: f32 = f32::MIN;
const HIDDEN: f32 = f32::NEG_INFINITY;

fn filled(shape: &[usize], value: f32) -> Tensor {
    floats(shape, &vec![value; shape.iter().product()])
}

fn halves(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_floats(F16, shape, values.iter().copied()).unwrap()
}

fn counts(shape: &[usize], values: &[i32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

/// A model of one node, whose inputs have the `types` in order, with `; ` between them.
fn model(text: &str, attributes: &[(&str, Attribute)], types: &str) -> Onnx {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let names = |list: &str| -> Vec<String> {
        list.split([',', ' ', ')']).filter(|name| !name.is_empty()).map(Into::into).collect()
    };
    let inputs = names(call.split_once('(').unwrap().1);
    let model = inputs.iter().zip(types.split("; "));
    let model = model.fold(Onnx::new(23), |model, (name, ty)| model.input(name, ty));
    model.node(text, attributes).output(&names(outputs).join(", "))
}

/// Checks the elements of the first outputs: in the evaluator, and compiled for all sizes and for these.
#[track_caller]
fn assert_values(model: &Onnx, inputs: &[Tensor], expected: &[&[f32]]) {
    let compiled = [true, false].map(|symbolic| {
        run(&model.import().unwrap().compile_with(&options().symbolic(symbolic)).unwrap(), inputs)
    });
    for (route, outputs) in [model.evaluate(inputs)].into_iter().chain(compiled).enumerate() {
        for (place, &values) in expected.iter().enumerate() {
            let (found, values) = (&outputs[place], values.iter().map(|&value| value.into()));
            let expected = Tensor::from_floats(found.element_type(), found.shape(), values);
            let difference = difference(found, &expected.unwrap(), Tolerance::OfEach(1e-5, 1e-6));
            assert_eq!(difference, None, "output {place} on route {route}");
        }
    }
}

/// Queries, keys and values with one head of size 1. All scores are 0, so each output is the mean
/// of the visible values among 0, 1, 2...
fn averaged(queries: usize, keys: usize) -> Vec<Tensor> {
    vec![filled(&[1, queries, 1], 0.0), filled(&[1, keys, 1], 0.0), counting(&[1, keys, 1])]
}

fn multi_head(more_inputs: &str, more_types: &str, causal: i64) -> Onnx {
    model(
        &format!("y = com.microsoft.MultiHeadAttention(q, k, v,{more_inputs})"),
        &[("num_heads", Int(1)), ("unidirectional", Int(causal))],
        &format!("f32[b,s,1]; f32[b,t,1]; f32[b,t,1]; {more_types}"),
    )
}

#[test]
fn the_last_query_of_unidirectional_attention_sees_every_key() {
    let causal = multi_head("", "", 1);
    assert_values(&causal, &averaged(1, 5), &[&[2.0]]);
    assert_values(&causal, &averaged(3, 5), &[&[0.0, 0.5, 2.0]]);
    assert_values(&causal, &averaged(3, 2), &[&[0.0, 0.5, 0.5]]);
    assert_values(&multi_head("", "", 2), &averaged(2, 2), &[&[0.5, 0.5]]);
}

#[test]
fn multi_head_attention_hides_keys_by_finite_scores() {
    let with = |more: Tensor| [averaged(2, 3), vec![more]].concat();
    let biased = multi_head(", , bias", "f32[1,1,s,t]", 1);
    let bias = |values: [f32; 6]| with(floats(&[1, 1, 2, 3], &values));
    assert_values(&biased, &bias([HIDDEN, 0.0, 0.0, 0.0, HIDDEN, 0.0]), &[&[1.5, 1.0]]);
    assert_values(&biased, &bias([LOWEST, 0.0, 0.0, HIDDEN, HIDDEN, HIDDEN]), &[&[1.0, f32::NAN]]);
}

#[test]
fn the_length_of_a_mask_tells_its_form() {
    let masked = multi_head(", mask", "i32[m]", 0);
    let with = |mask: &[i32]| [averaged(1, 4), vec![counts(&[mask.len()], mask)]].concat();
    assert_values(&masked, &with(&[3]), &[&[1.0]]);
    assert_values(&masked, &with(&[3, 1]), &[&[1.5]]);
    assert_values(&masked, &with(&[2, 1, 1, 0, 3]), &[&[0.5]]);
    assert_values(&masked, &with(&[0]), &[&[1.5]]);
    let error = masked.session().run_in_order(with(&[3, 1, 0])).unwrap_err();
    assert_mentions(error, &["a 1-D mask must have"]);
}

/// The types of `GroupQueryAttention`'s first seven inputs, for one head of `size`.
fn grouped_types(size: usize, added: &str) -> String {
    let [new, past] = [format!("f32[b,{added},{size}]"), format!("f32[b,1,p,{size}]")];
    format!("f32[b,s,{size}]; {new}; {new}; {past}; {past}; i32[b]; f32[t]")
}

fn grouped(more_inputs: &str, types: &str, more: Vec<(&str, Attribute)>) -> Onnx {
    let call = "com.microsoft.GroupQueryAttention(q, k, v, past_k, past_v, last, total";
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let attributes = Vec::from_iter(heads.into_iter().chain(more));
    let mut model = model(&format!("y, keys, values = {call}{more_inputs})"), &attributes, types);
    // As in exported decoders, the total length is that of a mask.
    model.graph.input[6].name = "mask".into();
    model.nodes("total = Size(mask)")
}

/// [`averaged`] for `GroupQueryAttention`, with a cache whose values are 10, 20...
fn grouped_inputs([queries, added, kept]: [usize; 3], length: i32, total: usize) -> Vec<Tensor> {
    let cached = Vec::from_iter((1..=kept).map(|place| 10.0 * place as f32));
    let (cache, last) = ([1, 1, kept, 1], counts(&[1], &[length - 1]));
    let more = vec![filled(&cache, 0.0), floats(&cache, &cached), last, counting(&[total])];
    [averaged(queries, added), more].concat()
}

#[test]
fn a_first_prompt_counts_on_from_its_first_position_id() {
    let types = format!("{}; f32[n,1]; f32[n,1]; i64[b,w]", grouped_types(2, "s"));
    let rotary = grouped(", cos, sin, ids", &types, vec![("do_rotary", Int(1))]);
    // The cosine of a position is the position, so the rotated keys show it.
    let assert_keys = |queries: usize, kept: usize, ids: Tensor, expected: &[f32]| {
        let (new, past) = (filled(&[2, queries, 2], 1.0), filled(&[2, 1, kept, 2], 0.0));
        let total = kept + queries;
        let mut inputs = [vec![new; 3], vec![past; 2]].concat();
        inputs.extend([counts(&[2], &[total as i32 - 1; 2]), counting(&[total])]);
        inputs.extend([counting(&[10, 1]), filled(&[10, 1], 0.0), ids]);
        let mut keys = rotary.clone();
        keys.graph.output.remove(0);
        assert_values(&keys, &inputs, &[&Vec::from_iter(expected.iter().flat_map(|&x| [x; 2]))]);
    };
    assert_keys(2, 0, integers(&[2, 2], &[3, 99, 7, 8]), &[3.0, 4.0, 3.0, 4.0]);
    assert_keys(1, 0, integers(&[2, 1], &[3, 7]), &[3.0, 3.0]);
    assert_keys(1, 1, integers(&[2, 1], &[3, 7]), &[0.0, 3.0, 0.0, 7.0]);
    assert_keys(1, 1, integers(&[2, 2], &[3, 4, 7, 8]), &[0.0, 3.0, 0.0, 4.0]);
}

#[test]
fn a_first_prompt_overwrites_the_cache() {
    let plain = grouped("", &grouped_types(1, "s"), vec![]);
    let expected: [&[f32]; 3] = [&[0.0, 0.5], &[0.0; 4], &[0.0, 1.0, 0.0, 0.0]];
    assert_values(&plain, &grouped_inputs([2, 2, 4], 4, 2), &expected);
}

#[test]
fn a_layer_with_no_new_keys_reads_a_shared_cache() {
    let expected: [&[f32]; 3] = [&[15.0, 20.0], &[0.0; 4], &[10.0, 20.0, 30.0, 0.0]];
    let shared = grouped("", &grouped_types(1, "added"), vec![]);
    assert_values(&shared, &grouped_inputs([2, 0, 4], 3, 3), &expected);
    assert_values(&shared, &grouped_inputs([1, 1, 2], 3, 3), &[&[10.0]]);
}

#[test]
fn padding_and_hidden_rows_follow_the_kernel_that_onnx_runtime_picks() {
    let (types, window) = (grouped_types(1, "s"), || ("local_window_size", Int(1)));
    let padded = grouped_inputs([3, 3, 0], 2, 3);
    assert_values(&grouped("", &types, vec![window()]), &padded, &[&[0.0, 1.0, 0.0]]);
    let capped = grouped("", &types, vec![window(), ("softcap", Float(5.0))]);
    assert_values(&capped, &padded, &[&[0.0, 1.0, 1.0]]);

    let biased = |more| grouped(", , , , bias", &format!("{types}; f32[1,1,s,t]"), more);
    let bias = floats(&[1, 1, 2, 3], &[[LOWEST; 3], [HIDDEN; 3]].concat());
    let hidden = [grouped_inputs([2, 2, 1], 3, 3), vec![bias]].concat();
    assert_values(&biased(vec![]), &hidden, &[&[0.0, 0.0]]);
    assert_values(&biased(vec![("softcap", Float(5.0))]), &hidden, &[&[5.0, f32::NAN]]);
}

#[test]
fn lengths_past_the_cache_fail_the_call() {
    let session = grouped("", &grouped_types(1, "s"), vec![]).session();
    let error = |inputs: Vec<Tensor>| session.run_in_order(inputs).unwrap_err();
    assert_mentions(error(grouped_inputs([1, 1, 2], 4, 3)), &["seqlens_k", "out of range"]);
    assert_mentions(error(grouped_inputs([1, 1, 2], 3, 5)), &["total_sequence_length"]);
}

/// A layer of size 1 whose weights are all 1, with initial states of 7.
fn recurrent(
    call: &str,
    gates: usize,
    direction: &str,
    inputs: Vec<Tensor>,
) -> (Onnx, Vec<Tensor>) {
    let count = 1 + usize::from(direction == "bidirectional");
    let states = 1 + usize::from(gates == 4);
    let weights = vec![filled(&[count, gates, 1], 1.0); 2];
    let initial = vec![filled(&[count, inputs[0].shape()[1], 1], 7.0); states];
    let (lengths, state) = ("i32[b]; ".repeat(inputs.len() - 1), format!("f32[{count},b,1]"));
    let weight = weights[0].ty();
    let types = format!("f32[t,b,1]; {weight}; {weight}; {lengths}{state}; {state}");
    let inputs = [&inputs[..1], &weights, &inputs[1..], &initial].concat();
    (model(call, &[("direction", Text(direction))], &types), inputs)
}

#[test]
fn a_sequence_of_length_zero_ends_in_zero_states() {
    // One step from states of 7, where each gate's sum is 8.
    let (gate, candidate) = (1.0 / (1.0 + (-8_f32).exp()), 8_f32.tanh());
    let memory = gate * (7.0 + candidate);
    let gru = (1.0 - gate) * (1.0 + 7.0 * gate).tanh() + 7.0 * gate;
    let cells = [
        (", h = RNN(x, w, r, , lengths, h0)", 1, vec![candidate]),
        (", h = GRU(x, w, r, , lengths, h0)", 3, vec![gru]),
        (", h, c = LSTM(x, w, r, , lengths, h0, c0)", 4, vec![gate * memory.tanh(), memory]),
    ];
    for (call, gates, ends) in cells {
        let given = vec![filled(&[2, 2, 1], 1.0), counts(&[2], &[0, 1])];
        let (layer, mut inputs) = recurrent(call, gates, "bidirectional", given);
        let states = Vec::from_iter(ends.iter().map(|&end| [0.0, end, 0.0, end]));
        assert_values(&layer, &inputs, &Vec::from_iter(states.iter().map(|state| &state[..])));
        for wrong in [-1, 3] {
            inputs[3] = counts(&[2], &[1, wrong]);
            assert_mentions(layer.session().run_in_order(&inputs).unwrap_err(), &["sequence_lens"]);
        }
    }
    let no_steps = vec![filled(&[0, 1, 1], 1.0)];
    let (layer, inputs) = recurrent(", h = RNN(x, w, r, , , h0)", 1, "forward", no_steps);
    assert_values(&layer, &inputs, &[&[0.0]]);
}

#[test]
fn recurrent_activations_take_onnx_runtimes_defaults() {
    let layer = |name| {
        let attributes = [("activations", Texts(&[name])), ("clip", Float(-1.0))];
        model("y = RNN(x, w, r)", &attributes, "f32[t,1,1]; f32[1,1,1]; f32[1,1,1]")
    };
    let inputs = [0.5, 1.0, 0.0].map(|value| filled(&[1, 1, 1], value));
    assert_values(&layer("ThresholdedRelu"), &inputs, &[&[0.5]]);
    assert_mentions(layer("ScaledTanh").import().unwrap_err(), &["activation_alpha"]);
}

#[test]
fn f16_norms_round_only_their_results() {
    let large = || halves(&[1, 1, 2], &[60000.0, 40000.0]);
    let inputs = [large(), large(), halves(&[2], &[1.0, 1.0])];
    let (types, infinite) = ("f16[b,s,2]; f16[b,s,2]; f16[2]", [f32::INFINITY; 2]);
    let skip = |name| {
        model(&format!("y, mean, factor, sum = com.microsoft.{name}(x, skip, g)"), &[], types)
    };
    let expected: [&[f32]; 4] = [&[1.0, -1.0], &[1e5], &[5e-5], &infinite];
    assert_values(&skip("SkipLayerNormalization"), &inputs, &expected);
    let root = 104e8_f32.sqrt();
    let expected: [&[f32]; 4] = [&[12e4 / root, 8e4 / root], &[0.0], &[1.0 / root], &infinite];
    assert_values(&skip("SkipSimplifiedLayerNormalization"), &inputs, &expected);

    let norm = model("y = LayerNormalization(x, g, b)", &[], "f16[n,5]; f16[5]; f16[5]");
    let x = halves(&[1, 5], &[500.0, 0.0, 0.0, 0.0, 0.0]);
    let (scale, bias) = (halves(&[5], &[40000.0; 5]), halves(&[5], &[-40000.0; 5]));
    assert_values(&norm, &[x, scale, bias], &[&[4e4, -6e4, -6e4, -6e4, -6e4]]);
}

#[test]
fn simplified_layer_normalization_gives_its_factor() {
    let attributes = [("epsilon", Float(0.0))];
    let norm =
        model("y, factor = SimplifiedLayerNormalization(x, g)", &attributes, "f32[n,2]; f32[2]");
    assert_values(
        &norm,
        &[floats(&[1, 2], &[1.0, 7.0]), row(&[5.0, 10.0])],
        &[&[1.0, 14.0], &[0.2]],
    );
}

#[test]
fn f16_products_are_scaled_before_they_are_rounded() {
    let inputs = [halves(&[1, 1], &[300.0]), halves(&[1, 1], &[300.0])];
    for call in ["y = Gemm(a, b)", "y = com.microsoft.FusedMatMul(a, b)"] {
        let product = model(call, &[("alpha", Float(0.01))], "f16[n,1]; f16[1,1]");
        assert_values(&product, &inputs, &[&[900.0]]);
    }
    let sizes = [("K", Int(16)), ("N", Int(1)), ("block_size", Int(16))];
    let call = "y = com.microsoft.MatMulNBits(x, codes, scales, , , bias)";
    let product = model(call, &sizes, "f16[n,16]; u8[1,1,8]; f16[1]; f16[1]");
    let (x, ones) =
        (halves(&[1, 16], &[5000.0; 16]), Tensor::new([1, 1, 8], [0x99_u8; 8]).unwrap());
    assert_values(&product, &[x, ones, halves(&[1], &[1.0]), halves(&[1], &[-40000.0])], &[&[4e4]]);
}

#[test]
fn f16_activations_round_only_their_results() {
    let gelu = model("y = com.microsoft.BiasGelu(x, bias)", &[], "f16[n]; f16[n]");
    assert_values(&gelu, &[halves(&[1], &[-60000.0]), halves(&[1], &[-60000.0])], &[&[0.0]]);
    let ramp = model("y = HardSigmoid(x)", &[], "f16[n]");
    assert_values(&ramp, &[halves(&[1], &[-2.484_375])], &[&[0.003_125]]);
}

#[test]
fn tokens_with_no_segment_ids_are_in_the_first_segment() {
    let call =
        "y, , sum = com.microsoft.EmbedLayerNormalization(ids, , words, places, kinds, g, b)";
    let embed = model(call, &[], "i32[b,s]; f16[1,2]; f16[1,2]; f16[2,2]; f16[2]; f16[2]");
    let table = || halves(&[1, 2], &[40000.0, 0.0]);
    let kinds = halves(&[2, 2], &[-40000.0, 3.0, 9.0, 9.0]);
    let (scale, bias) = (halves(&[2], &[1.0; 2]), halves(&[2], &[0.0; 2]));
    let inputs = [counts(&[1, 1], &[0]), table(), table(), kinds, scale, bias];
    assert_values(&embed, &inputs, &[&[1.0, -1.0], &[4e4, 3.0]]);
}

#[test]
fn a_rotary_table_is_read_in_rows_of_the_rotated_size() {
    let attributes = [("num_heads", Int(1)), ("rotary_embedding_dim", Int(2))];
    let call = "y = com.microsoft.RotaryEmbedding(x, ids, cos, sin)";
    let rotary = model(call, &attributes, "f32[b,s,4]; i64[b,s]; f32[n,2]; f32[n,2]");
    let (x, ids) = (filled(&[1, 1, 4], 1.0), integers(&[1, 1], &[3]));
    let inputs = [x, ids, counting(&[4, 2]), filled(&[4, 2], 0.0)];
    assert_values(&rotary, &inputs, &[&[3.0, 3.0, 1.0, 1.0]]);
}

#[test]
fn a_backward_slice_to_the_greatest_integer_reaches_the_start() {
    let slice = Onnx::new(17).input("x", "f32[n]").input("end", "i64[1]").list("back", &[-1]);
    let slice = slice.nodes("y = Slice(x, back, end, , back)").output("y");
    let constant = Onnx::new(17).input("x", "f32[n]").list("end", &[i64::MAX]).list("back", &[-1]);
    let constant = constant.nodes("y = Slice(x, back, end, , back)").output("y");
    let reversed = [row(&[2.0, 1.0, 0.0])];
    constant.assert_gives(&[counting(&[3])], &reversed);
    for end in [i32::MAX.into(), i64::MAX] {
        slice.assert_runs(&[counting(&[3]), list(&[end])], &reversed);
    }
    slice.assert_runs(&[counting(&[3]), list(&[99])], &[row(&[])]);
}

#[test]
fn a_resize_that_keeps_the_shape_copies() {
    let resize = Onnx::new(19).input("x", "f32[1,n]").constant("scales", row(&[1.0, 1.25]));
    let resize = resize.node("y = Resize(x, , scales)", &[("mode", Text("linear"))]).output("y");
    assert_values(&resize, &[counting(&[1, 3])], &[&[0.0, 1.0, 2.0]]);
    assert_values(&resize, &[counting(&[1, 4])], &[&[0.0, 0.7, 1.5, 2.3, 3.0]]);
}

#[test]
fn the_maximum_of_only_padding_is_the_lowest_finite_number() {
    let window = [("kernel_shape", Ints(&[2])), ("dilations", Ints(&[3])), ("pads", Ints(&[1, 1]))];
    let pool = model("y = MaxPool(x)", &window, "f32[1,1,n]");
    assert_values(&pool, &[counting(&[1, 1, 2])], &[&[LOWEST]]);
}
