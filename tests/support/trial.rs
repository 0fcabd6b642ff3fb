//! Seeded comparisons of compiled code with the evaluator.
//!
//! Many cases go into one graph, so that one compile serves them all. `KNOK_TEST_SEED` gives others,
//! and `KNOK_TEST_BACKEND` takes all routes of one backend.

use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use knok_run::{
    Dim, ElementType, Graph, GraphBuilder, Model, Options, Tensor, TensorType, ValueId,
};
use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT};
use knok_run_ir::Bindings;
use knok_run_runtime::Device;

pub use super::route::Route;
use super::{Built, Tolerance, difference};

pub struct Trial {
    pub b: GraphBuilder,
    pub random: fastrand::Rng,
    symbolic: bool,
    /// What depends on an `f64` is then left out.
    lacks_f64: bool,
    sizes: Bindings,
    inputs: Vec<Tensor>,
    tolerances: Vec<Tolerance>,
}

/// Builds `count` cases for each route, and compares every output with the evaluator's.
pub fn compare(routes: &[Route], count: usize, case: impl Fn(&mut Trial, usize) -> Built<()>) {
    let base: u64 = std::env::var("KNOK_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut failures = Vec::new();
    for (number, route) in Route::taken(routes) {
        let device = Arc::new(Device::open(route.backend(), 2).unwrap());
        let mut trial = Trial {
            b: GraphBuilder::new(),
            random: fastrand::Rng::with_seed(base * 100 + number as u64),
            symbolic: route.is_symbolic(),
            lacks_f64: route.lacks_f64(&device),
            sizes: Bindings::new(),
            inputs: Vec::new(),
            tolerances: Vec::new(),
        };
        for number in 0..count {
            trial.b.name(&format!("case {number}"));
            case(&mut trial, number).unwrap();
        }
        failures.extend(
            trial.run(route, &device).into_iter().map(|failure| format!("{route:?}: {failure}")),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

impl Trial {
    pub fn pick(&mut self, range: impl RangeBounds<usize>) -> usize {
        self.random.usize(range)
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.pick(..choices.len())]
    }

    /// `value`, which on a symbolic route is mostly a symbol.
    pub fn size(&mut self, value: usize) -> Dim {
        if !self.symbolic || self.pick(..4) == 0 {
            return value.into();
        }
        let name = format!("n{}", self.sizes.len());
        self.sizes.insert(name.clone(), value as i64);
        Dim::symbol(&name)
    }

    pub fn any_size(&mut self, range: impl RangeBounds<usize>) -> Dim {
        let value = self.pick(range);
        self.size(value)
    }

    pub fn value_of(&self, size: &Dim) -> usize {
        size.substitute(&self.sizes).as_usize().unwrap()
    }

    /// An input whose elements `fill` gives, from their position.
    pub fn input_of(
        &mut self,
        element: ElementType,
        shape: &[Dim],
        mut fill: impl FnMut(&mut fastrand::Rng, usize) -> f64,
    ) -> Built {
        let sizes: Vec<usize> = shape.iter().map(|size| self.value_of(size)).collect();
        let values: Vec<f64> =
            (0..sizes.iter().product()).map(|i| fill(&mut self.random, i)).collect();
        self.given(shape, Tensor::from_floats(element, &sizes, values)?)
    }

    pub fn given(&mut self, shape: &[Dim], tensor: Tensor) -> Built {
        let ty = TensorType::new(tensor.element_type(), shape);
        if self.lacks_f64 && ty.in_parts().element == ElementType::F64 {
            let constant = self.b.constant(tensor);
            return self.b.reshape(constant, shape);
        }
        self.inputs.push(tensor);
        self.b.input(&format!("x{}", self.inputs.len()), ty)
    }

    /// Small numbers of both signs.
    pub fn input(&mut self, element: ElementType, shape: &[Dim]) -> Built {
        let scale = if element.is_integer() { 9.0 } else { 1.0 };
        self.input_of(element, shape, |random, _| match element {
            ElementType::Bool => f64::from(random.bool()),
            _ => scale * (2.0 * random.f64() - 1.0),
        })
    }

    /// An `f32` input. One in three has a NaN or an infinity somewhere.
    pub fn data(&mut self, shape: &[Dim]) -> Built {
        let count: usize = shape.iter().map(|size| self.value_of(size)).product();
        let (odd_place, odd_value) = (
            self.pick(..3 * count.max(1)),
            self.one_of(&[f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
        );
        self.input_of(ElementType::F32, shape, |random, i| {
            if i == odd_place { odd_value } else { 2.0 * random.f64() - 1.0 }
        })
    }

    /// Finite `f32`, mostly as a constant where the shape allows one.
    pub fn weights(&mut self, shape: &[Dim]) -> Built {
        match TensorType::new(ElementType::F32, shape).static_shape() {
            Some(sizes) if self.pick(..4) > 0 => {
                Ok(self.b.constant(super::noise(&sizes, self.random.u64(..))))
            }
            _ => self.input(ElementType::F32, shape),
        }
    }

    /// Compares `value` within a few roundings of its largest element.
    pub fn check(&mut self, label: &str, value: ValueId) -> Built<()> {
        let tolerance = match self.b.ty(value)?.element {
            ElementType::F16 => 2e-3,
            ElementType::Bf16 => 2e-2,
            ElementType::F64 => 1e-13,
            _ => 1e-5,
        };
        self.check_within(label, value, Tolerance::OfLargest(tolerance))
    }

    pub fn check_within(&mut self, label: &str, value: ValueId, tolerance: Tolerance) -> Built<()> {
        if self.lacks_f64 && depends_on_f64(self.b.graph(), value) {
            return Ok(());
        }
        self.tolerances.push(tolerance);
        self.b.output(label, value)
    }

    fn run(mut self, route: Route, device: &Arc<Device>) -> Vec<String> {
        if self.lacks_f64 && self.tolerances.is_empty() {
            return Vec::new();
        }
        // Every symbol must be the size of some input's axis.
        for name in self.sizes.clone().keys() {
            self.input(ElementType::U8, &[Dim::symbol(name)]).unwrap();
        }
        let graph = self.b.finish().unwrap();
        let expected = graph.evaluate(&self.inputs).unwrap();
        let computation = Computation::Graph(graph.clone());
        let program = match computation.compile(&route.target(device), DEFAULT_TIME_LIMIT) {
            Ok(program) => program,
            Err(error) => return vec![error.to_string(), keep(graph)],
        };
        let found = match route.run(program, device, &self.inputs) {
            Ok(found) => found,
            Err(error) => return vec![error, keep(graph)],
        };
        assert!(!found.is_empty() && found.len() == expected.len());
        let failure = |i: usize| {
            let port = &graph.outputs()[i];
            Some(format!(
                "{} {}: {}",
                port.name,
                port.ty,
                difference(&found[i], &expected[i], self.tolerances[i])?
            ))
        };
        let mut failures: Vec<String> = (0..found.len()).filter_map(failure).collect();
        failures.extend((!failures.is_empty()).then(|| keep(graph)));
        failures
    }
}

fn depends_on_f64(graph: &Graph, value: ValueId) -> bool {
    let operands = graph.producer(value).map_or(&[][..], |node| &node.operands);
    graph.ty(value).in_parts().element == ElementType::F64
        || operands.iter().any(|&operand| depends_on_f64(graph, operand))
}

/// Saves a graph that failed, so that it can be cut down and run by itself.
fn keep(graph: Graph) -> String {
    let path =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("failed-{}.kir", fastrand::u32(..)));
    Model::from(graph).save_ir(&path, &Options::new()).unwrap();
    format!("the graph is in {path:?}")
}
