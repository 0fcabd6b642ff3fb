//! Whether a result is the expected one.

use std::collections::BTreeMap;

use knok_run::{ElementType, Tensor, Value};

#[derive(Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
    /// Added to the size of each expected element.
    floor: f64,
}

impl Tolerance {
    pub fn new(relative: Option<f64>, absolute: Option<f64>) -> Self {
        Self { relative: relative.unwrap_or(1e-3), absolute: absolute.unwrap_or(1e-5), floor: 0.0 }
    }

    /// A sum that cancels keeps the rounding of its terms, which are about as large as its neighbours.
    #[cfg(feature = "compile")]
    pub fn among(self, expected: &Tensor) -> Self {
        let mut sizes = Vec::from_iter(
            expected.to_floats().into_iter().map(f64::abs).filter(|size| size.is_normal()),
        );
        let middle = sizes.len() / 2;
        let floor = if sizes.is_empty() {
            0.0
        } else {
            *sizes.select_nth_unstable_by(middle, f64::total_cmp).1
        };
        Self { floor, ..self }
    }

    fn allowed(self, size: f64) -> f64 {
        self.absolute + self.relative * (size + self.floor)
    }

    fn admits(self, found: f64, expected: f64) -> bool {
        found == expected
            || (found.is_nan() && expected.is_nan())
            || (expected.is_finite() && (found - expected).abs() <= self.allowed(expected.abs()))
    }
}

/// The tensors that a value holds.
pub fn tensors(value: &Value) -> Vec<Tensor> {
    value.as_sequence().map_or_else(|| Vec::from_iter(value.to_tensor()), <[_]>::to_vec)
}

/// The entries of a sequence of maps, each in the order of its keys.
fn entries(value: &Value) -> Option<Vec<(String, f64)>> {
    let (keys, rows) = (value.map_keys()?.names(), value.to_tensor().ok()?.to_floats());
    let sorted = |row: &[f64]| BTreeMap::from_iter(keys.iter().cloned().zip(row.iter().copied()));
    Some(rows.chunks(keys.len().max(1)).flat_map(sorted).collect())
}

pub fn value_difference(found: &Value, expected: &Value, tolerance: Tolerance) -> Option<String> {
    let form = |value: &Value| match value.as_sequence() {
        Some(tensors) => format!("a sequence of {}", tensors.len()),
        None if value.as_strings().is_some() => format!("strings of shape {:?}", value.shape()),
        None if value.map_keys().is_some() => format!("{} maps", value.shape()[0]),
        None => if value.is_none() { "nothing" } else { "a tensor" }.to_owned(),
    };
    if form(found) != form(expected) {
        return Some(format!("expected {}, but got {}", form(expected), form(found)));
    }
    if let (Some(found), Some(expected)) = (found.as_strings(), expected.as_strings()) {
        return describe(&Vec::from_iter(found), &Vec::from_iter(expected), |a, b| a == b);
    }
    if let (Some(found), Some(expected)) = (entries(found), entries(expected)) {
        return match found.len() == expected.len() {
            true => describe(&Vec::from_iter(&found), &Vec::from_iter(&expected), |a, b| {
                a.0 == b.0 && tolerance.admits(a.1, b.1)
            }),
            false => Some("the maps have other keys".to_owned()),
        };
    }
    tensors(found).iter().zip(&tensors(expected)).find_map(|(a, b)| difference(a, b, tolerance))
}

pub fn difference(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("expected {}, but got {}", expected.ty(), found.ty()));
    }
    if found.element_type().part().is_some() {
        let [found, expected] =
            [found, expected].map(|tensor| tensor.to_floats().as_chunks().0.to_vec());
        return describe(&found, &expected, |[a, p]: [f64; 2], [b, q]| {
            let (distance, size) = ((a - b).hypot(p - q), b.hypot(q));
            (size.is_finite() && distance <= tolerance.allowed(size))
                || (tolerance.admits(a, b) && tolerance.admits(p, q))
        });
    }
    if !found.element_type().is_float() {
        return describe(&found.to_integers(), &expected.to_integers(), |a, b| a == b);
    }
    let relative = tolerance.relative.max(match found.element_type() {
        ElementType::F16 => 2_f64.powi(-9),
        ElementType::Bf16 => 2_f64.powi(-6),
        _ => 0.0,
    });
    let tolerance = Tolerance { relative, ..tolerance };
    describe(&found.to_floats(), &expected.to_floats(), |a, b| tolerance.admits(a, b))
}

fn describe<T: Copy + std::fmt::Debug>(
    found: &[T],
    expected: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Option<String> {
    let mut wrong =
        (0..found.len()).filter(|&position| !agree(found[position], expected[position]));
    let first = wrong.next()?;
    let (count, total, a, b) = (1 + wrong.count(), found.len(), found[first], expected[first]);
    Some(format!(
        "{count} of {total} elements differ; element {first} is {a:?}, but {b:?} was expected"
    ))
}
