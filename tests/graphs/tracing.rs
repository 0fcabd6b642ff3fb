//! Graphs by hand: `Var`s, regions and calls, against values that are worked out here.

use knok_run::ElementType::{self, *};
use knok_run::{
    Axes, Complex, Dim, Function, Graph, GraphBuilder, Model, Tensor, TensorType, Trace, Var,
    Window,
};

use crate::support::onnx::{Onnx, run};
use crate::support::{
    Built, assert_close, assert_mentions, counting, floats, integers, list, noise, options,
    repository, row, ty,
};

/// A graph with an input of each type, and the outputs that `body` gives.
fn traced(
    types: &[&str],
    body: impl for<'g> FnOnce(&'g Trace, &[Var<'g>]) -> Built<Vec<Var<'g>>>,
) -> Built<Graph> {
    GraphBuilder::trace(|g| {
        let inputs =
            types.iter().enumerate().map(|(place, text)| g.input(&format!("x{place}"), ty(text)));
        body(g, &inputs.collect::<Built<Vec<_>>>()?)?.into_iter().try_for_each(|y| g.output("y", y))
    })
}

/// Both the evaluator and compiled code must give what is expected of each call.
#[track_caller]
fn assert_gives(graph: Built<Graph>, calls: &[(Vec<Tensor>, Vec<Tensor>)]) {
    let graph = graph.unwrap();
    let session = Model::from(graph.clone()).compile_with(&options().symbolic(true)).unwrap();
    for (inputs, expected) in calls {
        for found in [graph.evaluate(inputs).unwrap(), run(&session, inputs)] {
            assert_eq!(found.len(), expected.len());
            found.iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
        }
    }
}

fn flags(shape: &[usize], values: &[u8]) -> Tensor {
    Tensor::from_bytes(Bool, shape, values.to_vec()).unwrap()
}

#[test]
fn operators_broadcast_and_take_numbers_on_either_side() {
    let graph = traced(&["f32[n,1]", "f32[3]", "i64[3]"], |_, x| {
        let (column, line, whole) = (x[0], x[1], x[2]);
        let is_between = (column.less(line)? & line.not_equal(3))?;
        Ok(vec![
            (column * line + line)?,
            ((1.0 - line)? / 2)?,
            (row(&[3.0]) - (-line)?)?,
            (line * column.size(0)?)?,
            (((7 / whole)? % 2)? << 3)?,
            (((whole ^ 1)? | 4)? >> 1)?,
            (!is_between)?,
            is_between.select(column, -1)?,
            line.clamp(1.5, 2.5)?.pow(2)?,
        ])
    });
    let inputs = vec![floats(&[2, 1], &[0.5, 1.0]), row(&[1.0, 2.0, 3.0]), list(&[-2, 1, 3])];
    let expected = vec![
        floats(&[2, 3], &[1.5, 3.0, 4.5, 2.0, 4.0, 6.0]),
        row(&[0.0, -0.5, -1.0]),
        row(&[4.0, 5.0, 6.0]),
        row(&[2.0, 4.0, 6.0]),
        list(&[-8, 8, 0]),
        list(&[-1, 2, 3]),
        flags(&[2, 3], &[0, 0, 1, 1, 0, 1]),
        floats(&[2, 3], &[0.5, 0.5, -1.0, -1.0, 1.0, -1.0]),
        row(&[2.25, 4.0, 6.25]),
    ];
    assert_gives(graph, &[(inputs, expected)]);
}

#[test]
fn a_number_takes_every_element_type_that_holds_it() {
    let numbers = Vec::from_iter(ElementType::ORDINARY.iter().copied().filter(|&own| own != Bool));
    let all = [&numbers[..], &[I4, U4, F8E4M3Fn, F8E5M2, F4E2M1]].concat();
    let types = Vec::from_iter(all.iter().map(|element| format!("{element}[2]")));
    let graph = traced(&Vec::from_iter(types.iter().map(String::as_str)), |g, x| {
        let each = x.iter().map(|&x| match numbers.contains(&x.ty().element) {
            true => (x * 2)? + 1,
            false => g
                .constant(Tensor::new([2], [true, false])?)?
                .select(3, (x.convert(F32)? * 2)?.convert(x.ty().element)),
        });
        each.collect()
    });
    let of = |values: &dyn Fn(ElementType) -> [f64; 2]| {
        Vec::from_iter(all.iter().map(|&own| Tensor::from_floats(own, &[2], values(own)).unwrap()))
    };
    let expected = of(&|own| if numbers.contains(&own) { [3.0, 5.0] } else { [3.0, 4.0] });
    assert_gives(graph, &[(of(&|_| [1.0, 2.0]), expected)]);

    type Use = for<'g> fn(Var<'g>) -> Built<Var<'g>>;
    let refusals: [(&str, Use, &str); 6] = [
        ("u8[2]", |x| x + 256, "256 is no u8"),
        ("u32[2]", |x| x.maximum(-1), "-1 is no u32"),
        ("i32[2]", |x| x / 2.0, "2.0 is no i32"),
        ("f16[2]", |x| x * 1e5, "100000.0 is no f16"),
        ("f32[2]", |x| x + true, "true is no f32"),
        ("f32[2]", |x| x + Tensor::scalar(1.0_f64), "element types of f32[2] and f64[2] differ"),
    ];
    for (input, body, message) in refusals {
        assert_mentions(traced(&[input], |_, x| Ok(vec![body(x[0])?])).unwrap_err(), &[message]);
    }
    let counted = traced(&["u8[n]"], |_, x| Ok(vec![(x[0] + x[0].size(0)?)?])).unwrap();
    assert_mentions(
        counted.evaluate(&[Tensor::new([256], [0_u8; 256]).unwrap()]).unwrap_err(),
        &["n <= 255"],
    );
}

#[test]
fn complex_numbers_have_arithmetic() {
    let z = Complex::<f32>::new;
    let (a, b) = ([z(1.0, 2.0), z(3e30, -4e30)], [z(0.0, -1.0), z(3e30, 4e30)]);
    let graph = traced(&["c64[2]", "c64[2]"], |_, x| {
        let small = x[0].slice(0, ..1)?;
        Ok(vec![
            (x[0] / x[1])?,
            x[0].abs()?,
            (small * x[1].slice(0, ..1) - small.real()?.convert(C64)?)?,
            ((-small)? * z(0.0, 1.0))?.imaginary()?.complex(5)?,
            x[0].equal(z(1.0, 2.0))?.select(x[1], 2)?.sum(0)?,
        ])
    });
    let complex = |values: &[Complex<f32>]| Tensor::new([values.len()], values).unwrap();
    let expected = vec![
        complex(&[z(-2.0, 1.0), z(-0.28, -0.96)]),
        row(&[5.0_f32.sqrt(), 5e30]),
        complex(&[z(1.0, -1.0)]),
        complex(&[z(-1.0, 5.0)]),
        Tensor::scalar(z(2.0, -1.0)),
    ];
    assert_gives(graph, &[(vec![complex(&a), complex(&b)], expected)]);
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn reductions_and_moves_follow_numpy() {
    let graph = traced(&["f32[rows,4]"], |g, x| {
        let x = x[0];
        let [greatest, places] = x.top_k(2)?;
        Ok(vec![
            x.sum(..)?,
            x.mean(Axes::keep(0))?,
            x.product(-1)?,
            x.argmax(1)?,
            x.argmin(0)?,
            x.greater(4)?.any(1)?,
            x.all(0)?,
            greatest,
            places,
            x.cumsum(1)?.slice(1, 1..-1)?,
            x.slice(0, -1..)?.slice(1, 2..=99)?.t()?,
            g.stack([x.gather(0, 0), x.gather(0, -1)], -1)?.strided(0, 3, 2, -2)?,
            x.scatter_add(list(&[1, 1]), 10)?.scatter(0, row(&[7.0; 4]))?.min(1)?,
            g.concat([x.max(0)?.pad([(1, 0)], 9)?, g.iota(F32, 2)?], 0)?,
        ])
    });
    let expected = vec![
        Tensor::scalar(22.0_f32),
        floats(&[1, 4], &[0.5, 4.0, 3.5, 3.0]),
        row(&[100.0, 0.0]),
        list(&[1, 1]),
        list(&[1, 1, 1, 1]),
        flags(&[2], &[1, 0]),
        flags(&[4], &[0, 1, 1, 1]),
        floats(&[2, 2], &[5.0, 5.0, 3.0, 2.0]),
        integers(&[2, 2], &[1, 2, 1, 2]),
        floats(&[2, 2], &[6.0, 11.0, 3.0, 5.0]),
        floats(&[2, 1], &[2.0, 2.0]),
        floats(&[2, 2], &[4.0, 2.0, 5.0, 3.0]),
        row(&[7.0, 20.0]),
        row(&[9.0, 1.0, 5.0, 5.0, 4.0, 0.0, 1.0]),
    ];
    assert_gives(
        graph,
        &[(vec![floats(&[2, 4], &[1.0, 5.0, 5.0, 4.0, 0.0, 3.0, 2.0, 2.0])], expected)],
    );
}

#[test]
fn layers_give_known_values() {
    let graph = traced(&["f32[1,1,2,3]"], |_, x| {
        let (x, window) = (x[0], Window::new());
        let rows = x.reshape([2, 3])?;
        Ok(vec![
            x.conv(floats(&[1, 1, 2, 2], &[1.0, 0.0, 0.0, -2.0]), &window, 1)?
                .add_bias(row(&[100.0]))?,
            x.mean_pool(&[2, 2], &window)?,
            x.max_pool(&[1, 3], &window)?,
            rows.matmul(rows.t())?,
            (rows * 100)?.log_softmax(0)?,
            rows.slice(0, ..1)?.rms_norm(7.0 / 3.0)?,
            rows.attention((rows * 0)?, rows, None, 1.0)?,
        ])
    });
    let expected = vec![
        floats(&[1, 1, 1, 2], &[92.0, 91.0]),
        floats(&[1, 1, 1, 2], &[2.0, 3.0]),
        floats(&[1, 1, 2, 1], &[2.0, 5.0]),
        floats(&[2, 2], &[5.0, 14.0, 14.0, 50.0]),
        floats(&[2, 3], &[-300.0, -300.0, -300.0, 0.0, 0.0, 0.0]),
        floats(&[1, 3], &[0.0, 0.5, 1.0]),
        floats(&[2, 3], &[1.5, 2.5, 3.5, 1.5, 2.5, 3.5]),
    ];
    assert_gives(graph, &[(vec![counting(&[1, 1, 2, 3])], expected)]);
}

#[test]
fn a_reduction_by_a_closure_keeps_the_order_for_any_length() {
    // Appends one number's digits to another's, which is associative and does not commute.
    let graph = traced(&["i64[2,n]", "i64[5]"], |g, x| {
        let joined = x.iter().map(|&digits| {
            let (scales, start) =
                (((digits * 0)? + 10)?, [g.constant(9_i64)?, g.constant(10_i64)?]);
            let [number, _] = g.reduce([digits, scales], -1, start, |[a, p], [b, q]| {
                Ok([(a * q + b)?, (p * q)?])
            })?;
            Ok(number)
        });
        joined.chain([x[0].reduce(Axes::keep(..), 0, |a, b| a | b)]).collect()
    });
    let call = |length: usize, first: i64, second: i64, bits: i64| {
        let digits = Vec::from_iter((1..=length as i64).chain((1..=length as i64).rev()));
        let expected =
            vec![list(&[first, second]), Tensor::scalar(931415_i64), integers(&[1, 1], &[bits])];
        (vec![integers(&[2, length], &digits), list(&[3, 1, 4, 1, 5])], expected)
    };
    assert_gives(
        graph,
        &[
            call(0, 9, 9, 0),
            call(1, 91, 91, 1),
            call(4, 91234, 94321, 7),
            call(7, 91234567, 97654321, 7),
        ],
    );

    let summing = traced(&["f32[3]"], |_, x| Ok(vec![x[0].reduce(0, 0, |a, b| a + b.sum(..))?]));
    assert_mentions(summing.unwrap_err(), &["only use functions of single elements"]);
    let capturing = traced(&["f32[3]"], |_, x| Ok(vec![x[0].reduce(0, 0, |a, _| a + x[0])?]));
    assert_mentions(capturing.unwrap_err(), &["must give [f32[]] for scalars"]);
}

#[test]
fn only_the_chosen_branch_runs_and_a_loop_may_run_no_round() {
    let graph = traced(&["i64[]", "f32[n]"], |g, x| {
        let quotient = g.if_else(x[0].equal(0), || g.constant(-1_i64), || 12 / x[0])?;
        let start = [g.constant(0_i64)?, x[1]];
        let [_, doubled] =
            g.while_loop(start, |[i, _]| i.less(x[0]), |[i, y]| Ok([(i + 1)?, (y + y)?]))?;
        Ok(vec![quotient, doubled])
    });
    let call = |count: i64, quotient: i64, factor: f32| {
        (
            vec![Tensor::scalar(count), row(&[1.0, -3.0])],
            vec![Tensor::scalar(quotient), row(&[factor, -3.0 * factor])],
        )
    };
    assert_gives(graph, &[call(0, -1, 1.0), call(3, 4, 8.0)]);
}

#[test]
fn an_error_has_the_line_of_its_call_and_leaves_the_graph_usable() {
    let graph = traced(&["f32[n,3]", "f32[4]"], |g, x| {
        let taller = x[0].reshape([3, -1])?.pad([(1, 0), (0, 0)], 0)?;
        let failures = [
            (line!(), (x[0] + x[1]).err()),
            (line!(), (2.0 * x[0].less(1)?).err()),
            (line!(), x[0].matmul(x[1]).err()),
            (line!(), x[0].sum([0, -2]).err()),
            (line!(), x[0].argmax(2).err()),
            (line!(), x[0].log_softmax(5).err()),
            (line!(), x[1].top_k(5).err()),
            (line!(), x[0].slice(3, ..).err()),
            (line!(), x[0].less(0)?.relu().err()),
            (line!(), g.concat([x[0].t()?, taller], 1).err()),
            (line!(), g.if_else(true, || Ok(x[0]), || Ok(x[1])).err()),
            (line!(), g.if_else(x[1].is_nan(), || Ok(x[0]), || Ok(x[0])).err()),
            (line!(), g.while_loop(x[1], |_| g.constant(true), |y| y.sum(0)).err()),
            (line!(), x[1].reduce(1, 0, |a, b| a + b).err()),
        ];
        for (line, failure) in failures {
            let failure = failure.unwrap();
            assert_eq!(
                failure.location().map(|place| (place.file(), place.line())),
                Some((file!(), line)),
                "{failure}"
            );
            assert!(
                failure.to_string().starts_with(&format!("{}:{line}:", file!()))
                    && failure.node().is_none()
            );
        }
        let (line, inner) = (line!(), x[0] - x[1]);
        let outer = (x[1] * inner).unwrap_err();
        assert_mentions(
            outer,
            &[&format!(":{line}:"), "the shapes [n,3] and [4] do not broadcast"],
        );
        assert_eq!(g.name("named").concat([x[0], x[1]], 0).unwrap_err().node(), Some("named"));
        Ok(vec![x[1].relu()?])
    });
    assert_gives(
        graph,
        &[(
            vec![counting(&[0, 3]), row(&[-1.0, 2.0, -3.0, 4.0])],
            vec![row(&[0.0, 2.0, 0.0, 4.0])],
        )],
    );

    let (line, looks_up) =
        (line!(), traced(&["f32[2]", "i64[]"], |_, x| Ok(vec![x[0].gather(0, x[1])?])));
    let failure = looks_up.unwrap().evaluate(&[counting(&[2]), Tensor::scalar(2_i64)]).unwrap_err();
    assert_eq!(failure.node(), Some(&*format!("tracing.rs:{line}")));
}

#[test]
fn a_function_is_specialised_for_each_call() {
    let halves = Function::new("halves", |_, [x]| {
        let half = x.size(-1)?.floor_div(2);
        Ok([x.strided(-1, 0, &half, 1)?, x.strided(-1, &half, &half, 1)?])
    });
    let fold = Function::new("fold", move |g, [x]| {
        let [front, back] = g.call(&halves, [x])?;
        Ok([(back - front)?])
    });
    let graph = traced(&["f32[n,2]", "i64[m]"], |g, x| {
        let twice = g.call::<Var>(&fold, [g.call::<Var>(&fold, [x[1]])])?;
        let (line, failure) = (line!(), g.call::<Var>(&fold, [x[0].less(0)]).unwrap_err());
        assert_mentions(
            failure,
            &["expected numbers", &format!("in the call of \"fold\" at {}:{line}:", file!())],
        );
        assert_mentions(
            g.call::<Var>(&fold, x).unwrap_err(),
            &["\"fold\" takes 1 arguments, but got 2"],
        );
        assert_mentions(
            g.call::<[Var; 2]>(&fold, [x[0]]).unwrap_err(),
            &["expected 2 values, but got 1"],
        );
        Ok(vec![g.call(&fold, [x[0]])?, twice])
    });
    assert_mentions(graph.as_ref().unwrap(), &["@\"fold/halves/tracing.rs:"]);
    let inputs = vec![floats(&[1, 2], &[1.0, 5.0]), list(&[1, 2, 4, 8])];
    assert_gives(graph, &[(inputs, vec![floats(&[1, 1], &[4.0]), list(&[3])])]);
}

#[test]
fn recursion_is_an_error() {
    fn ping() -> Function {
        Function::new("ping", |g, [x]| g.call::<[Var; 1]>(&pong(), [x]))
    }
    fn pong() -> Function {
        Function::new("pong", |g, [x]| g.if_else(true, || g.call(&ping(), [x]), || Ok([x])))
    }
    let failure = traced(&["f32[]"], |g, x| g.call(&ping(), x)).unwrap_err();
    assert_mentions(failure, &["a graph cannot be recursive: ping calls pong calls ping"]);
}

#[test]
fn a_called_graph_takes_the_sizes_of_its_arguments() {
    // Its symbols have the caller's names, the other way round.
    let callee = traced(&["f32[n,m]", "f32[m]"], |_, x| {
        Ok(vec![x[0].matmul(x[1])?.reshape([-1, 2])?.sum(1)?])
    });
    let callee = callee.unwrap();
    let graph = traced(&["f32[m,n]", "f32[k]"], |g, x| {
        let refusal = |arguments: &[Var]| g.call::<Var>(&callee, arguments).unwrap_err();
        assert_mentions(refusal(&x[..1]), &["expected 2 inputs"]);
        assert_mentions(
            refusal(&[x[1], x[1]]),
            &["input \"x0\": expected f32[n,m], but got f32[k]"],
        );
        let (wide, odd) = (g.constant(counting(&[2, 3]))?, g.constant(counting(&[3, 1]))?);
        assert_mentions(
            refusal(&[wide, g.iota(F32, 4)?]),
            &["input \"x1\": expected f32[m], but got f32[4]"],
        );
        assert_mentions(refusal(&[odd, g.iota(F32, 1)?]), &["the size 3 must equal 2"]);
        Ok(vec![g.call(&callee, x)?, g.call(&callee, [g.concat([x[0], x[0]], 0)?, x[1]])?])
    });
    let graph = graph.unwrap();
    assert_mentions(
        graph.evaluate(&[counting(&[2, 2]), counting(&[3])]).unwrap_err(),
        &["must satisfy"],
    );
    assert_gives(
        Ok(graph),
        &[(vec![counting(&[2, 2]), row(&[1.0, 10.0])], vec![row(&[42.0]), row(&[42.0, 42.0])])],
    );
}

#[test]
fn a_model_is_called_like_any_graph() {
    let digits = knok_run::import_onnx(repository().join("models/digits.onnx")).unwrap();
    let picture = noise(&[1, 1, 16, 16], 0);
    let expected = digits.graph().unwrap().evaluate(std::slice::from_ref(&picture)).unwrap();
    let graph = traced(&["f32[16,16]"], |g, x| {
        assert_mentions(
            g.call::<Var>(&digits, x).unwrap_err(),
            &[file!(), "input \"picture\": expected f32[1,1,16,16]"],
        );
        g.call(&digits, [x[0].reshape([1, 1, 16, 16])])
    });
    assert_gives(
        graph,
        &[(
            vec![Tensor::from_bytes(F32, [16, 16], picture.as_bytes().to_vec()).unwrap()],
            expected,
        )],
    );

    // Data decides its size, and each call has its own.
    let finder =
        Onnx::new(17).input("x", "f32[n]").nodes("y = NonZero(x)").output("y").import().unwrap();
    // ONNX lets a symbol of size one broadcast.
    let adder = Onnx::new(17)
        .input("a", "i64[1,p]")
        .input("b", "i64[1,q]")
        .nodes("y = Add(a, b)")
        .output("y");
    let adder = adder.import().unwrap();
    let graph = traced(&["f32[n]"], |g, x| {
        let found = [g.call::<Var>(&finder, x)?, g.call(&finder, [x[0] - 1])?];
        Ok(vec![
            g.concat(found, 1)?,
            g.call(&adder, [integers(&[1, 1], &[10]), integers(&[1, 2], &[1, 2])])?,
        ])
    });
    let expected = vec![integers(&[1, 5], &[1, 3, 0, 2, 3]), integers(&[1, 2], &[11, 12])];
    assert_gives(graph, &[(vec![row(&[0.0, 1.0, 0.0, 2.0])], expected)]);
}

#[test]
fn a_type_reads_as_it_prints() {
    let parsed: TensorType = "bf16[batch, 2*n + 1]".parse().unwrap();
    assert_eq!(parsed, TensorType::new(Bf16, [Dim::symbol("batch"), Dim::symbol("n") * 2 + 1]));
    assert_mentions("f33[2]".parse::<TensorType>().unwrap_err(), &["an element type"]);
}

#[test]
fn the_example_reads_its_number() {
    assert_mentions(crate::support::shell::example("hand_written", &[]), &["That is 710,"]);
}
