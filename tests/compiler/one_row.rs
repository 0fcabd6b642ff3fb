//! Where one token is read, the layers before it compute only that one.

use knok_run::{Dim, ElementType::F32, Graph, GraphBuilder, Model, Tensor, ValueId};
use knok_run_ir::expr::v;

use crate::support::trial::{Route, compare};
use crate::support::{Built, assert_mentions, graph, noise, options};

/// A transformer layer of two heads, with a mask that differs between queries.
fn layer(b: &mut GraphBuilder, x: ValueId) -> Built {
    let [batch, length, _] = &b.ty(x)?.shape.clone()[..] else { unreachable!() };
    let dense =
        |x: knok_run_ir::expr::Expr, seed| x.matmul(noise(&[8, 8], seed)) + noise(&[8], seed);
    let heads = |seed, order: [usize; 4]| {
        dense(v(x), seed)
            .reshape([batch.clone(), length.clone(), 2.into(), 4.into()])
            .transpose(order)
    };
    let positions = |axis| knok_run_ir::expr::iota(length).along(axis, 2).convert(F32);
    let scores = heads(0, [0, 2, 1, 3]).matmul(heads(1, [0, 2, 3, 1])) * 0.5
        + positions(0) * positions(1) * 0.01;
    let scores = scores.build(b)?;
    let mixed = v(b.softmax(scores, 3)?).matmul(heads(2, [0, 2, 1, 3])).transpose([0, 2, 1, 3]);
    let sum =
        (dense(mixed.reshape([batch.clone(), length.clone(), Dim::from(8)]), 3) + x).build(b)?;
    (dense(v(sum).tanh(), 4) + sum).build(b)
}

fn token(b: &mut GraphBuilder, x: ValueId, position: i64) -> Built {
    let index = b.constant(Tensor::new([0; 0], vec![position])?);
    b.gather(x, index, 1)
}

/// How many GEMMs compute all five tokens.
fn whole_gemms(graph: Graph) -> usize {
    let plan = Model::from(graph).plan(&options()).unwrap();
    let gemms = plan.steps.iter().filter(|step| step.operations.contains(&"matmul"));
    gemms.filter(|step| step.results[0].shape.contains(&5.into())).count()
}

#[test]
fn the_last_layer_computes_all_tokens_only_as_keys_and_values() {
    let classifier = |positions: &[i64]| {
        let tokens = graph(&["f32[n,5,8]"], |b, x| {
            let first = layer(b, x[0])?;
            let states = layer(b, first)?;
            let tokens = positions.iter().map(|&position| token(b, states, position));
            let tokens = tokens.collect::<Built<Vec<_>>>()?;
            b.concat(&tokens, 1)
        });
        whole_gemms(tokens.unwrap())
    };
    assert_eq!([&[0][..], &[4, -1], &[0, 1]].map(classifier), [5 + 2, 5 + 2, 5 + 5]);
}

#[test]
fn any_token_is_the_same_as_among_the_others() {
    let routes = [Route::Kernels("x86-64-v3"), Route::SymbolicKernels, Route::SymbolicVulkan];
    compare(&routes, 4, |t, case| {
        let shape = [t.any_size(1..4), t.any_size(3..9), 8.into()];
        let x = t.input(F32, &shape)?;
        let states = layer(&mut t.b, x)?;
        let y = match case {
            0 => t.b.slice(states, 1, 1, 2, 1)?,
            _ => token(&mut t.b, states, [-1, 0, 2][case - 1])?,
        };
        if case == 3 {
            t.check("all tokens", states)?;
        }
        t.check("one token", y)
    });
}

#[test]
fn a_token_past_the_end_is_still_an_error() {
    let model = graph(&["f32[1,n,8]"], |b, x| {
        let states = layer(b, x[0])?;
        token(b, states, 3)
    });
    let session = Model::from(model.unwrap()).compile_with(&options()).unwrap();
    session.run_in_order([noise(&[1, 4, 8], 0)]).unwrap();
    assert_mentions(
        session.run_in_order([noise(&[1, 3, 8], 0)]).unwrap_err(),
        &["index 3 is out of range"],
    );
}
