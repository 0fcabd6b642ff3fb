//! Decision trees agree with the evaluator, and tables that point astray never reach the kernel.

use knok_run::ElementType::{F32, F64, I32, I64};
use knok_run::{Model, Tensor};
use knok_run_ir::Op;

use crate::support::trial::{Route, compare};
use crate::support::{assert_mentions, floats, graph, kernels, options};

const LEAVES: usize = 9;
const DEPTH: usize = 6;

#[test]
fn forests_of_any_count_of_rows_trees_and_targets() {
    compare(Route::ALL, 8, |t, case| {
        let (features, groups, trees) = (t.pick(1..5), t.pick(1..4), t.pick(1..20));
        let (width, rows) = (t.one_of(&[1, 3, 19, 130]), t.one_of(&[1, 7, 8, 29, 300]));
        let (key, weight) = if case % 4 == 3 { (I64, F64) } else { (I32, F32) };
        let mut nodes =
            Vec::from_iter((0..LEAVES).map(|leaf| [leaf, 0, 0, leaf].map(|x| x as i128)));
        for level in 0..DEPTH * LEAVES {
            let child = t.pick(..(level / LEAVES + 1) * LEAVES - 1);
            nodes.push([
                t.pick(..9) as i128 - 6,
                t.pick(1..7) as i128,
                t.pick(..features) as i128,
                child as i128,
            ]);
        }
        let roots = Vec::from_iter((0..groups * trees).map(|_| t.pick(..nodes.len()) as i128));
        let weights = Vec::from_iter((0..LEAVES * width).map(|_| t.pick(..64) as f64 / 8.0));
        let shape = [t.size(rows), features.into()];
        let keys = t.input_of(key, &shape, |random, _| random.i32(-5..5).into())?;
        let nodes = t.b.constant(Tensor::from_integers(key, &[nodes.len(), 4], nodes.concat())?);
        let roots = t.b.constant(Tensor::from_integers(key, &[groups, trees], roots)?);
        let weights = t.b.constant(Tensor::from_floats(weight, &[LEAVES, width], weights)?);
        let y = t.b.op(Op::Forest { depth: DEPTH }, &[keys, nodes, roots, weights])?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn a_table_that_points_astray_is_walked_with_bounds_checks() {
    let stump = |branch: [i32; 4]| {
        let stump = graph(&["i32[n,1]"], |b, x| {
            let nodes =
                b.constant(Tensor::new([3, 4], [[0, 0, 0, 0], [1, 0, 0, 1], branch].concat())?);
            let roots = b.constant(Tensor::new([1, 1], [2])?);
            let weights = b.constant(floats(&[2, 1], &[10.0, 20.0]));
            b.op(Op::Forest { depth: 1 }, &[x[0], nodes, roots, weights])
        });
        Model::from(stump.unwrap())
    };
    let run = |model: Model| {
        model.compile_with(&options()).unwrap().run_in_order([Tensor::new([2, 1], [4, 5]).unwrap()])
    };
    assert_eq!(kernels(&stump([5, 3, 0, 0]), &options()), "forest");
    assert_eq!(run(stump([5, 3, 0, 0])).unwrap()[0].as_slice::<f32>().unwrap(), [10.0, 20.0]);
    for astray in [[5, 3, 7, 0], [5, 3, 0, 9]] {
        assert!(!kernels(&stump(astray), &options()).contains("forest"));
        assert_mentions(run(stump(astray)).unwrap_err(), &["out of range"]);
    }
}
