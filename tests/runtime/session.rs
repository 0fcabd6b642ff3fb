//! The library's calls: validation, symbolic sizes, faults in the data, and threads.

use knok_run::{Backend, Error, GraphBuilder, ImportError, InputError, Model, Session, Tensor};

use crate::support::onnx::Attribute::{Int, Ints, Text};
use crate::support::onnx::{Onnx, exported_transformer_layer};
use crate::support::{
    assert_close, assert_mentions, counting, floats, graph, integers, noise, options, ty,
};

fn compile(graph: knok_run::Graph) -> Session {
    Model::from(graph).compile_with(&options()).unwrap()
}

fn layer_inputs(batch: usize, length: usize) -> [Tensor; 2] {
    let mask: Vec<i64> =
        (0..batch * length).map(|i| i64::from(i % length <= length - 1 - i / length)).collect();
    [noise(&[batch, length, 8], 1), integers(&[batch, length], &mask)]
}

#[test]
fn inputs_are_checked_before_the_call() {
    let model = Model::from(graph(&["f32[n,2]", "f32[n,1]"], |b, x| b.add(x[0], x[1])).unwrap());
    for options in [options(), options().symbolic(true), options().symbolic(false)] {
        let session = model.compile_with(&options).unwrap();
        let refusal = |inputs: &[(&str, Tensor)]| session.run(inputs.to_vec()).unwrap_err();
        let (first, second) = (("x0", counting(&[3, 2])), ("x1", counting(&[3, 1])));
        let with = |tensor| refusal(&[first.clone(), ("x1", tensor)]);

        assert_mentions(
            refusal(std::slice::from_ref(&first)),
            &["input \"x1\" is missing", "f32[n,1]"],
        );
        assert_mentions(refusal(&[("z", counting(&[1]))]), &["no input \"z\"", "\"x0\", \"x1\""]);
        assert_mentions(refusal(&[first.clone(), first.clone()]), &["\"x0\" was given twice"]);
        assert_mentions(
            session.run_in_order([&first.1]).unwrap_err(),
            &["expected 2 inputs", "got 1"],
        );
        assert_mentions(
            with(integers(&[3, 1], &[0; 3])),
            &["input \"x1\": expected f32[n,1], but got i64[3,1]", "element type"],
        );
        assert_mentions(with(counting(&[3])), &["got f32[3]", "rank"]);
        assert_mentions(with(counting(&[3, 2])), &["axis 1 must have size 1"]);
        assert_mentions(with(counting(&[4, 1])), &["n is 3 in input \"x0\""]);
        assert!(
            matches!(with(counting(&[4, 1])), Error::Input(InputError::Type { name, .. }) if name == "x1")
        );

        let outputs = session.run([second, first]).unwrap();
        assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [0.0, 1.0, 3.0, 4.0, 6.0, 7.0]);
        assert_eq!(outputs[0].shape(), [3, 2]);
    }
}

#[test]
fn by_default_one_compile_runs_attention_at_any_length() {
    let model = exported_transformer_layer().import().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let session = model.compile_with(&options().cache_dir(cache.path())).unwrap();
    for (batch, length) in [(1, 5), (3, 17), (2, 300), (1, 1), (0, 4), (2, 0), (0, 0)] {
        let inputs = layer_inputs(batch, length);
        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
        assert_close(&found, &model.graph().unwrap().evaluate(&inputs).unwrap()[0]);
    }
    assert_eq!(cache.path().join("programs").read_dir().unwrap().count(), 1);
}

#[test]
fn on_request_each_shape_is_compiled_once_and_shares_the_weights() {
    let model = exported_transformer_layer().import().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let session = model.compile_with(&options().symbolic(false).cache_dir(cache.path())).unwrap();
    let files = |folder| cache.path().join(folder).read_dir().unwrap().count();
    let counts = [(1, 5), (2, 9), (1, 5)].map(|(batch, length)| {
        let inputs = layer_inputs(batch, length);
        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
        assert_close(&found, &model.graph().unwrap().evaluate(&inputs).unwrap()[0]);
        (files("programs"), files("blobs"))
    });
    // A second shape adds its manifest and its code.
    assert_eq!(counts[1..], [(2, counts[0].1 + 2); 2]);
}

#[test]
fn a_call_that_breaks_an_assumption_is_compiled_for_itself_or_names_the_node() {
    let model = Onnx::new(17).input("a", "f32[n]").input("b", "f32[m]").list("pairs", &[-1, 2]);
    let model =
        model.nodes("sum = Add(a, b); rows = Reshape(sum, pairs)").output("rows").import().unwrap();
    let run = |session: &Session, n, m| session.run_in_order([counting(&[n]), counting(&[m])]);
    let [usual, strict] =
        [options(), options().symbolic(true)].map(|options| model.compile_with(&options).unwrap());
    assert_eq!(run(&usual, 4, 1).unwrap()[0].to_tensor().unwrap(), counting(&[2, 2]));
    assert_mentions(run(&strict, 4, 1).unwrap_err(), &["node \"sum\"", "m is 1 and n is 4"]);
    for session in [&usual, &strict] {
        assert_mentions(run(session, 4, 2).unwrap_err(), &["node \"sum\""]);
        assert_mentions(run(session, 3, 3).unwrap_err(), &["node \"rows\""]);
    }
}

#[test]
fn what_iree_cannot_do_for_symbolic_sizes_still_runs_by_default() {
    let model = Onnx::new(20).input("x", "f32[n,c,h,w]").input("grid", "f32[n,rows,columns,2]");
    let model = model.node("y = GridSample(x, grid)", &[("mode", Text("cubic"))]).output("y");
    let inputs = [noise(&[1, 2, 5, 4], 0), noise(&[1, 3, 2, 2], 1)];
    let found = model.session().run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
    assert_close(&found, &model.evaluate(&inputs)[0]);
}

#[test]
fn a_symbol_that_can_have_one_size_is_still_checked() {
    let dense = graph(&["f32[n,channels]"], |b, x| {
        let weights = b.constant(counting(&[3, 2]));
        b.name("dense").matmul(x[0], weights)
    });
    let session = compile(dense.unwrap());
    assert_eq!(session.inputs()[0].ty, ty("f32[n,channels]"));
    assert_eq!(
        session.run_in_order([counting(&[1, 3])]).unwrap()[0].as_slice::<f32>().unwrap(),
        [10.0, 13.0]
    );
    assert_mentions(
        session.run_in_order([counting(&[1, 4])]).unwrap_err(),
        &["node \"dense\"", "channels is 4"],
    );
}

#[test]
fn the_last_element_of_a_symbolic_axis_broadcasts() {
    let model = Onnx::new(17).input("x", "f32[n]").list("start", &[-1]).list("end", &[i64::MAX]);
    let model = model.nodes("last = Slice(x, start, end); y = Sub(last, x)").output("y");
    model.assert_gives(&[counting(&[3])], &[floats(&[3], &[2.0, 1.0, 0.0])]);
    model.assert_runs(&[counting(&[0])], &[counting(&[0])]);
}

#[test]
fn a_length_among_the_inputs_of_a_symbolic_model_takes_no_compile_of_its_own() {
    let model = Onnx::new(17).input("x", "f32[n]").input("length", "i64[1]").list("start", &[0]);
    let model = model.nodes("y = Slice(x, start, length)").output("y").import().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let session = model.compile_with(&options().cache_dir(cache.path())).unwrap();
    for (size, length, kept) in [(5, 2, 2), (9, -3, 6), (4, 100, 4), (3, 0, 0)] {
        let outputs = session.run_in_order([counting(&[size]), integers(&[1], &[length])]).unwrap();
        assert_eq!(outputs[0].to_tensor().unwrap(), counting(&[kept]));
    }
    assert_eq!(cache.path().join("programs").read_dir().unwrap().count(), 1);
}

#[test]
fn an_input_with_no_elements_may_have_a_symbol_that_allows_one_size() {
    let joined = graph(&["f32[n,0]", "f32[2,3]"], |b, x| b.concat(&[x[1], x[0]], 1));
    let outputs = compile(joined.unwrap()).run_in_order([counting(&[2, 0]), counting(&[2, 3])]);
    assert_eq!(outputs.unwrap()[0].to_tensor().unwrap(), counting(&[2, 3]));
}

#[test]
fn an_input_with_no_elements_still_binds_its_symbols() {
    let model =
        Model::from(graph(&["f32[n,0]"], |b, x| b.reduce_product(x[0], &[1], false)).unwrap());
    let session = model.compile_with(&options().symbolic(true)).unwrap();
    assert_eq!(
        session.run_in_order([counting(&[2, 0])]).unwrap()[0].as_slice::<f32>().unwrap(),
        [1.0; 2]
    );
}

fn twelve_pools(dilation: &[i64]) -> Onnx {
    let mut model = Onnx::new(17).input("x0", "f32[1,1,n]");
    for layer in 0..12 {
        let attributes = [
            ("kernel_shape", Ints(&[3])),
            ("strides", Ints(&[2])),
            ("pads", Ints(&[1, 2])),
            ("ceil_mode", Int(1)),
            ("dilations", Ints(dilation)),
        ];
        model = model.node(&format!("x{} = MaxPool(x{layer})", layer + 1), &attributes);
    }
    model.output("x12")
}

#[test]
fn a_pool_that_is_empty_along_one_axis_still_needs_its_window_to_fit_the_others() {
    let window = [("kernel_shape", Ints(&[4, 4])), ("strides", Ints(&[2, 3]))];
    let model = Onnx::new(17).input("x", "f32[1,1,n,1]").node("y = MaxPool(x)", &window);
    let session = model.output("y").session();
    assert_eq!(session.run_in_order([counting(&[1, 1, 6, 1])]).unwrap()[0].shape(), [1, 1, 2, 0]);
    assert_mentions(session.run_in_order([counting(&[1, 1, 3, 1])]).unwrap_err(), &["node \"y\""]);
}

#[test]
fn pools_that_round_up_stay_symbolic() {
    twelve_pools(&[1]).assert_gives(&[counting(&[1, 1, 100])], &[floats(&[1, 1, 2], &[99.0; 2])]);
}

#[test]
fn sizes_whose_formulas_grow_too_long_are_computed_by_the_call() {
    let ones = floats(&[1, 1, 5000], &[1.0; 5000]);
    let outputs = twelve_pools(&[2]).bundled().run_in_order([ones]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [1.0; 2]);
}

#[test]
fn a_pinned_size_is_enforced_and_an_unknown_one_refused() {
    let model = Model::from(graph(&["f32[n]"], |b, x| b.neg(x[0])).unwrap());
    let session = model.compile_with(&options().dim("n", 2)).unwrap();
    assert_mentions(
        session.run_in_order([counting(&[3])]).unwrap_err(),
        &["expected f32[2], but got f32[3]"],
    );
    assert_mentions(
        model.compile_with(&options().dim("m", 2)).unwrap_err(),
        &["no symbolic size \"m\"", "\"n\""],
    );
}

#[test]
fn an_index_out_of_range_names_its_node() {
    let lookups = graph(&["i64[2]", "u64[]"], |b, x| {
        let table = b.constant(counting(&[30]));
        let words = b.name("words").gather(table, x[0], 0)?;
        let kinds = b.name("kinds").gather(table, x[1], 0)?;
        b.add(words, kinds)
    });
    let session = compile(lookups.unwrap());
    let run = |words: [i64; 2], kind: u64| {
        session.run_in_order([integers(&[2], &words), Tensor::scalar(kind)])
    };
    assert_mentions(
        run([0, 30], 0).unwrap_err(),
        &["node \"words\": index 30 is out of range for an axis of size 30"],
    );
    assert_mentions(run([-31, 0], 77).unwrap_err(), &["node \"words\": index -31"]);
    assert_mentions(run([i64::MIN, 0], 0).unwrap_err(), &["node \"words\"", "far out of range"]);
    assert_mentions(run([0, 0], u64::MAX).unwrap_err(), &["node \"kinds\"", "far out of range"]);
    assert_eq!(run([-30, 29], 1).unwrap()[0].as_slice::<f32>().unwrap(), [1.0, 30.0]);
}

#[test]
fn a_zero_divisor_fails_only_in_the_branch_that_runs() {
    let guarded = graph(&["bool[]", "i32[]"], |b, x| {
        Ok(b.if_else(x[0], |b| Ok(vec![b.name("ratio").div(x[1], x[1])?]), |_| Ok(vec![x[1]]))?[0])
    });
    let session = compile(guarded.unwrap());
    let run = |divide: bool| session.run_in_order([Tensor::scalar(divide), Tensor::scalar(0_i32)]);
    assert_mentions(run(true).unwrap_err(), &["node \"ratio\": integer division by zero"]);
    assert_eq!(run(false).unwrap()[0].as_slice::<i32>().unwrap(), [0]);
}

#[test]
fn an_input_that_decides_a_shape_is_specialised_on_and_data_is_not() {
    let model = Onnx::new(17)
        .input("x", "f32[6]")
        .input("shape", "i64[2]")
        .nodes("y = Reshape(x, shape)")
        .output("y");
    let model = model.import().unwrap();
    assert!(matches!(model.graph(), Err(Error::Import(ImportError::Undecided { .. }))));
    let cache = tempfile::tempdir().unwrap();
    let session = model.compile_with(&options().cache_dir(cache.path())).unwrap();
    for (seed, shape, expected) in [(0, [2, 3], [2, 3]), (1, [-1, 1], [6, 1]), (2, [2, 3], [2, 3])]
    {
        let outputs = session.run_in_order([noise(&[6], seed), integers(&[2], &shape)]).unwrap();
        assert_eq!(outputs[0].to_tensor().unwrap(), noise(&expected, seed));
    }
    assert_eq!(cache.path().join("programs").read_dir().unwrap().count(), 2);
}

#[test]
fn inputs_and_constants_can_be_outputs_under_any_name() {
    let name = "\"}) \\ \n\u{0}\u{1b}[2J é";
    let mut b = GraphBuilder::new();
    let (x, constant) = (b.input(name, ty("f32[20]")).unwrap(), b.constant(noise(&[20], 0)));
    let sum = b.name(name).add(x, x).unwrap();
    for value in [x, constant, sum, x] {
        b.output(name, value).unwrap();
    }
    let outputs = compile(b.finish().unwrap()).run([(name, floats(&[20], &[1.0; 20]))]).unwrap();
    let tensors: Vec<Tensor> =
        outputs.iter().map(|(_, value)| value.to_tensor().unwrap()).collect();
    let [ones, twos] = [1.0, 2.0].map(|value| floats(&[20], &[value; 20]));
    assert_eq!(tensors, [ones.clone(), noise(&[20], 0), twos, ones]);
    assert!(outputs.get(name).is_some() && outputs.get("other").is_none());
}

#[test]
fn threads_share_a_session() {
    let model = exported_transformer_layer().import().unwrap();
    let (session, graph) =
        (model.compile_with(&options().threads(3)).unwrap(), model.graph().unwrap());
    assert_eq!(session.threads(), 3);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (session, graph) = (&session, &graph);
            scope.spawn(move || {
                let (batch, length) = (1 + thread as usize % 3, 3 + 5 * thread as usize);
                let [_, mask] = layer_inputs(batch, length);
                let inputs = [noise(&[batch, length, 8], thread), mask];
                let expected = graph.evaluate(&inputs).unwrap();
                for _ in 0..50 {
                    assert_close(
                        &session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap(),
                        &expected[0],
                    );
                }
            });
        }
    });
}

#[test]
fn what_the_machine_cannot_do_is_said() {
    let model = Model::from(graph(&["f64[2]"], |b, x| b.name("flip").neg(x[0])).unwrap());
    assert_mentions(
        model.to_mlir(&options().backend(Backend::MetalSpirv)).unwrap_err(),
        &["node \"flip\"", "no f64"],
    );
    assert_mentions(model.compile_with(&options().threads(0)).unwrap_err(), &["1 to 64"]);
    let foreign = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86-64-v3" };
    let error = model.compile_with(&options().target(foreign)).unwrap_err();
    assert_mentions(&error, &[foreign, "this CPU lacks"]);
    assert!(matches!(error, Error::Device(_)));
}

#[test]
fn compiler_and_runtime_are_one_release_of_iree() {
    assert_eq!(knok_run_toolchain::IREE_VERSION, knok_run_runtime::IREE_VERSION);
}

#[test]
fn opening_a_session_does_not_disturb_the_calls_of_another() {
    let layers = graph(&["f32[n,8]"], |b, x| (0..200).try_fold(x[0], |x, _| b.softmax(x, -1)));
    let (model, folder) = (Model::from(layers.unwrap()), tempfile::tempdir().unwrap());
    let bundle = folder.path().join("negate.knok");
    let negate = Model::from(graph(&["f32[n]"], |b, x| b.neg(x[0])).unwrap());
    negate.save_bundle(&bundle, &[Backend::LlvmCpu], &options()).unwrap();
    let session = model.compile_with(&options().threads(1)).unwrap();
    std::thread::scope(|scope| {
        let opener = scope.spawn(|| {
            for _ in 0..3000 {
                Session::load_with(&bundle, &options().threads(1)).unwrap();
            }
        });
        while !opener.is_finished() {
            session.run_in_order([noise(&[1, 8], 0)]).unwrap();
        }
    });
}
