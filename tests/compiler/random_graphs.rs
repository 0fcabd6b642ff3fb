//! Seeded random graphs, on the evaluator and on IREE, before and after each pass.
//!
//! A graph is a chain of random steps over all that was made before. It has the forms that the passes
//! look for, and near misses of them. `KNOK_TEST_SEED` gives others.

use std::sync::Arc;

use fastrand::Rng;
use knok_run::ElementType::{F16, F32, I32, U8};
use knok_run::{Axes, Backend, Dim, Graph, GraphBuilder, Tensor, TensorType, Trace, Var, Window};
use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT, Machine, PASSES, Target};
use knok_run_ir::text;
use knok_run_runtime::{Device, Executable, Placed};

use crate::support::{Built, Tolerance, difference, noise};

const KINDS: usize = 20;
const CHAINS: usize = 4;

struct Chain<'g, 'r> {
    g: &'g Trace,
    random: &'r mut Rng,
    /// All are `f32[batch, channels, height, width]`, with elements of about one.
    made: Vec<Var<'g>>,
}

impl<'g> Chain<'g, '_> {
    fn weights(&mut self, shape: &[usize]) -> Built<Var<'g>> {
        self.g.constant(noise(shape, self.random.u64(..)))
    }

    /// An earlier value that broadcasts with `x`.
    fn partner(&mut self, x: Var<'g>) -> Built<Var<'g>> {
        let alike = Vec::from_iter(self.made.iter().copied().filter(|own| own.ty() == x.ty()));
        match self.random.choice(alike) {
            Some(other) if self.random.bool() => Ok(other),
            _ => self.weights(&[size(x, 1), 1, 1])?.exp(),
        }
    }

    fn step(&mut self, kind: usize, x: Var<'g>) -> Built<Var<'g>> {
        let (g, axis) = (self.g, self.random.isize(1..4));
        let (channels, width, other) = (size(x, 1), size(x, 3), self.partner(x)?);
        let mostly_last = if self.random.usize(..4) > 0 { -1 } else { axis };
        match kind {
            0 => (x * other)? - other.tanh(),
            1 => (x.sin()?.pow(self.random.i32(2..5))? - 0)?.maximum(f64::NEG_INFINITY)? + x.relu(),
            2 => x.less(other)?.select(x, other)? + x.sigmoid(),
            3 => {
                let (taps, dilation, outputs) =
                    (self.random.usize(1..4), self.random.usize(1..9), self.random.usize(2..20));
                let reach = (taps - 1) * dilation;
                let window = Window::new()
                    .dilations([1, dilation])
                    .padding([(taps / 2, taps / 2), (reach / 2, reach - reach / 2)]);
                let weights =
                    (self.weights(&[outputs, channels, taps, taps])? / (channels * taps))?;
                x.conv(weights, &window, 1)?.add_bias(self.weights(&[outputs]))
            }
            4 => {
                x.conv(
                    self.weights(&[channels, 1, 3, 3]),
                    &Window::new().padding([(1, 1); 2]),
                    channels,
                )? / 3
            }
            5 => x.max_pool(
                &[2, 2],
                &Window::new().padding([(1, 0); 2]).strides([1, self.random.usize(1..3)]),
            ),
            6 => x.transpose([0, 2, 3, 1])?.cos()?.transpose(if self.random.bool() {
                [0, 3, 1, 2]
            } else {
                [0, 1, 3, 2]
            }),
            7 => g
                .concat(
                    [x.strided(axis, size(x, axis) - 1, size(x, axis), -1)?, x.slice(axis, ..1)?],
                    axis,
                )?
                .pad([(0, 0), (0, 0), (1, 0), (0, 1)], 0.5),
            8 => x.gather(axis, Tensor::new([3], [0_i64, -1, 0])?)? + x.mean(Axes::keep(axis)),
            9 => {
                let columns = self.random.usize(2..9);
                x.matmul(self.weights(&[columns, width])?.t())? / width
            }
            10 => {
                let slope = if self.random.usize(..4) > 0 { 0.5_f64.sqrt() } else { 0.7 };
                ((x * slope)?.erf()? + 1)? * (x * 0.5)
            }
            11 => {
                let centred = (x - x.sum(Axes::keep(mostly_last))? / size(x, mostly_last))?;
                let centred = if self.random.bool() {
                    centred
                } else {
                    (x - x.mean(Axes::keep(mostly_last)))?
                };
                centred / ((centred * centred)?.mean(Axes::keep(mostly_last))? + 0.1)?.sqrt()
            }
            12 => {
                let powers = (x - x.max(Axes::keep(mostly_last)))?.exp()?;
                (powers / powers.sum(Axes::keep(mostly_last)))? + x
            }
            13 => ((x * 0.5)?.matmul(x.cos()?.t())? / width)?
                .softmax(if self.random.bool() { -1 } else { -2 })?
                .matmul(x),
            14 => x.layer_norm(0.1)?.softmax(axis)? + x.rms_norm(0.5),
            15 => {
                x + g
                    .iota(F16, 5)?
                    .convert(F32)?
                    .minimum(g.constant(x.size(0)?)?.convert(F32))?
                    .convert(F16)?
                    .cumsum(0)?
                    .sum(..)?
                    .convert(F32)?
                    .sin()
            }
            16 => {
                let bytes =
                    (g.iota(I32, x.size(0)? * 8)? * 37)?.convert(U8)?.reshape([-1, 1, 1, 8])?;
                let weights = (self.weights(&[8, width])? * 100)?.convert(I32)?;
                x + (bytes.convert(I32)? - self.random.i32(0..255))?
                    .matmul(weights)?
                    .convert(F32)?
                    / 5e4
            }
            17 => g.if_else(
                x.size(0).and_then(|batch| g.constant(batch)?.greater(2))?,
                || x.sin()? + other,
                || x.cos(),
            ),
            18 => {
                let body =
                    |[round, y]: [Var<'g>; 2]| Ok([(round + 1)?, ((y * other)?.tanh()? + x)?]);
                Ok(g.while_loop([g.constant(0)?, x], |[round, _]| round.less(2), body)?[1])
            }
            _ => {
                g.concat([x, x.slice(axis, ..0)?], axis)?
                    .reshape([x.size(0)?, (-1).into()])?
                    .reshape(x.ty().shape)?
                    + x.slice(axis, ..0)?.sum(Axes::keep(axis))
            }
        }
    }
}

fn size(x: Var, axis: isize) -> usize {
    x.size(axis).unwrap().as_usize().unwrap()
}

/// Forms that only the text has, so that every pass has work.
const EXTRAS: &str = "kir 1
    input \"x\" %x: f32[rows,depth]
    %codes: u8[2,2] = constant() [33, 200, 7, 91]
    %scales: f32[2,1] = constant() [0.25, -0.125]
    %step: f32[] = constant() [0.125]
    %zero: u8[] = constant() [120]
    %bytes = quantize(%x, %step, %zero)
    %rounded = dequantize(%bytes, %step, %zero)
    %all = quantised_matmul(%rounded, %codes, %scales, %scales) bits=4
    %square: f32[2,2] = constant() [1, -2, 0.5, 3]
    %product = matmul(%all, %square)
    %last: i64[] = constant() [-1]
    %row = gather(%product, %last) axis=0
    %y = add(%all, %row)
    output \"y\" %y";

/// Each kind of step is in it at least once.
fn random_graph(random: &mut Rng) -> (Graph, Vec<Tensor>) {
    let (mut inputs, mut kinds) = (Vec::new(), Vec::from_iter(0..KINDS));
    random.shuffle(&mut kinds);
    let graph = GraphBuilder::trace(|g| {
        for (number, kinds) in kinds.chunks(KINDS / CHAINS).enumerate() {
            let shape = [1..4, 2..20, 2..7, 2..7].map(|range| random.usize(range));
            let batch =
                if random.bool() { Dim::symbol(&format!("n{number}")) } else { shape[0].into() };
            let ty = TensorType::new(
                F32,
                [batch].into_iter().chain(shape[1..].iter().map(|&size| size.into())),
            );
            inputs.push(noise(&shape, random.u64(..)));
            let mut chain = Chain { g, made: vec![g.input(&format!("x{number}"), ty)?], random };
            for &kind in kinds {
                let last = chain.made[chain.made.len() - 1];
                let next = chain.step(kind, last)?;
                chain.made.push(next);
            }
            g.output(&format!("steps {kinds:?}"), chain.made.pop().unwrap())?;
        }
        inputs.push(noise(&[3, 4], random.u64(..)));
        let extras = text::parse(EXTRAS, &|_| Err(String::new()))?;
        g.output("extras", g.call::<Var>(&extras, [g.input("extras", "f32[rows,depth]".parse()?)]))
    });
    (graph.unwrap(), inputs)
}

#[test]
fn every_pass_keeps_the_results_on_the_evaluator_and_on_iree() {
    let base: u64 = std::env::var("KNOK_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let device = Arc::new(Device::open(Backend::LlvmCpu, 2).unwrap());
    // IREE gets each stage with no more than the passes that the lowering needs.
    let target =
        Target { optimises: false, ..Target::new(Machine::usual(Backend::LlvmCpu).unwrap()) };
    let mut idle = Vec::from_iter(
        PASSES.iter().map(|pass| pass.name).filter(|name| !["demote", "stages"].contains(name)),
    );
    for seed in base * 100..base * 100 + 12 {
        let (mut graph, inputs) = random_graph(&mut Rng::with_seed(seed));
        let (expected, placed) = (
            graph.evaluate(&inputs).unwrap(),
            Vec::from_iter(inputs.iter().cloned().map(Placed::Host)),
        );
        let check = |graph: &Graph, stage: &str| {
            let mut results = vec![("the evaluator", graph.evaluate(&inputs).unwrap())];
            if seed == base * 100 {
                let program =
                    Computation::Graph(graph.clone()).compile(&target, DEFAULT_TIME_LIMIT).unwrap();
                let outputs = Executable::load(program, &device)
                    .unwrap()
                    .run(&placed, 0, &Default::default())
                    .unwrap();
                results.push((
                    "IREE",
                    outputs.iter().map(|own| own.to_host().unwrap().clone()).collect(),
                ));
            }
            for (runner, found) in results {
                for ((port, found), expected) in graph.outputs().iter().zip(&found).zip(&expected) {
                    let fault = difference(found, expected, Tolerance::OfLargest(1e-4));
                    assert_eq!(fault, None, "seed {seed}, {stage}, {runner}, {}", port.name);
                }
            }
        };
        check(&graph, "as written");
        for pass in PASSES {
            let before = graph.to_string();
            graph = (pass.run)(graph, &target).unwrap();
            if before != graph.to_string() {
                idle.retain(|name| *name != pass.name);
                check(&graph, pass.name);
            }
        }
    }
    assert!(idle.is_empty(), "no graph gave work to {idle:?}");
}
