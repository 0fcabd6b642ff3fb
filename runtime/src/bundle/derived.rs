//! Constants of the graph that a bundle does not store, since a packed weight gives them back.

use std::collections::BTreeMap;

use knok_run_ir::eval::apply;
use knok_run_ir::{Dim, ElementType, GraphError, Op, SliceAxis, Tensor, TensorType};
use serde::{Deserialize, Serialize};

use crate::Program;

/// Matrices whose columns are cut into panels, the last of which is filled up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Panels {
    /// `[batches, groups, panels, depth, width]`.
    #[serde(rename = "type")]
    pub ty: TensorType,
    /// Those of one group, without the filling.
    pub columns: usize,
}

/// How a constant follows from a weight: its panels are joined, take `shape`, and are transposed.
#[derive(Serialize, Deserialize)]
pub(super) struct Derived {
    pub weight: String,
    pub panels: Panels,
    shape: Vec<usize>,
    axes: Vec<usize>,
}

fn reshape(shape: &[impl Into<Dim> + Clone]) -> Op {
    Op::Reshape(shape.iter().cloned().map(Into::into).collect())
}

fn in_turn(steps: impl IntoIterator<Item = Op>, start: &Tensor) -> Result<Tensor, GraphError> {
    steps.into_iter().try_fold(start.clone(), |x, op| apply(&op, &[x]))
}

impl Panels {
    /// The `f32` matrices, as `[batches, depth, groups, columns]`.
    fn joined(&self, weight: &Tensor) -> Result<Tensor, GraphError> {
        let panels =
            in_turn([reshape(&self.ty.shape), Op::Transpose(vec![0, 3, 1, 2, 4])], weight)?;
        let [batches, depth, groups, count, width] =
            [0, 1, 2, 3, 4].map(|axis| panels.shape()[axis]);
        let used =
            [batches, depth, groups, self.columns].map(|size| SliceAxis::whole(&size.into()));
        let steps = [reshape(&[batches, depth, groups, count * width]), Op::Slice(used.into())];
        let matrices = in_turn(steps, &panels)?;
        in_turn(
            (weight.element_type() != ElementType::F32).then_some(Op::Convert(ElementType::F32)),
            &matrices,
        )
    }
}

impl Derived {
    pub fn restore(&self, weight: &Tensor) -> Result<Tensor, GraphError> {
        self.arrange(&self.panels.joined(weight)?)
    }

    fn arrange(&self, matrices: &Tensor) -> Result<Tensor, GraphError> {
        in_turn([reshape(&self.shape), Op::Transpose(self.axes.clone())], matrices)
    }
}

/// Those of `constants` that the programs' weights give back bit for bit, by their hashes.
pub(super) fn find(constants: &[&Tensor], programs: &[Program]) -> BTreeMap<String, Derived> {
    let mut missing: BTreeMap<_, _> =
        constants.iter().map(|tensor| (tensor.blob().digest(), tensor.shape())).collect();
    for stored in programs.iter().flat_map(Program::blobs) {
        missing.remove(&stored.digest());
    }
    let mut found = BTreeMap::new();
    for (weight, panels) in programs.iter().flat_map(Program::packed_weights) {
        let Ok(matrices) = panels.joined(weight) else { continue };
        let fitting =
            missing.values().filter(|shape| shape.iter().product::<usize>() == matrices.len());
        let forms: std::collections::BTreeSet<_> = fitting.flat_map(|shape| forms(shape)).collect();
        for (shape, axes) in forms {
            let derived =
                Derived { weight: weight.blob().digest(), panels: panels.clone(), shape, axes };
            let digest = derived.arrange(&matrices).map(|tensor| tensor.blob().digest());
            if let Ok(digest) = digest
                && missing.remove(&digest).is_some()
            {
                found.insert(digest, derived);
                break;
            }
        }
    }
    found
}

/// The shapes and transposes that may lead to a constant: none, or the one that puts a convolution's
/// channels first again. For a matrix, that is the plain transpose.
fn forms(constant: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
    let mut forms = vec![(vec![constant.iter().product()], vec![0])];
    if let [outputs, inputs, window @ ..] = constant {
        let axes = [window.len() + 1, window.len()].into_iter().chain(0..window.len());
        forms.push(([window, &[*inputs, *outputs]].concat(), axes.collect()));
    }
    forms
}
