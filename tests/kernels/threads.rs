//! How a kernel's work is split changes no bit of its result.

use knok_run::{Graph, Model, Window};

use crate::kernels::selection::conv;
use crate::support::{assert_close, graph, noise, options};

pub fn assert_same_on_any_threads(graph: Graph, shapes: &[&[usize]]) {
    let model = Model::from(graph.clone());
    let sessions =
        [1, 2, 3, 7, 16].map(|count| model.compile_with(&options().threads(count)).unwrap());
    for shape in shapes {
        let inputs = [noise(shape, 1)];
        let results = sessions.each_ref().map(|own| own.run_in_order(&inputs).unwrap());
        let results = results.map(|outputs| outputs[0].to_tensor().unwrap());
        assert_close(&results[0], &graph.evaluate(&inputs).unwrap()[0]);
        assert!(results.iter().all(|own| own.as_bytes() == results[0].as_bytes()), "{shape:?}");
    }
}

#[test]
fn threads_share_the_rows_of_a_panel() {
    let deep = graph(&["f32[n,1400]"], |b, x| {
        let weights = b.constant(noise(&[1400, 70], 2));
        b.matmul(x[0], weights)
    });
    assert_same_on_any_threads(deep.unwrap(), &[&[15, 1400], &[37, 1400], &[205, 1400]]);
    let padded = graph(&["f32[1,64,13,9]"], |b, x| {
        conv(b, x[0], &[128, 64, 3, 2], &Window::new().padding([(1, 1); 2]), 1)
    });
    assert_same_on_any_threads(padded.unwrap(), &[&[1, 64, 13, 9]]);
}
