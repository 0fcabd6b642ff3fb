//! How models are read, and how bad ones are refused.

use knok_run::{Error, GraphBuilder, ImportError, Window};
use onnx_protobuf::TensorProto;

use crate::support::onnx::Attribute::{Float, Graph, Ints, Text};
use crate::support::onnx::{Onnx, exported_transformer_layer, tensor_proto};
use crate::support::{assert_mentions, counting, noise, ty};

#[test]
fn a_network_built_by_hand_prints_like_the_imported_one() -> knok_run::Result<()> {
    let [kernel, bias, dense] = [noise(&[4, 1, 3, 3], 0), noise(&[4], 1), noise(&[64, 10], 2)];
    let imported = Onnx::new(17)
        .input("picture", "f32[batch,1,8,8]")
        .constant("kernel", kernel.clone())
        .constant("bias", bias.clone())
        .constant("dense", dense.clone())
        .node("conv = Conv(picture, kernel, bias)", &[("pads", Ints(&[1, 0, 1, 2])), ("strides", Ints(&[2, 2]))])
        .nodes("relu = Relu(conv); flat = Flatten(relu); scores = MatMul(flat, dense); classes = Softmax(scores)")
        .output("classes")
        .import()?;

    let mut b = GraphBuilder::new();
    let picture = b.input("picture", ty("f32[batch,1,8,8]"))?;
    let [kernel, bias, dense] = [kernel, bias, dense].map(|tensor| b.constant(tensor));
    let window = Window::new().padding([(1, 1), (0, 2)]).strides([2, 2]);
    let x = b.name("conv").conv2d(picture, kernel, Some(bias), &window, 1)?;
    let x = b.name("relu").relu(x)?;
    let x = b.name("flat").reshape(x, [-1, 64])?;
    let x = b.name("scores").matmul(x, dense)?;
    let x = b.name("classes").softmax(x, -1)?;
    b.output("classes", x)?;

    let text = b.finish()?.to_string();
    assert_eq!(imported.graph()?.to_string(), text);
    assert_mentions(
        text,
        &["f32[batch,4,4,4] = conv(%0, %1) channels_first", "f32[batch,10] = softmax("],
    );
    Ok(())
}

#[test]
fn all_unsupported_operators_are_listed_at_once_with_counts() {
    let branch = Onnx::new(17).nodes("inner = Frobnicate(x)").output("inner");
    let error = Onnx::new(17)
        .input("x", "bool[]")
        .nodes("a = Frobnicate(x); b = com.example.Relu(a); c = Gelu(b)")
        .node("y = If(x)", &[("then_branch", Graph(&branch)), ("else_branch", Graph(&branch))])
        .output("y")
        .import()
        .unwrap_err();
    assert_mentions(
        &error,
        &["Frobnicate (3 nodes, opset 17)", "Gelu (1 node, opset 17)", "com.example.Relu (1 node"],
    );
    assert!(
        matches!(error, Error::Import(ImportError::UnsupportedOperators(list)) if list.len() == 3)
    );
}

#[test]
fn nothing_in_a_node_is_silently_ignored() {
    let refusal = |opset, node, attributes: &[_]| {
        Onnx::new(opset)
            .input("x", "f32[1,1,4]")
            .node(node, attributes)
            .output("y")
            .import()
            .unwrap_err()
    };
    assert_mentions(
        refusal(17, "y = Relu(x)", &[("alpha", Float(1.0))]),
        &["node \"y\" (Relu, opset 17)", "attribute \"alpha\""],
    );
    assert_mentions(
        refusal(18, "y = ReduceMean(x)", &[("axes", Ints(&[0]))]),
        &["attribute \"axes\""],
    );
    assert_mentions(
        refusal(17, "y = Softmax(x)", &[("axis", Float(1.0))]),
        &["must be of type Int"],
    );
    assert_mentions(
        refusal(20, "y = Gelu(x)", &[("approximate", Text("fast"))]),
        &["\"fast\" is not supported"],
    );
    assert_mentions(refusal(17, "y = Relu(x, x)", &[]), &["input 1"]);
    assert_mentions(refusal(17, "y, more = Relu(x)", &[]), &["output 1 (\"more\")"]);
    assert_mentions(refusal(99, "y = Relu(x)", &[]), &["Relu (1 node, opset 99)"]);
}

#[test]
fn an_error_names_the_node_and_its_inputs() {
    let model = Onnx::new(17)
        .input("x", "f32[1,32,5,5]")
        .constant("w", counting(&[2, 64, 1, 1]))
        .nodes("conv = Conv(x, w)");
    let error = model.output("conv").import().unwrap_err();
    assert_mentions(
        error,
        &[
            "node \"conv\" (Conv, opset 17): the weights expect 64 channels",
            "\"x\" is f32[1,32,5,5]",
        ],
    );
}

#[test]
fn broken_graphs_are_refused() {
    let refusal =
        |nodes| Onnx::new(17).input("x", "f32[2]").nodes(nodes).output("y").import().unwrap_err();
    assert_mentions(refusal("y = Add(x, z); z = Neg(y)"), &["cycle"]);
    assert_mentions(refusal("y = Add(x, z)"), &["nothing defines its input \"z\""]);
    assert_mentions(refusal("z = Neg(x)"), &["nothing defines the output \"y\""]);
    assert_mentions(refusal("y = Neg(x); y = Abs(x)"), &["two nodes define"]);
    let short = TensorProto { dims: vec![3], ..tensor_proto("w", &counting(&[2])) };
    assert_mentions(
        Onnx::new(17).initializer(short).output("w").import().unwrap_err(),
        &["initializer \"w\"", "takes 12 bytes"],
    );
}

#[test]
fn files_that_are_no_model_say_what_they_are() {
    let refusal = |bytes: &[u8]| knok_run::import_onnx_bytes(bytes).unwrap_err();
    assert_mentions(refusal(b""), &["not an ONNX model", "empty"]);
    assert_mentions(
        refusal(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
        &["Git LFS pointer"],
    );
    assert_mentions(refusal(&exported_transformer_layer().bytes()[..900]), &["truncated"]);
}

#[test]
fn a_damaged_model_never_panics() {
    let digits = std::fs::read(crate::support::repository().join("models/digits.onnx")).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let mut refused = 0;
    for original in [exported_transformer_layer().bytes(), digits] {
        for _ in 0..1500 {
            let mut bytes = original.clone();
            // The nodes come first in a file.
            let place = random.usize(..bytes.len().min(3000));
            bytes[place] = [0, 1, 2, 3, 0x7f, 0xff, random.u8(..)][random.usize(..7)];
            refused += usize::from(knok_run::import_onnx_bytes(bytes).is_err());
        }
    }
    assert!((1000..3000).contains(&refused), "{refused}");
}

#[test]
fn shapes_that_the_graph_computes_stay_symbolic() {
    let graph = exported_transformer_layer().import().unwrap().graph().unwrap();
    assert_eq!(graph.outputs()[0].ty, ty("f32[batch,length,8]"));
    assert_mentions(&graph, &["f32[batch,2,length,length] = softmax"]);
}
