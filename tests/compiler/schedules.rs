//! Schedule annotations: they reach the kernels, and change no result.

use knok_run::{Backend, Graph, GraphBuilder, Model, Options, Window};
use knok_run_ir::schedule::{Algorithm, MAX_TILE_ROWS, MAX_TILE_VECTORS, Processor, Schedule};

use crate::support::onnx::run;
use crate::support::shell::Shell;
use crate::support::trial::{Route, compare};
use crate::support::{Tolerance, assert_close, assert_mentions, kernels, noise, options};

fn schedule_lines(text: &str) -> Vec<&str> {
    text.lines().filter(|line| line.starts_with("schedule")).collect()
}

#[test]
fn any_tile_and_algorithm_gives_the_same_result() {
    let routes = [Route::Kernels("x86-64-v3"), Route::SymbolicKernels, Route::SymbolicVulkan];
    compare(&routes, 8, |t, number| {
        let tile = [t.pick(1..=MAX_TILE_ROWS), t.pick(1..=MAX_TILE_VECTORS)];
        let extreme = t.one_of(&[[1, 1], [MAX_TILE_ROWS, MAX_TILE_VECTORS]]);
        let tile = if number < 4 { tile } else { extreme };
        let (batch, depth, columns) = (t.any_size(1..3), t.pick(1..40), t.pick(1..80));
        let algorithms =
            [None, Some(Algorithm::Winograd2), Some(Algorithm::Winograd4), Some(Algorithm::Fused)];
        let algorithm = algorithms[number % 4];
        let taps = if algorithm == Some(Algorithm::Fused) { 1 } else { 3 };
        let shape = [batch, depth.into(), t.pick(3..9).into(), t.pick(3..9).into()];
        let x = t.input(knok_run::ElementType::F32, &shape)?;
        let weights = t.b.constant(noise(&[columns, depth, taps, taps], number as u64));
        let product = match algorithm {
            Some(_) => t.b.conv(x, weights, None, &Window::new(), 1)?,
            None => {
                let weights = t.weights(&[shape[3].clone(), columns.into()])?;
                t.b.matmul(x, weights)?
            }
        };
        t.b.schedule(product, Processor::Cpu, Schedule { algorithm, tile: Some(tile) })?;
        t.b.schedule(product, Processor::Gpu, Schedule { algorithm: None, tile: Some(tile) })?;
        let mut y = product;
        if algorithm == Some(Algorithm::Fused) {
            let weights = t.b.constant(noise(&[columns, 1, 3, 3], 0));
            y = t.b.conv(product, weights, None, &Window::new(), columns)?;
        }
        t.check_within(&format!("{algorithm:?} {tile:?}"), y, Tolerance::OfLargest(1e-5))
    });
}

/// A 3x3 convolution, a 1x1 one with its depthwise one, and a matrix product.
fn network() -> Graph {
    let network = GraphBuilder::trace(|g| {
        let (x, window) =
            (g.input("x", "f32[1,32,28,28]".parse()?)?, Window::new().padding([(1, 1); 2]));
        let x = x.conv(noise(&[32, 32, 3, 3], 0), &window, 1)?;
        let x = x.conv(noise(&[48, 32, 1, 1], 1), &Window::new(), 1)?.conv(
            noise(&[48, 1, 3, 3], 2),
            &window,
            48,
        )?;
        g.output("y", x.mean([2, 3])?.matmul(noise(&[48, 20], 3)))
    });
    network.unwrap()
}

#[test]
fn the_chosen_schedules_are_shown_and_edited_ones_are_followed() {
    let (shell, options) = (Shell::new(), options().target("x86-64-v3"));
    let read = |name: &str| std::fs::read_to_string(shell.path(name)).unwrap();
    let open = |name: &str| Model::open(shell.path(name)).unwrap();
    Model::from(network()).save_ir(shell.path("plain.kir"), &Options::new()).unwrap();

    shell.succeeds("compile plain.kir --emit schedule --target x86-64-v3 -o chosen.kir");
    let chosen = read("chosen.kir");
    let [first, second, third] = schedule_lines(&chosen)[..] else { panic!("{chosen}") };
    assert_mentions(first, &["schedule cpu %", "algorithm=winograd4 tile=["]);
    assert_mentions(second, &["algorithm=fused tile=["]);
    assert!(!third.contains("algorithm") && chosen.starts_with(&read("plain.kir")));
    assert_eq!(open("chosen.kir").graph().unwrap().to_string(), chosen);
    assert!(
        open("chosen.kir").to_mlir(&options).unwrap()
            == open("plain.kir").to_mlir(&options).unwrap()
    );

    let value = |line: &str| line.split(' ').nth(2).unwrap().to_owned();
    let edits = [
        format!("schedule cpu {} algorithm=winograd2 tile=[3,1]", value(first)),
        format!("schedule cpu {} algorithm=direct tile=[5,2]", value(second)),
        format!("schedule cpu {} tile=[1,1]", value(third)),
    ];
    shell.write("chosen.kir", read("plain.kir") + &edits.join("\n"));
    shell.succeeds("compile chosen.kir --emit schedule --target x86-64-v3 -o followed.kir");
    assert_eq!(schedule_lines(&read("followed.kir")), edits);
    assert_mentions(kernels(&open("plain.kir"), &options), &["winograd expansion"]);
    assert_mentions(kernels(&open("chosen.kir"), &options), &["winograd gemm depthwise"]);
    assert!(!kernels(&open("chosen.kir"), &options.winograd(false)).contains("winograd"));

    shell.succeeds("compile chosen.kir --emit schedule --backend vulkan-spirv -o both.kir");
    assert_eq!([" cpu ", " gpu "].map(|word| read("both.kir").matches(word).count()), [3, 3]);

    let bundle = shell.path("both.knok");
    open("both.kir").save_bundle(&bundle, &[Backend::LlvmCpu], &crate::support::options()).unwrap();
    assert_eq!(open("both.knok").graph().unwrap().to_string(), read("both.kir"));
    let inputs = [noise(&[1, 32, 28, 28], 4)];
    assert_close(
        &run(&knok_run::Session::load(&bundle).unwrap(), &inputs)[0],
        &network().evaluate(&inputs).unwrap()[0],
    );
}
