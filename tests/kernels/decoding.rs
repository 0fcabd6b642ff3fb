//! What a decoder needs: single rows and queries, compact weights, and a cache that stays put.

use std::time::Duration;

use knok_run::ElementType::{Bf16, Bool, F16, F32, U8};
use knok_run::{Backend, Dim, Graph, GraphBuilder, Model, Session, Tensor, Value, ValueId};
use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT, Machine, Target};
use knok_run_ir::Op;
use knok_run_runtime::CpuTarget;
use knok_run_toolchain::IreeCompiler;

use crate::support::onnx::Attribute::{Graph as Branch, Int};
use crate::support::onnx::Onnx;
use crate::support::trial::{Route, Trial, compare};
use crate::support::{
    Built, Tolerance, assert_close, assert_mentions, graph, kernels, noise, options,
};

fn rounded(tensor: &Tensor, via: knok_run::ElementType) -> Tensor {
    let narrow = Tensor::from_floats(via, tensor.shape(), tensor.to_floats()).unwrap();
    Tensor::from_floats(F32, tensor.shape(), narrow.to_floats()).unwrap()
}

fn codes(shape: [usize; 2], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_bytes(U8, shape, (0..shape[0] * shape[1]).map(|_| random.u8(..)).collect())
        .unwrap()
}

/// The bytes of the weights that the compiled graph holds.
fn weight_bytes(graph: &Graph, kernels: bool) -> usize {
    let target = Target { kernels, ..Target::new(Machine::Cpu(CpuTarget::host().unwrap())) };
    let program = Computation::Graph(graph.clone()).compile(&target, DEFAULT_TIME_LIMIT).unwrap();
    program.weights.iter().map(|weight| weight.as_bytes().len()).sum()
}

/// One row, a few, or enough for several tiles of both heights.
fn rows(t: &mut Trial, case: usize) -> Dim {
    t.any_size([1..2, 2..6, 1..2, 6..60][case % 4].clone())
}

#[test]
fn products_of_few_rows_with_weights_of_each_width() {
    compare(Route::KERNELS_AND_GPU, 12, |t, case| {
        let via = [F32, Bf16, F16][case % 3];
        // The first cases are too deep for one pass.
        let depth = if case < 4 {
            32 * t.pick(40..140)
        } else if via == F32 {
            t.pick(1..90)
        } else {
            32 * t.pick(1..5)
        };
        let (rows, columns) = (rows(t, case), t.pick(1..150));
        let x = t.data(&[rows, depth.into()])?;
        let weights = t.b.constant(rounded(&noise(&[depth, columns], t.random.u64(..)), via));
        let (product, bias) = (t.b.matmul(x, weights)?, t.weights(&[columns.into()])?);
        let y = t.b.add(product, bias)?;
        t.check_within(&format!("{via} weights"), y, Tolerance::OfEach(1e-5, 2e-7 * depth as f64))
    });
}

#[test]
fn weights_take_half_the_memory_only_where_that_loses_nothing() {
    let exact = rounded(&noise(&[64, 192], 0), Bf16);
    let mut values = exact.as_slice::<f32>().unwrap().to_vec();
    values[5000] = 0.1;
    let bytes = [exact, Tensor::new([64, 192], values).unwrap()].map(|weights| {
        let dense = graph(&["f32[n,64]"], |b, x| {
            let weights = b.constant(weights);
            b.matmul(x[0], weights)
        });
        weight_bytes(&dense.unwrap(), true)
    });
    assert_eq!(bytes, [64 * 192 * 2, 64 * 192 * 4]);
}

#[test]
fn products_with_quantised_weights() {
    compare(Route::ALL, 12, |t, case| {
        // A block of eight has no kernel.
        let (bits, block) = ([4, 2, 8][case % 3], t.one_of(&[8, 16, 32, 32, 128]));
        let blocks = if case < 2 { 3000 / block } else { t.pick(1..5) };
        let (rows, columns, depth) = (rows(t, case), t.pick(1..100), blocks * block);
        let x = t.input(F32, &[rows, depth.into()])?;
        let codes = t.b.constant(codes([columns, depth * bits / 8], t.random.u64(..)));
        let [scales, zeros] =
            [0, 1].map(|_| t.b.constant(noise(&[columns, blocks], t.random.u64(..))));
        let middle = t.b.scalar_like(x, f64::from(1 << (bits - 1)))?;
        let zeros = if t.random.bool() {
            t.b.add(zeros, middle)?
        } else {
            t.b.broadcast(middle, [columns, blocks])?
        };
        let y =
            t.b.op(Op::QuantisedMatMul { bits, rounds_data: false }, &[x, codes, scales, zeros])?;
        let error = 1e-7 * (depth << bits) as f64;
        t.check_within(
            &format!("{bits} bits in blocks of {block}"),
            y,
            Tolerance::OfEach(1e-5, error),
        )
    });
}

#[test]
fn products_of_quantised_weights_and_rounded_data() {
    compare(&[Route::ALL, Route::DOT_PRODUCTS].concat(), 12, |t, case| {
        let (bits, block) = ([4, 8][case % 2], t.one_of(&[16, 32, 32, 64, 256]));
        let blocks = if case < 2 { 3000 / block } else { t.pick(1..5) };
        let (rows, columns, depth) = (rows(t, case / 2), t.pick(1..100), blocks * block);
        // The greatest codes, which would overflow a sum that is too narrow, and a block of zeros.
        let x = match case {
            2 | 3 => t.input_of(F32, &[rows, depth.into()], |_, i| {
                -f64::from(i % depth >= 16 || blocks == 1)
            })?,
            // Nothing is near a tie between two codes, which the evaluator's `f64` would round otherwise.
            _ => t.input_of(F32, &[rows, depth.into()], |random, i| {
                let code = f64::from(random.i8(-126..127)) + 0.8 * (random.f64() - 0.5);
                (if i % block == 5 { -127.0 } else { code }) / (130 + i / block % 50) as f64
            })?,
        };
        let shape = [columns, depth * bits / 8];
        let greatest = Tensor::from_bytes(U8, shape, vec![255; shape[0] * shape[1]])?;
        let codes = t.b.constant(if case < 4 { greatest } else { codes(shape, t.random.u64(..)) });
        let scales = t.b.constant(rounded(
            &noise(&[columns, blocks], t.random.u64(..)),
            [F32, Bf16, F16][case % 3],
        ));
        let own = Vec::from_iter((0..columns * blocks).map(|_| t.random.u32(..1 << bits) as f32));
        let middle = t.b.scalar_like(x, f64::from(1 << (bits - 1)))?;
        let zeros = match t.random.bool() {
            true => t.b.constant(Tensor::new([columns, blocks], own)?),
            false => t.b.broadcast(middle, [columns, blocks])?,
        };
        // The second product shares the rounded data.
        let op = Op::QuantisedMatMul { bits, rounds_data: true };
        let (y, halved) = (
            t.b.op(op.clone(), &[x, codes, scales, zeros])?,
            t.b.constant(noise(&[columns, blocks], 1)),
        );
        let other = t.b.op(op, &[x, codes, halved, zeros])?;
        let y = t.b.sub(y, other)?;
        t.check_within(
            &format!("{bits} bits in blocks of {block}"),
            y,
            Tolerance::OfEach(1e-5, 1e-6 * (depth << bits) as f64),
        )
    });
}

#[test]
fn accuracy_level_4_takes_integer_dot_products_and_keeps_a_nan() {
    let model = |level: i64| {
        let sizes = [("K", 64), ("N", 8), ("block_size", 32), ("accuracy_level", level)]
            .map(|(name, size)| (name, Int(size)));
        let model = Onnx::new(17)
            .input("x", "f32[n,64]")
            .constant("codes", codes([8, 32], 0))
            .constant("scales", noise(&[16], 1));
        model.node("y = com.microsoft.MatMulNBits(x, codes, scales)", &sizes).output("y")
    };
    let plans = [0, 4]
        .map(|level| kernels(&model(level).import().unwrap(), &options().target("x86-64-v3")));
    assert_eq!(plans, ["gemm", "quantise blockwise_gemm"]);
    let mut x = noise(&[4, 64], 2).to_floats();
    (x[3], x[100]) = (f64::NAN, f64::INFINITY);
    x[128..192].iter_mut().for_each(|tiny| *tiny *= 1e-40);
    let x = [Tensor::from_floats(F32, &[4, 64], x).unwrap()];
    assert_close(
        &model(4).session().run_in_order(&x).unwrap()[0].to_tensor().unwrap(),
        &model(4).evaluate(&x)[0],
    );
}

/// `x` times one of three matrices that `expert` picks: quantised to `bits`, or else floats on the left.
fn by_expert(
    b: &mut GraphBuilder,
    x: ValueId,
    expert: ValueId,
    columns: usize,
    bits: Option<usize>,
) -> Built {
    let depth = b.ty(x)?.shape[1].as_usize().unwrap();
    let mut own = |stack: Tensor, width: usize| {
        let stack = b.constant(Tensor::from_bytes(
            stack.element_type(),
            [3, columns, width],
            stack.as_bytes().to_vec(),
        )?);
        b.gather(stack, expert, 0)
    };
    let Some(bits) = bits else {
        let (weights, x) =
            (own(noise(&[3 * columns * depth], 0), depth)?, b.transpose(x, &[1, 0])?);
        return b.matmul(weights, x);
    };
    let [scales, zeros] =
        [1, 2].map(|seed| own(noise(&[3 * columns * depth / 32], seed), depth / 32));
    let codes = own(codes([3 * columns, depth * bits / 8], 3), depth * bits / 8)?;
    b.op(Op::QuantisedMatMul { bits, rounds_data: false }, &[x, codes, scales?, zeros?])
}

#[test]
fn an_experts_weights_are_read_where_they_are() {
    compare(Route::KERNELS_AND_GPU, 9, |t, case| {
        let (rows, depth, columns) = (rows(t, case), 32 * t.pick(1..4), t.pick(1..70));
        let x = t.input(F32, &[rows, depth.into()])?;
        let expert =
            t.input_of(knok_run::ElementType::I64, &[], |random, _| random.i32(-3..3).into())?;
        let y = by_expert(&mut t.b, x, expert, columns, [None, Some(4), Some(8)][case % 3])?;
        t.check(&format!("case {case}"), y)
    });
    for (bits, on_cpu, on_gpu) in
        [(None, "transpose pack gemm", "check pointwise gemm"), (Some(4), "gemm", "check gemm")]
    {
        let model = Model::from(
            graph(&["f32[n,64]", "i64[]"], |b, x| by_expert(b, x[0], x[1], 48, bits)).unwrap(),
        );
        assert_eq!(kernels(&model, &options()), on_cpu);
        assert_eq!(kernels(&model, &options().backend(Backend::MetalSpirv)), on_gpu);
    }
}

#[test]
fn attention_computes_a_mask_of_positions_and_reads_a_long_cache_of_halves() {
    use knok_run_ir::AttentionGuard::{MaskedRows, NanWeights, None};
    use knok_run_ir::expr::{iota, v};
    compare(Route::ALL, 8, |t, case| {
        let (batch, shared, group) = (t.any_size(1..3), t.pick(1..3), t.one_of(&[1, 2, 3, 4, 5]));
        let queries = t.any_size([1..2, 2..4, 1..2, 120..140][case % 4].clone());
        let (keys, size) =
            (t.any_size(if case < 4 { 560..700 } else { 1..40 }), t.one_of(&[8, 12]));
        let q = t.data(&[batch.clone(), (shared * group).into(), queries.clone(), size.into()])?;
        let element = t.one_of(&[F32, F16]);
        let [k, values] = [0, 1].map(|_| {
            let cache = t.input(
                element,
                &[batch.clone(), shared.into(), 1.into(), keys.clone(), size.into()],
            )?;
            let repeated = v(cache).broadcast([
                batch.clone(),
                shared.into(),
                group.into(),
                keys.clone(),
                size.into(),
            ]);
            repeated
                .reshape([batch.clone(), (shared * group).into(), keys.clone(), size.into()])
                .convert(F32)
                .build(&mut t.b)
        });
        // A window that may end before the first key, or start after the first parts of the cache.
        let last = t.value_of(&keys) as i32;
        let past = t.input_of(knok_run::ElementType::I64, &[batch], |random, _| {
            random.i32(-2..last).into()
        })?;
        let ahead =
            (iota(&keys) - iota(&queries).insert_axis(1) - v(past).along(0, 4)).build(&mut t.b)?;
        let bias = t.input(F32, &[keys])?;
        let mask = (v(ahead).less_or_equal(0) & v(ahead).greater(-200))
            .select(bias, f64::NEG_INFINITY)
            .build(&mut t.b)?;
        let y = t.b.guarded_attention(
            [q, k?, values?],
            Some(mask),
            0.5,
            [MaskedRows, NanWeights, None][case % 3],
        )?;
        t.check_within(&format!("case {case}"), y, Tolerance::OfEach(1e-5, 1e-5))
    });
}

#[test]
fn causal_attention_stores_nothing_of_quadratic_size() {
    let start = || {
        ["q", "k", "v"].iter().fold(Onnx::new(23), |model, name| model.input(name, "f32[1,n,16]"))
    };
    let heads = |name| [(name, Int(2)), ("kv_num_heads", Int(2))];
    let standard = start().node(
        "y = Attention(q, k, v)",
        &[("q_num_heads", Int(2)), ("kv_num_heads", Int(2)), ("is_causal", Int(1))],
    );
    let grouped = start().input("last", "i32[1]").constant("total", Tensor::scalar(4500_i32));
    let grouped = grouped.node(
        "y = com.microsoft.GroupQueryAttention(q, k, v, , , last, total)",
        &heads("num_heads"),
    );
    let multiple = start().node(
        "y = com.microsoft.MultiHeadAttention(q, k, v)",
        &[("num_heads", Int(2)), ("unidirectional", Int(1))],
    );
    let spelled = (start().constant("never", Tensor::scalar(f32::NEG_INFINITY)).constant("one", Tensor::scalar(1_i64)).list("square", &[1, 1]))
        .node("keys = Transpose(k)", &[("perm", crate::support::onnx::Attribute::Ints(&[0, 2, 1]))])
        .nodes("s = Shape(q); sizes = Gather(s, square); full = Expand(never, sizes); mask = Trilu(full, one)")
        .nodes("scores = MatMul(q, keys); masked = Add(scores, mask); weights = Softmax(masked); y = MatMul(weights, v)");
    // The mask alone would take 81 MB.
    let engine = knok_run::Engine::new(
        knok_run::EngineOptions::new().limit(knok_run::Limit::TensorBytes, 65 << 20),
    );
    for model in [standard, grouped, multiple, spelled] {
        let session =
            model.output("y").import().unwrap().compile_with(&options().engine(&engine)).unwrap();
        let inputs = [0, 1, 2].map(|seed| noise(&[1, 4500, 16], seed));
        let last = Tensor::new([1], [4499_i32]).unwrap();
        let outputs = session
            .run_in_order(inputs.iter().chain([&last]).take(session.inputs().len()))
            .unwrap();
        // The first query sees only the first value.
        let first = |floats: &[f32]| crate::support::row(&floats[..16]);
        assert_close(&first(outputs[0].as_slice().unwrap()), &first(inputs[2].as_slice().unwrap()));
    }
}

#[test]
fn four_bit_weights_stay_four_bit() {
    let (depth, columns) = (256, 192);
    let sizes = [("K", depth), ("N", columns), ("block_size", 32)]
        .map(|(name, size)| (name, Int(size as i64)));
    let model = Onnx::new(17)
        .input("x", "f32[n,256]")
        .constant("codes", codes([columns, depth / 2], 0))
        .constant("scales", noise(&[columns * depth / 32], 1))
        .node("y = com.microsoft.MatMulNBits(x, codes, scales)", &sizes)
        .output("y");
    let graph = model.import().unwrap().graph().unwrap();
    for kernels in [true, false] {
        assert_eq!(weight_bytes(&graph, kernels), depth * columns / 2 + depth * columns / 32 * 4);
    }
}

/// Attention as exports spell it, over keys and values that `groups` heads share.
fn spelled_out(
    b: &mut GraphBuilder,
    [q, k, v]: [ValueId; 3],
    hide: impl FnOnce(&mut GraphBuilder, ValueId) -> Built,
    guarded: bool,
) -> Built {
    let heads = b.ty(q)?.shape[1].clone();
    let [k, v] = [k, v].map(|x| {
        let [batch, shared, length, size] = <[Dim; 4]>::try_from(b.ty(x)?.shape.clone()).unwrap();
        let x = b.reshape(x, [&batch, &shared, &1.into(), &length, &size])?;
        let x = b.broadcast(x, [&batch, &shared, &heads.floor_div(&shared), &length, &size])?;
        b.reshape(x, [&batch, &heads, &length, &size])
    });
    let keys = b.transpose(k?, &[0, 1, 3, 2])?;
    let scores = b.matmul(q, keys)?;
    let scores = hide(b, scores)?;
    let mut weights = b.softmax(scores, -1)?;
    if guarded {
        let (is_nan, zero) = (b.not_equal(weights, weights)?, b.scalar_like(q, 0.0)?);
        weights = b.select(is_nan, zero, weights)?;
    }
    b.matmul(weights, v?)
}

#[test]
fn attention_of_few_queries_with_shared_heads_and_any_mask() {
    compare(Route::ALL, 12, |t, case| {
        let (batch, shared, groups) = (t.any_size(1..3), t.pick(1..3), t.pick(1..4));
        let queries = t.any_size([1..2, 2..4, 1..2, 9..37][case % 4].clone());
        let keys = t.any_size(if case < 4 { 241..520 } else { 1..40 });
        let [key_size, value_size] = [0, 1].map(|_| Dim::from(t.one_of(&[3, 16, 21, 64, 80])));
        let q =
            t.data(&[&batch, &(shared * groups).into(), &queries, &key_size].map(Dim::clone))?;
        let k = t.data(&[&batch, &shared.into(), &keys, &key_size].map(Dim::clone))?;
        let v = t.input(F32, &[&batch, &shared.into(), &keys, &value_size].map(Dim::clone))?;

        // The first query may see no key at all.
        let (length, blind) = (t.value_of(&keys), t.random.bool());
        let hidden =
            |random: &mut fastrand::Rng, i: usize| (blind && i < length) || random.u8(..4) == 0;
        let pairs = [queries, keys];
        let flags = t.input_of(Bool, &pairs, |random, i| f64::from(!hidden(random, i)))?;
        let mask = t.input_of(F32, &pairs, |random, i| {
            if hidden(random, i) { f64::NEG_INFINITY } else { random.f64() }
        })?;
        let (form, filler) = (t.pick(..4), t.b.scalar_like(q, f64::NEG_INFINITY)?);
        let hide = |b: &mut GraphBuilder, scores| match form {
            0 => b.add(scores, mask),
            1 => b.select(flags, scores, filler).and_then(|kept| b.add(mask, kept)),
            2 => b.add(scores, mask).and_then(|sum| b.select(flags, filler, sum)),
            _ => Ok(scores),
        };
        let y = spelled_out(&mut t.b, [q, k, v], hide, case % 3 > 0)?;
        t.check_within(&format!("case {case}, form {form}"), y, Tolerance::OfEach(1e-5, 1e-5))
    });
}

#[test]
fn attention_reads_the_cache_where_it_is() {
    let types = ["f32[b,6,n,16]", "f32[b,2,t,16]", "f32[b,2,t,16]", "bool[n,t]"];
    let attention = graph(&types, |b, x| {
        let filler = b.scalar_like(x[0], -1e9)?;
        spelled_out(b, [x[0], x[1], x[2]], |b, scores| b.select(x[3], scores, filler), true)
    });
    // The first kernel makes the mask.
    assert_eq!(
        kernels(&Model::from(attention.unwrap()), &options()),
        "pointwise attention_parts attention"
    );
}

/// One layer whose `use_cache` says whether it has a `past`, and `known` keys of the `memory`.
fn merged_decoder() -> Model {
    let branch = |cache: &str, keys: &str| {
        let onnx = Onnx::new(17).nodes("new = MatMul(x, w)").node(cache, &[("axis", Int(1))]);
        onnx.nodes(&format!("keys = {keys}; mixed = MatMul(new, keys); logits = MatMul(mixed, v)"))
            .output("logits, present")
    };
    let later = branch("present = Concat(past, new)", "Neg(known)");
    let first = branch("present = Concat(new)", "Relu(memory)");
    let model = Onnx::new(17)
        .input("x", "f32[batch,length,8]")
        .input("memory", "f32[batch,8,m]")
        .input("past", "f32[batch,past_length,8]")
        .input("known", "f32[batch,8,m]")
        .input("use_cache", "bool[1]")
        .constant("w", noise(&[8, 8], 1))
        .constant("v", noise(&[5, 4], 2))
        .node(
            "logits, present = If(use_cache)",
            &[("then_branch", Branch(&later)), ("else_branch", Branch(&first))],
        );
    model.output("logits, present").import().unwrap()
}

#[test]
fn one_bundle_of_a_merged_decoder_feeds_its_cache_back_on_the_device() {
    let (folder, model) = (tempfile::tempdir().unwrap(), merged_decoder());
    let [bundle, text] = ["decoder.knok", "decoder.kir"].map(|name| folder.path().join(name));
    model.save_bundle(&bundle, &[Backend::LlvmCpu], &options()).unwrap();
    model.save_ir(&text, &options()).unwrap();
    let (session, graph) =
        (Session::load(&bundle).unwrap(), Model::open(&text).unwrap().graph().unwrap());

    let memory = session.to_device(&noise(&[2, 8, 5], 3)).unwrap();
    // Before the first call the cache is a stand-in, whose length need not be the memory's.
    let (mut past, mut known) =
        (Value::from(noise(&[2, 1, 8], 4)), Value::from(noise(&[2, 8, 0], 5)));
    let mut caches = Vec::new();
    for step in 0..40 {
        let x = noise(&[2, if step == 0 { 3 } else { 1 }, 8], step);
        let inputs =
            [x.into(), memory.clone(), past, known, Tensor::new([1], [step > 0]).unwrap().into()];
        let outputs = session.run_in_order(&inputs).unwrap();
        let expected = graph.evaluate(&inputs.map(|value| value.to_tensor().unwrap())).unwrap();
        assert_close(&outputs["logits"].to_tensor().unwrap(), &expected[0]);
        assert!(outputs["present"].is_on_device());
        (past, known) = (outputs["present"].clone(), memory.clone());
        caches.push((past.clone(), expected[1].clone()));
    }
    // Neither later calls nor the end of the session touch a result.
    drop(session);
    for (cache, expected) in caches {
        assert_close(
            &Tensor::new(cache.shape(), cache.as_slice::<f32>().unwrap()).unwrap(),
            &expected,
        );
    }
}

#[test]
fn a_rule_inside_a_branch_names_its_node() {
    let session = merged_decoder().compile_with(&options().symbolic(true)).unwrap();
    let [x, memory, past, known] =
        [[1, 1, 8], [1, 8, 5], [1, 1, 8], [1, 8, 6]].map(|shape| noise(&shape, 0));
    let error = session.run_in_order([x, memory, past, known, Tensor::new([1], [true]).unwrap()]);
    assert_mentions(error.unwrap_err(), &["node \"logits\"", "\"m.cached\" == 5"]);
}

#[test]
fn a_small_output_does_not_keep_a_large_one_alive() {
    let model = Onnx::new(17).input("x", "f32[n]").nodes("large = Neg(x)");
    let model = model.node("small = ReduceMax(x)", &[("keepdims", Int(0))]);
    let model = model.output("large, small").import().unwrap();
    // Only plain linalg puts both into one allocation.
    for has_own_buffer in [true, false] {
        let session = model.compile_with(&options().kernels(has_own_buffer)).unwrap();
        let outputs = session.run_in_order([noise(&[1000], 0)]).unwrap();
        assert_eq!([0, 1].map(|output| outputs[output].is_on_device()), [true, has_own_buffer]);
    }
}

#[test]
fn a_tensor_on_the_device_is_not_copied_and_serves_other_sessions() {
    let same = Model::from(graph(&["f32[n]"], |_, x| Ok(x[0])).unwrap());
    let [one, other] = [0, 1].map(|_| same.compile_with(&options()).unwrap());
    let tensor = noise(&[1000], 0);
    let first = one.run_in_order([&tensor]).unwrap()[0].clone();
    let second = one.run_in_order([&first]).unwrap()[0].clone();
    assert!(first.is_on_device());
    assert_eq!(second.as_bytes().unwrap().as_ptr(), first.as_bytes().unwrap().as_ptr());
    assert_mentions(first.as_slice::<i32>().unwrap_err(), &["holds f32, not i32"]);
    assert_eq!(other.run_in_order([second]).unwrap()[0].to_tensor().unwrap(), tensor);
}

#[test]
fn any_number_of_results_may_stay_on_the_device() {
    let negate = Model::from(graph(&["f32[n]"], |b, x| b.neg(x[0])).unwrap());
    let session = negate.compile_with(&options()).unwrap();
    let run =
        |value: u32| session.run_in_order([Tensor::new([1], [value as f32]).unwrap()]).unwrap();
    let results: Vec<_> = (0..70_000).map(run).collect();
    for (value, outputs) in results.iter().enumerate() {
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [-(value as f32)]);
    }
}

/// IREE's VM can mix up such numbers, and would then hand a kernel a wrong size.
#[test]
fn no_jump_passes_32_bit_and_64_bit_numbers_together() {
    let mlir = merged_decoder().to_mlir(&options()).unwrap();
    let flags = [
        "--iree-preprocessing-pass-pipeline=builtin.module(util.func(convert-scf-to-cf))",
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-stack-allocation-limit=262144",
        "--compile-to=vm",
    ];
    let module = IreeCompiler::find().unwrap().compile(
        mlir.as_bytes(),
        &flags.map(String::from),
        Duration::from_secs(600),
    );
    let module = String::from_utf8(module.unwrap()).unwrap();
    let main = module.split("vm.func private @").find(|text| text.starts_with("main")).unwrap();
    let blocks: Vec<_> = main.lines().filter(|line| line.trim_start().starts_with("^bb")).collect();
    assert!(blocks.len() > 2);
    assert_eq!(blocks.iter().find(|block| block.contains(": i64")), None);
}
