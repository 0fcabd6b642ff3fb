//! Sequences and optionals, inside a model and at its edges.

use knok_run::{Backend, Model, Session, Tensor, Value};

use crate::support::onnx::Attribute::{Graph, Int};
use crate::support::onnx::Onnx;
use crate::support::{assert_mentions, counting, floats, list, options, row};

#[test]
fn a_loop_fills_a_sequence() {
    let body = Onnx::new(17)
        .parameters("round, going, so_far")
        .nodes("part = SequenceAt(parts, round); twice = Add(part, part); next = SequenceInsert(so_far, twice, first)")
        .output("going, next");
    Onnx::new(17)
        .input("x", "f32[3,n]")
        .list("sizes", &[1, 2])
        .constant("first", Tensor::scalar(0_i64))
        .nodes("parts = SplitToSequence(x, sizes); count = SequenceLength(parts); empty = SequenceEmpty()")
        .node("all = Loop(count, , empty)", &[("body", Graph(&body))])
        .node("y = ConcatFromSequence(all)", &[("axis", Int(0))])
        .output("y")
        .assert_gives(&[counting(&[3, 1])], &[floats(&[3, 1], &[2.0, 4.0, 0.0])]);
}

#[test]
fn an_input_sequence_has_any_length_and_its_tensors_their_own_sizes() {
    let negate = Onnx::new(17).parameters("x").nodes("y = Neg(x)").output("y");
    let model = Onnx::new(17).input("xs", "f32[n]").in_sequence();
    let session =
        model.node("ys = SequenceMap(xs)", &[("body", Graph(&negate))]).output("ys").session();
    for length in [0, 2] {
        let given = [row(&[1.0]), row(&[2.0, 3.0])].into_iter().take(length);
        let outputs = session.run([("xs", Value::sequence(given))]).unwrap();
        assert_eq!(
            outputs["ys"].as_sequence().unwrap(),
            &[row(&[-1.0]), row(&[-2.0, -3.0])][..length]
        );
        assert_mentions(outputs["ys"].to_tensor().unwrap_err(), &["a sequence"]);
    }
    assert_mentions(session.run([("xs", row(&[1.0]))]).unwrap_err(), &["\"xs\"", "sequence"]);
    assert_mentions(
        session.run([("xs", Value::sequence([list(&[1])]))]).unwrap_err(),
        &["\"xs\"", "f32"],
    );
}

#[test]
fn an_optional_input_may_hold_nothing() {
    let then = Onnx::new(18).nodes("held = OptionalGetElement(bias); z = Add(x, held)").output("z");
    let otherwise = Onnx::new(18).nodes("z = Identity(x)").output("z");
    let session = Onnx::new(18)
        .input("x", "f32[1]")
        .input("bias", "f32[1]")
        .optional()
        .nodes("has = OptionalHasElement(bias)")
        .node("y = If(has)", &[("then_branch", Graph(&then)), ("else_branch", Graph(&otherwise))])
        .output("y, bias")
        .session();
    for (bias, y) in [(Value::none(), 1.0), (row(&[2.0]).into(), 3.0)] {
        let outputs = session.run_in_order([&row(&[1.0]).into(), &bias]).unwrap();
        assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [y]);
        assert_eq!(outputs["bias"].is_none(), bias.is_none());
    }
    assert_mentions(session.run_in_order([Value::none(), Value::none()]).unwrap_err(), &["\"x\""]);
}

#[test]
fn a_bundle_and_a_text_keep_sequences_among_their_outputs() {
    let model = Onnx::new(17).input("x", "f32[2]").nodes("parts = SplitToSequence(x); y = Neg(x)");
    let (model, folder) =
        (model.output("parts, y").import().unwrap(), tempfile::tempdir().unwrap());
    let (bundle, text) = (folder.path().join("parts.knok"), folder.path().join("parts.kir"));
    model.save_bundle(&bundle, &[Backend::LlvmCpu], &options()).unwrap();
    model.save_ir(&text, &options()).unwrap();
    for session in [Session::load(bundle), Model::open(text).unwrap().compile_with(&options())] {
        let outputs = session.unwrap().run_in_order([row(&[1.0, 2.0])]).unwrap();
        assert_eq!(outputs["parts"].as_sequence().unwrap(), [row(&[1.0]), row(&[2.0])]);
        assert_eq!(outputs[1].as_slice::<f32>().unwrap(), [-1.0, -2.0]);
    }
}
