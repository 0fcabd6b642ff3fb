//! Ranks, sequence lengths and broadcasts that a model's data decides. One bundle serves all of them.

use knok_run::{Tensor, Value};

use crate::support::onnx::Attribute::{Graph, Int};
use crate::support::onnx::{Onnx, run};
use crate::support::{assert_mentions, counting, floats, integers, list, row};

/// Defines `kept`, the positive elements of `x`.
fn positives() -> Onnx {
    let model = Onnx::new(17).input("x", "f32[n]").constant("zero", Tensor::scalar(0.0_f32));
    model.nodes("is_kept = Greater(x, zero); kept = Compress(x, is_kept)")
}

#[test]
fn a_squeeze_with_no_axes_gives_the_rank_that_the_data_asks_for() {
    let model = positives().input("m", "f32[a,b]");
    let session =
        model.nodes("one = Squeeze(kept); y = Neg(one); z = Squeeze(m)").output("y, z").bundled();
    let cases: [(&[f32], _, _, &[usize]); 4] = [
        (&[3.0, -1.0], Tensor::scalar(-3.0_f32), [1, 1], &[]),
        (&[3.0, 2.0], row(&[-3.0, -2.0]), [1, 3], &[3]),
        (&[-1.0], row(&[]), [2, 3], &[2, 3]),
        (&[4.0], Tensor::scalar(-4.0_f32), [2, 1], &[2]),
    ];
    for (x, y, given, squeezed) in cases {
        assert_eq!(run(&session, &[row(x), counting(&given)]), [y, counting(squeezed)]);
    }
}

#[test]
fn a_rank_that_the_rest_of_the_model_cannot_take_fails_only_its_call() {
    let model = positives().nodes("one = Squeeze(kept)");
    let session = model.node("y = Concat(one, x)", &[("axis", Int(0))]).output("y").bundled();
    assert_mentions(session.run_in_order([row(&[1.0, -2.0])]).unwrap_err(), &["node \"one\""]);
    assert_eq!(run(&session, &[row(&[1.0, 2.0])]), [row(&[1.0, 2.0, 1.0, 2.0])]);
}

#[test]
fn branches_of_different_ranks_may_reach_the_outputs_and_later_nodes() {
    let choice = |node: &str| Onnx::new(17).nodes(node).output("r");
    let (flat, total) = (choice("r = Identity(kept)"), choice("r = Flatten(kept)"));
    let model = positives().nodes("sum = ReduceSum(x); is_up = Greater(sum, zero)");
    let model = model
        .node("y = If(is_up)", &[("then_branch", Graph(&flat)), ("else_branch", Graph(&total))]);
    let session = model.nodes("shape = Shape(y)").output("y, shape").bundled();
    assert_eq!(run(&session, &[row(&[1.0, 2.0])]), [row(&[1.0, 2.0]), list(&[2])]);
    assert_eq!(
        run(&session, &[row(&[1.0, 2.0, -9.0])]),
        [floats(&[2, 1], &[1.0, 2.0]), list(&[2, 1])]
    );
}

#[test]
fn a_count_of_one_broadcasts_and_other_counts_must_match() {
    let model =
        positives().nodes("is_low = Less(x, zero); low = Compress(x, is_low); y = Add(kept, low)");
    let session = model.nodes("size = Shape(low); z = Expand(kept, size)").output("y, z").bundled();
    assert_eq!(run(&session, &[row(&[5.0, -1.0, -2.0])]), [row(&[4.0, 3.0]), row(&[5.0; 2])]);
    assert_eq!(run(&session, &[row(&[5.0, 7.0, -2.0])]), [row(&[3.0, 5.0]), row(&[5.0, 7.0])]);
    assert_eq!(run(&session, &[row(&[5.0])]), [row(&[]), row(&[])]);
    let error = session.run_in_order([row(&[1.0, 2.0, -1.0, -2.0, -3.0])]).unwrap_err();
    assert_mentions(error, &["node \"y\""]);
}

/// Defines `all`, which has for each positive element `k` the first `k` columns of a 2x4 matrix.
fn growing_list() -> Onnx {
    let append = Onnx::new(17).node("k = Cast(e)", &[("to", Int(7))]);
    let append = append.nodes("end = Reshape(k, one); part = Slice(matrix, start, end, one); r = SequenceInsert(old, part)").output("r");
    let keep = Onnx::new(17).nodes("r = Identity(old)").output("r");
    let body = Onnx::new(17)
        .parameters("i, going, old")
        .nodes("e = Gather(x, i); is_up = Greater(e, zero)");
    let body = body
        .node("new = If(is_up)", &[("then_branch", Graph(&append)), ("else_branch", Graph(&keep))])
        .output("going, new");
    let model =
        positives().constant("matrix", counting(&[2, 4])).list("one", &[1]).list("start", &[0]);
    model
        .nodes("count = Size(x); empty = SequenceEmpty()")
        .node("all = Loop(count, , empty)", &[("body", Graph(&body))])
}

#[test]
fn a_list_grows_by_tensors_of_any_size_in_a_loop_that_is_not_unrolled() {
    let model = growing_list().node("y = ConcatFromSequence(all)", &[("axis", Int(1))]);
    let session = model.nodes("length = SequenceLength(all)").output("all, y, length").bundled();
    let outputs = session.run_in_order([row(&[1.0, -1.0, 2.0])]).unwrap();
    let parts = [floats(&[2, 1], &[0.0, 4.0]), floats(&[2, 2], &[0.0, 1.0, 4.0, 5.0])];
    assert_eq!(outputs["all"].as_sequence().unwrap(), parts);
    assert_eq!(outputs["y"].to_tensor().unwrap(), floats(&[2, 3], &[0.0, 0.0, 1.0, 4.0, 4.0, 5.0]));
    for (x, length) in [(vec![1.0; 5000], 5000), (vec![-1.0], 0)] {
        let outputs = session.run_in_order([row(&x)]).unwrap();
        assert_eq!(outputs["length"].to_tensor().unwrap(), integers(&[], &[length]));
        assert_eq!(outputs["all"].as_sequence().unwrap().len(), length as usize);
    }
}

#[test]
fn such_a_list_can_be_read_edited_and_mapped() {
    let negate = Onnx::new(17).parameters("t").nodes("r = Neg(t)").output("r");
    let model = growing_list()
        .constant("second", integers(&[], &[1]))
        .constant("last", integers(&[], &[-1]));
    let model = model.nodes("y = SequenceAt(all, last); more = SequenceInsert(all, matrix, last); fewer = SequenceErase(more, second)");
    let session = model
        .node("negated = SequenceMap(fewer)", &[("body", Graph(&negate))])
        .output("y, negated")
        .bundled();
    let outputs = session.run_in_order([row(&[1.0, 3.0, 2.0])]).unwrap();
    assert_eq!(outputs["y"].to_tensor().unwrap(), floats(&[2, 2], &[0.0, 1.0, 4.0, 5.0]));
    let negated = outputs["negated"].as_sequence().unwrap();
    assert_eq!(Vec::from_iter(negated.iter().map(Tensor::shape)), [[2, 1], [2, 4], [2, 2]]);
    assert_eq!(negated[2], floats(&[2, 2], &[-0.0, -1.0, -4.0, -5.0]));
    assert!(session.run_in_order([row(&[-1.0])]).is_err());
}

#[test]
fn selected_elements_split_into_a_list() {
    let model = positives().constant("two", integers(&[], &[2]));
    let session = model
        .nodes("each = SplitToSequence(kept); pairs = SplitToSequence(kept, two)")
        .output("each, pairs")
        .bundled();
    let outputs = session.run_in_order([Value::from(row(&[1.0, -1.0, 2.0, 3.0]))]).unwrap();
    assert_eq!(outputs[0].as_sequence().unwrap(), [row(&[1.0]), row(&[2.0]), row(&[3.0])]);
    assert_eq!(outputs[1].as_sequence().unwrap(), [row(&[1.0, 2.0]), row(&[3.0])]);
}
