//! Helpers that the test modules share.

mod arm;
pub mod decoder;
pub mod hub;
pub mod onnx;
pub mod route;
pub mod shell;
pub mod trial;

use std::path::{Path, PathBuf};

use knok_run::{Graph, GraphBuilder, GraphError, Model, Options, Tensor, TensorType, ValueId};

pub type Built<T = ValueId> = Result<T, GraphError>;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A cache that the tests share, apart from the user's.
pub fn cache_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

pub fn options() -> Options {
    Options::new().cache_dir(cache_dir())
}

/// A type in the text form, such as `f32[batch,3]`.
pub fn ty(text: &str) -> TensorType {
    serde_json::from_value(text.into()).unwrap()
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

pub fn integers(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

pub fn row(values: &[f32]) -> Tensor {
    floats(&[values.len()], values)
}

pub fn list(values: &[i64]) -> Tensor {
    integers(&[values.len()], values)
}

/// `0, 1, 2..` as `f32`.
pub fn counting(shape: &[usize]) -> Tensor {
    floats(shape, &(0..shape.iter().product()).map(|i: usize| i as f32).collect::<Vec<_>>())
}

/// Seeded `f32` between -1 and 1.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    floats(
        shape,
        &(0..shape.iter().product()).map(|_: usize| 2.0 * random.f32() - 1.0).collect::<Vec<_>>(),
    )
}

/// A graph with the inputs `x0`, `x1`.. and the output `y`.
pub fn graph(
    inputs: &[&str],
    body: impl FnOnce(&mut GraphBuilder, &[ValueId]) -> Built,
) -> Built<Graph> {
    let mut b = GraphBuilder::new();
    let inputs = inputs.iter().enumerate().map(|(i, text)| b.input(&format!("x{i}"), ty(text)));
    let inputs = inputs.collect::<Built<Vec<_>>>()?;
    let y = body(&mut b, &inputs)?;
    b.output("y", y)?;
    b.finish()
}

/// How far a float may be from the expected one.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// This fraction of the largest finite expected element.
    OfLargest(f64),
    /// This fraction of the element itself, plus this much.
    OfEach(f64, f64),
}

/// Types, integers, NaN and infinities must be equal.
pub fn difference(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("got {}, expected {}", found.ty(), expected.ty()));
    }
    if !found.ty().in_parts().element.is_float() {
        let (found, expected) = (found.to_integers(), expected.to_integers());
        let at = (0..found.len()).find(|&i| found[i] != expected[i])?;
        return Some(format!("element {at} is {}, expected {}", found[at], expected[at]));
    }
    let (found, expected) = (found.to_floats(), expected.to_floats());
    let largest = expected.iter().filter(|x| x.is_finite()).fold(0.0, |a: f64, x| a.max(x.abs()));
    let agree = |a: f64, b: f64| {
        let allowed = match tolerance {
            Tolerance::OfLargest(fraction) => fraction * largest,
            Tolerance::OfEach(fraction, absolute) => fraction * b.abs() + absolute,
        };
        a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= allowed)
    };
    let at = (0..found.len()).find(|&i| !agree(found[i], expected[i]))?;
    Some(format!("element {at} is {:e}, expected {:e}", found[at], expected[at]))
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(difference(found, expected, Tolerance::OfLargest(1e-5)), None, "{found:?}");
}

#[track_caller]
pub fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

/// With `KNOK_UPDATE_DOCS` set, this rewrites the rows that follow `header` in a page of the docs.
pub fn assert_table_is_current(page: &str, header: &str, rows: &str) {
    let path = repository().join("docs").join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(header).unwrap();
    let after: String =
        rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let current = [before, header, rows, &after].concat();
    if std::env::var_os("KNOK_UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(text == current, "docs/{page} is stale: run the tests with KNOK_UPDATE_DOCS=1");
}

/// The kinds of kernel that are called, in order.
pub fn kernels(model: &Model, options: &Options) -> String {
    Vec::from_iter(model.plan(options).unwrap().kernels()).join(" ")
}
