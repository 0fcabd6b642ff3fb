//! The distributions of the random operators. Each bound is five standard deviations.

use knok_run::Tensor;

use crate::support::onnx::Attribute::{Float, Graph, Int, Ints};
use crate::support::onnx::{Onnx, run};
use crate::support::{floats, row};

const COUNT: usize = 100_000;

fn draw(model: Onnx, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    run(&model.session(), inputs).iter().map(Tensor::to_floats).collect()
}

#[track_caller]
fn assert_share(numbers: &[f64], holds: impl Fn(f64) -> bool, probability: f64) {
    let count = numbers.len() as f64;
    let share = numbers.iter().filter(|&&number| holds(number)).count() as f64 / count;
    let allowed = 5.0 * (probability * (1.0 - probability) / count).sqrt();
    assert!(
        (share - probability).abs() <= allowed,
        "{share} is not within {allowed} of {probability}"
    );
}

#[track_caller]
fn assert_unrelated(a: &[f64], b: &[f64]) {
    let standard = |numbers: &[f64]| {
        let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
        let norm = numbers.iter().map(|x| (x - mean).powi(2)).sum::<f64>().sqrt();
        numbers.iter().map(|x| (x - mean) / norm).collect::<Vec<_>>()
    };
    let correlation: f64 = standard(a).iter().zip(standard(b)).map(|(a, b)| a * b).sum();
    assert!(correlation.abs() <= 5.0 / (a.len() as f64).sqrt(), "the correlation is {correlation}");
}

#[test]
fn bernoulli_gives_ones_with_each_element_s_chance() {
    let probabilities = [0.0, 0.001, 0.3, 0.5, 0.9, 1.0];
    let x = row(&probabilities.map(|probability| [probability; COUNT].to_vec()).concat());
    // The codes of `f32`, `f16` and `f64`.
    for code in [1, 10, 11] {
        let model = Onnx::new(22).input("x", "f32[n]").node("p = Cast(x)", &[("to", Int(code))]);
        let y = &draw(model.nodes("y = Bernoulli(p)").output("y"), std::slice::from_ref(&x))[0];
        for (part, probability) in y.chunks(COUNT).zip(probabilities) {
            assert_share(part, |y| y == 1.0, probability.into());
            assert_share(part, |y| y == 0.0 || y == 1.0, 1.0);
        }
        let even = &y[3 * COUNT..][..COUNT];
        assert_unrelated(&even[1..], &even[..COUNT - 1]);
    }
}

#[test]
fn dropout_in_training_drops_its_ratio_and_scales_the_rest() {
    let model =
        Onnx::new(22).input("x", "f32[n]").input("ratio", "f32[]").input("training", "bool[]");
    let model =
        model.node("y, mask = Dropout(x, ratio, training)", &[("seed", Int(0))]).output("y, mask");
    for (ratio, training, dropped) in
        [(0.75_f32, true, 0.75), (0.5, true, 0.5), (0.0, true, 0.0), (0.5, false, 0.0)]
    {
        let inputs = [row(&[3.0; COUNT]), Tensor::scalar(ratio), Tensor::scalar(training)];
        let [y, mask] = &draw(model.clone(), &inputs)[..] else { panic!() };
        assert_share(mask, |kept| kept == 0.0, dropped);
        assert!(y.iter().zip(mask).all(|(y, kept)| *y == kept * 3.0 / (1.0 - dropped)));
    }
}

#[test]
fn uniform_and_normal_numbers_have_their_quantiles() {
    let shape = || ("shape", Ints(&[COUNT as i64]));
    let model = Onnx::new(22)
        .node("flat = RandomUniform()", &[shape(), ("low", Float(-1.0)), ("high", Float(3.0))])
        .node("bell = RandomNormal()", &[shape(), ("mean", Float(5.0)), ("scale", Float(2.0))]);
    let [flat, bell] = &draw(model.output("flat, bell"), &[])[..] else { panic!() };
    for probability in [0.0, 0.01, 0.25, 0.5, 0.9, 1.0] {
        assert_share(flat, |x| x < 4.0 * probability - 1.0, probability);
    }
    for (deviations, probability) in [(-3.0, 0.00135), (-1.0, 0.15866), (0.0, 0.5), (2.0, 0.97725)]
    {
        assert_share(bell, |x| x < 5.0 + 2.0 * deviations, probability);
    }
    assert_unrelated(flat, bell);
}

#[test]
fn multinomial_follows_the_softmax_of_its_scores() {
    let probabilities = [0.1_f32, 0.0, 0.6, 0.3, 0.0];
    let model = Onnx::new(22)
        .input("x", "f32[1,5]")
        .node("y = Multinomial(x)", &[("sample_size", Int(COUNT as i64))]);
    let y = &draw(
        model.output("y"),
        &[floats(&[1, 5], &probabilities.map(|probability| probability.ln() + 2.0))],
    )[0];
    for (class, probability) in probabilities.into_iter().enumerate() {
        assert_share(y, |y| y == class as f64, probability.into());
    }
}

#[test]
fn a_seed_repeats_in_a_new_session_but_not_in_the_next_call_or_round() {
    let seeded = |seed| {
        let body = Onnx::new(22).parameters("round, going");
        let body =
            body.node("z = RandomUniformLike(x)", &[("seed", Float(seed))]).output("going, z");
        let model = Onnx::new(22).input("x", "f32[n]").constant("two", Tensor::scalar(2_i64));
        model.node("y = Loop(two)", &[("body", Graph(&body))]).output("y").session()
    };
    let call = |session: &_, length| run(session, &[row(&vec![0.0; length])])[0].to_floats();
    let session = seeded(1.0);
    let first = call(&session, COUNT);
    assert_eq!(call(&seeded(1.0), COUNT), first);
    assert_unrelated(&first[..COUNT], &first[COUNT..]);
    assert_unrelated(&first, &call(&session, COUNT));
    assert_unrelated(&first, &call(&seeded(2.0), COUNT));
    // Another shape is another program, which must not start the numbers again.
    assert_unrelated(&first[..COUNT], &call(&session, COUNT + 1)[..COUNT]);
}
