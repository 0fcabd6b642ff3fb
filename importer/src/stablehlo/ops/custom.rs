//! The custom calls that exporters add for what StableHLO lacks.

use knok_run_ir::ElementType::I32;
use knok_run_ir::expr::{v, zeros};
use knok_run_ir::{Comparison, Dim, Op, Reduction};

use super::control::pass_on;
use super::reduce::Reducer;
use super::solve::{self, Triangle};
use super::window::{Movement, reduce_windows};
use super::{householder, jacobi, random, sort};
use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::syntax::{Attribute, Block};
use crate::stablehlo::{Result, table};

type Translate = fn(&mut Node) -> Outputs;

/// A `?` stands for LAPACK's letter for the element type.
pub const TARGETS: &[(&str, Translate)] = &[
    ("ApproxTopK", approximate_top_k),
    ("Eigh", xla_eigenpairs),
    ("LayoutConstraint", pass_on),
    ("ProductOfElementaryHouseholderReflectors", householder::orthogonal_factor),
    ("Qr", householder::qr),
    ("SPMDFullToShardShape", pass_on),
    ("SPMDShardToFullShape", pass_on),
    ("Sharding", pass_on),
    ("TopK", top_k),
    ("annotate_device_placement", pass_on),
    ("cusolver_geqrf_ffi", householder::qr),
    ("cusolver_gesvd_ffi", cuda_singular),
    ("cusolver_gesvdj_ffi", cuda_singular),
    ("cusolver_orgqr_ffi", householder::orthogonal_factor),
    ("cusolver_syevd_ffi", |n| setting(n, "lower").and_then(|lower| eigenpairs(n, lower != 0))),
    ("lapack_?geqrf_ffi", householder::qr),
    ("lapack_?gesdd_ffi", lapack_singular),
    ("lapack_?gesvd_ffi", lapack_singular),
    ("lapack_?getrf_ffi", lu),
    ("lapack_?heevd_ffi", lapack_eigenpairs),
    ("lapack_?orgqr_ffi", householder::orthogonal_factor),
    ("lapack_?potrf_ffi", cholesky),
    ("lapack_?syevd_ffi", lapack_eigenpairs),
    ("lapack_?trsm_ffi", triangular_solve),
    ("lapack_?ungqr_ffi", householder::orthogonal_factor),
    ("shape_assertion", shape_assertion),
    ("stablehlo.dynamic_approx_top_k", approximate_top_k),
    ("stablehlo.dynamic_reduce_window", dynamic_reduce_window),
    ("stablehlo.dynamic_rng_bit_generator", random::rng_bit_generator),
    ("stablehlo.dynamic_top_k", top_k),
    ("xla.sdy.FuncResultSharding", pass_on),
];

/// A call of the name of one of XLA's operations is that operation.
pub fn find(target: &str) -> Option<Translate> {
    if target.starts_with("mhlo.") {
        return table::find(target).map(|rule| rule.translate);
    }
    let routine =
        target.strip_prefix("lapack_").and_then(|rest| rest.strip_prefix(['s', 'd', 'c', 'z']));
    let name = routine.map_or_else(|| target.to_owned(), |routine| format!("lapack_?{routine}"));
    TARGETS.iter().find(|row| row.0 == name).map(|row| row.1)
}

pub fn call(n: &mut Node) -> Outputs {
    let target = n.text("call_target_name", None)?;
    n.ignore_attributes();
    // With symbolic sizes, the shapes of the results follow the operands.
    let shapes =
        n.attribute("indices_of_shape_operands").and_then(Attribute::integers).unwrap_or_default();
    let mut places = 0..;
    n.operands.retain(|_| places.next().is_some_and(|place| !shapes.contains(&place)));
    let translate = find(target)
        .ok_or_else(|| n.error(format!("the target {target:?} is not supported")).unsupported())?;
    // What comes from XLA's own form gives several results as one tuple.
    let results = translate(n)?;
    Ok(if n.op.results.len() == 1 && results.len() > 1 {
        vec![Item::Tuple(results)]
    } else {
        results
    })
}

/// An entry of whichever dictionary the exporter put it in.
fn setting(n: &Node, key: &str) -> Result<i64> {
    let holders = ["mhlo.backend_config", "backend_config", "mhlo.attributes"];
    let value = holders
        .iter()
        .find_map(|holder| n.op.attribute(holder)?.entry(key))
        .or(n.op.attribute(key));
    value.and_then(Attribute::integer).ok_or_else(|| n.error(format!("its {key} is missing")))
}

fn computation<'p>(n: &Node<'_, 'p>) -> Result<&'p Block> {
    n.function(n.op.callees().next().unwrap_or_default())
}

/// The count is the operand at `place` if there is one, and else a setting or the size of the result.
fn count(n: &mut Node, place: usize, key: &str) -> Result<Dim> {
    match n.arrays()?.get(place) {
        Some(&count) => Ok(n.sizes(count, 1)?.remove(0)),
        None => setting(n, key).map(Dim::from).or_else(|missing| {
            n.result_type(0)?.shape.last().copied().flatten().map(Dim::from).ok_or(missing)
        }),
    }
}

pub fn top_k(n: &mut Node) -> Outputs {
    n.ignore_attributes();
    let (x, count) = (n.arrays()?.first().copied(), count(n, 1, "k")?);
    let greatest = setting(n, "largest").unwrap_or(1) != 0;
    sort::extremes(n, x.ok_or_else(|| n.error("it has no operands"))?, count, greatest)
}

/// The exact result, as XLA gives on a CPU.
fn approximate_top_k(n: &mut Node) -> Outputs {
    let (arrays, inputs) = (n.arrays()?, n.op.results.len());
    let axis = setting(n, "reduction_dim")?;
    let stated = n.result_type(0)?.shape.get(axis as usize).copied().flatten();
    let count = stated.map_or_else(|| count(n, 2 * inputs, "top_k"), |size| Ok(size.into()))?;
    let sorted = sort::sorted(n, computation(n)?, arrays.get(..inputs).unwrap_or_default(), axis)?;
    give(n.all(&sorted, |part| v(part).slice(axis as isize, 0, &count))?)
}

fn dynamic_reduce_window(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let Some((operands, &[sizes, strides, gaps, dilations, padding])) = arrays.split_last_chunk()
    else {
        return Err(n.error("it has too few operands"));
    };
    let reducer = Reducer::new(n, computation(n)?, operands)?;
    let rank = n.shape(reducer.inputs[0]).len();
    let [sizes, strides, gaps, dilations] =
        [sizes, strides, gaps, dilations].map(|list| n.sizes(list, rank));
    let movement = Movement {
        sizes: sizes?,
        strides: strides?,
        dilations: dilations?,
        padding: n.sizes(padding, 2 * rank)?,
    };
    reduce_windows(n, reducer, movement, &gaps?)
}

/// Becomes a condition of each call. With constant sizes it is settled now, in the exporter's words.
fn shape_assertion(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let holds = arrays.first().ok_or_else(|| n.error("it has no operands"))?.real;
    let relation = match n.t.b.graph().definition(holds) {
        Some((&Op::Compare(comparison), &[a, b])) => {
            n.known_size(a).zip(n.known_size(b)).map(|pair| (comparison, pair))
        }
        _ => None,
    };
    let (left, right, equal) = match relation {
        Some((Comparison::Equal, (a, b))) => (a, b, true),
        Some((Comparison::LessOrEqual, (a, b)) | (Comparison::GreaterOrEqual, (b, a))) => {
            (a, b, false)
        }
        Some((Comparison::Less, (a, b)) | (Comparison::Greater, (b, a))) => (a + 1, b, false),
        _ => {
            let flag = n.make(v(holds).convert(I32))?;
            (n.sizes(flag.into(), 1)?.remove(0), 1.into(), true)
        }
    };
    let may_hold =
        if equal { n.t.equate(&left, &right) } else { n.b().assume(&left, &right, false).is_ok() };
    if may_hold {
        return Ok(Vec::new());
    }
    let mut message =
        n.text("error_message", Some("the sizes of the inputs do not fit"))?.to_owned();
    for (place, x) in arrays[1..].iter().enumerate() {
        let size = n.known_size(x.real).map_or("?".to_owned(), |size| size.to_string());
        message = message.replace(&format!("{{{place}}}"), &size);
    }
    let advice = message.find(" Please see ").unwrap_or(message.len());
    Err(n.error(message[..advice].replace(char::is_control, " ")))
}

/// LAPACK spells its options as letters.
fn has_letter(n: &Node, key: &str, letter: u8) -> Result<bool> {
    setting(n, key).map(|value| value == i64::from(letter))
}

/// The second result is zero for each matrix that has a factor.
fn cholesky(n: &mut Node) -> Outputs {
    let [a] = n.inputs()?;
    let factor = solve::factor(n, a, has_letter(n, "uplo", b'L')?)?;
    let failed =
        n.make(v(factor.real).is_nan().reduce(Reduction::Max, [-2, -1], false).convert(I32))?;
    give([factor, failed.into()])
}

/// Older exports pass a factor for the result too.
fn triangular_solve(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let [a, b, ref factors @ ..] = arrays[..] else {
        return Err(n.error("it has too few operands"));
    };
    let triangle = Triangle {
        is_left: has_letter(n, "side", b'L')?,
        is_lower: has_letter(n, "uplo", b'L')?,
        has_unit_diagonal: has_letter(n, "diag", b'U')?,
        is_transposed: !has_letter(n, "trans_x", b'N')?,
        is_conjugated: has_letter(n, "trans_x", b'C')?,
    };
    let x = triangle.solve(n, a, b)?;
    give([factors.iter().try_fold(x, |x, &factor| {
        super::elementwise::binary(n, knok_run_ir::BinaryOp::Mul, x, factor)
    })?])
}

/// For each matrix, the status that JAX reads only for faults of the call.
fn success(n: &mut Node, a: Array) -> Result<Array> {
    let mut batch = n.shape(a);
    batch.truncate(batch.len().saturating_sub(2));
    n.make(v(0).convert(I32).broadcast(batch)).map(Array::from)
}

/// The factors, and the pivots counted from one.
fn lu(n: &mut Node) -> Outputs {
    let [a] = n.inputs()?;
    let (factors, pivots) = solve::lu(n, a)?;
    give([factors, n.make((v(pivots) + 1).convert(I32))?.into(), success(n, a)?])
}

fn eigenpairs(n: &mut Node, is_lower: bool) -> Outputs {
    let [a] = n.inputs()?;
    let [vectors, values] = jacobi::eigenpairs(n, a, is_lower)?;
    give([vectors, values, success(n, a)?])
}

fn lapack_eigenpairs(n: &mut Node) -> Outputs {
    has_letter(n, "uplo", b'L').and_then(|is_lower| eigenpairs(n, is_lower))
}

/// Its settings are a list in a string, of which the first says whether to read the lower triangle.
fn xla_eigenpairs(n: &mut Node) -> Outputs {
    let ([a], settings) = (n.inputs()?, n.text("backend_config", None)?);
    give(jacobi::eigenpairs(n, a, settings.starts_with('1'))?)
}

/// The results are scratch space, the values, `U`, `V^H` and a status. Without `has_vectors`, two are not read.
fn singular(
    n: &mut Node,
    has_vectors: bool,
    is_full: bool,
    arrange: fn(&mut Node, [Array; 2]) -> Result<[Array; 2]>,
) -> Outputs {
    let [a] = n.inputs()?;
    let [values, left, right] = jacobi::singular(n, a, is_full)?;
    let mut vectors = arrange(n, [left, right])?;
    for (place, unread) in vectors.iter_mut().enumerate().filter(|_| !has_vectors) {
        let (shape, element) = (&n.result_type(place + 2)?.shape, n.element(*unread));
        *unread =
            n.each(*unread, |_| zeros(element, shape.iter().map(|size| size.unwrap_or(1))))?;
    }
    give([a, values, vectors[0], vectors[1], success(n, a)?])
}

fn lapack_singular(n: &mut Node) -> Outputs {
    let (has_vectors, is_full) = (!has_letter(n, "mode", b'N')?, has_letter(n, "mode", b'A')?);
    singular(n, has_vectors, is_full, |_, vectors| Ok(vectors))
}

/// cuSOLVER's Jacobi routine gives `V` itself. The other may have been given the transpose.
fn cuda_singular(n: &mut Node) -> Outputs {
    let (has_vectors, is_full) =
        (setting(n, "compute_uv")? != 0, setting(n, "full_matrices")? != 0);
    if n.op.text("call_target_name") == Some("cusolver_gesvdj_ffi") {
        return singular(n, has_vectors, is_full, |n, [left, right]| {
            Ok([left, jacobi::adjoint(n, right)?])
        });
    }
    match setting(n, "transposed").unwrap_or(0) {
        0 => singular(n, has_vectors, is_full, |_, vectors| Ok(vectors)),
        _ => singular(n, has_vectors, is_full, |_, [left, right]| Ok([right, left])),
    }
}
