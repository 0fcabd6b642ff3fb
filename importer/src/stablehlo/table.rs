//! Every operation that is imported.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use knok_run_ir::BinaryOp;
use knok_run_ir::expr::v;

use super::node::{Node, Outputs};
use super::ops::elementwise::{arithmetic, floats, floats2, function};
use super::ops::{
    bits, complex, control, conv, custom, elementwise, fft, index, linear, loops, norm, random,
    reduce, scan, shape, solve, sort, special, window,
};
use super::syntax::Operation;
use super::{Program, Result};
use crate::{ImportError, UnsupportedOperator, trigonometry};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// On scalars, it computes the same if each is a whole tensor.
    Elementwise,
    Whole,
}

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub kind: Kind,
    pub translate: fn(&mut Node) -> Outputs,
}

type Row = (&'static str, fn(&mut Node) -> Outputs);

/// A name with no dialect is StableHLO's.
const ELEMENTWISE: &[Row] = &[
    ("abs", elementwise::abs),
    ("add", |n| arithmetic(n, BinaryOp::Add)),
    ("and", |n| arithmetic(n, BinaryOp::And)),
    ("atan2", |n| floats2(n, trigonometry::atan2, Some(complex::atan2))),
    ("bitcast_convert", bits::bitcast_convert),
    ("broadcast_in_dim", shape::broadcast_in_dim),
    ("cbrt", |n| function(n, special::cbrt, complex::cbrt)),
    ("ceil", |n| floats(n, |x| v(x).ceil())),
    ("clamp", elementwise::clamp),
    ("compare", elementwise::compare),
    ("complex", complex::from_parts),
    ("composite", control::composite),
    ("constant", shape::constant),
    ("convert", elementwise::convert_to_result),
    ("cosine", |n| function(n, |x| v(x).cos(), complex::cos)),
    ("count_leading_zeros", bits::count_leading_zeros),
    ("divide", |n| arithmetic(n, BinaryOp::Div)),
    ("exponential", |n| function(n, |x| v(x).exp(), complex::exp)),
    ("exponential_minus_one", |n| function(n, |x| v(x).expm1(), complex::expm1)),
    ("floor", |n| floats(n, |x| v(x).floor())),
    ("get_tuple_element", control::get_tuple_element),
    ("imag", complex::imaginary_part),
    ("is_finite", |n| floats(n, |x| v(x).abs().less(f64::INFINITY))),
    ("log", |n| function(n, |x| v(x).log(), complex::log)),
    ("log_plus_one", |n| function(n, |x| v(x).log1p(), complex::log1p)),
    ("logistic", |n| function(n, |x| v(x).sigmoid(), complex::logistic)),
    ("maximum", |n| arithmetic(n, BinaryOp::Max)),
    ("minimum", |n| arithmetic(n, BinaryOp::Min)),
    ("multiply", |n| arithmetic(n, BinaryOp::Mul)),
    ("negate", elementwise::negate),
    ("not", bits::not),
    ("optimization_barrier", control::pass_on),
    ("or", |n| arithmetic(n, BinaryOp::Or)),
    ("popcnt", bits::popcnt),
    ("power", |n| arithmetic(n, BinaryOp::Pow)),
    ("real", complex::real_part),
    ("reduce_precision", bits::reduce_precision),
    ("remainder", |n| arithmetic(n, BinaryOp::Rem)),
    ("reshape", shape::reshape),
    ("round_nearest_afz", |n| floats(n, special::round_away)),
    ("round_nearest_even", |n| floats(n, |x| v(x).round())),
    ("rsqrt", |n| function(n, |x| v(1) / v(x).sqrt(), complex::rsqrt)),
    ("select", elementwise::select),
    ("shift_left", |n| bits::shift(n, BinaryOp::ShiftLeft, false)),
    ("shift_right_arithmetic", |n| bits::shift(n, BinaryOp::ShiftRight, true)),
    ("shift_right_logical", |n| bits::shift(n, BinaryOp::ShiftRight, false)),
    ("sign", |n| function(n, |x| v(x).sign(), complex::sign)),
    ("sine", |n| function(n, |x| v(x).sin(), complex::sin)),
    ("sqrt", |n| function(n, |x| v(x).sqrt(), complex::sqrt)),
    ("subtract", |n| arithmetic(n, BinaryOp::Sub)),
    ("tan", |n| function(n, trigonometry::tan, complex::tan)),
    ("tanh", |n| function(n, |x| v(x).tanh(), complex::tanh)),
    ("tuple", control::tuple),
    ("uniform_dequantize", elementwise::convert_to_result),
    ("uniform_quantize", elementwise::convert_to_result),
    ("xor", |n| arithmetic(n, BinaryOp::Xor)),
    ("func.call", control::call),
    ("chlo.acos", |n| function(n, trigonometry::acos, complex::acos)),
    ("chlo.acosh", |n| function(n, trigonometry::acosh, complex::acosh)),
    ("chlo.asin", |n| function(n, trigonometry::asin, complex::asin)),
    ("chlo.asinh", |n| function(n, trigonometry::asinh, complex::asinh)),
    ("chlo.atan", |n| function(n, |x| v(x).atan(), complex::atan)),
    ("chlo.atanh", |n| function(n, trigonometry::atanh, complex::atanh)),
    ("chlo.bessel_i1e", |n| floats(n, special::bessel_i1e)),
    ("chlo.conj", complex::conjugate_operand),
    ("chlo.constant", shape::constant),
    ("chlo.constant_like", shape::constant_like),
    ("chlo.cosh", |n| function(n, trigonometry::cosh, complex::cosh)),
    ("chlo.digamma", |n| floats(n, special::digamma)),
    ("chlo.erf", |n| floats(n, |x| v(x).erf())),
    ("chlo.erf_inv", |n| floats(n, special::erf_inv)),
    ("chlo.erfc", |n| floats(n, |x| v(x).erfc())),
    ("chlo.is_inf", |n| floats(n, |x| v(x).abs().equal(f64::INFINITY))),
    ("chlo.is_neg_inf", |n| floats(n, |x| v(x).equal(f64::NEG_INFINITY))),
    ("chlo.is_pos_inf", |n| floats(n, |x| v(x).equal(f64::INFINITY))),
    ("chlo.lgamma", |n| floats(n, special::lgamma)),
    ("chlo.mulhi", bits::high_product),
    ("chlo.next_after", bits::next_after),
    ("chlo.polygamma", |n| floats2(n, special::polygamma, None)),
    ("chlo.sinh", |n| function(n, trigonometry::sinh, complex::sinh)),
    ("chlo.square", |n| function(n, |x| v(x).squared(), |b, z| complex::multiply(b, z, z))),
    ("chlo.tan", |n| function(n, trigonometry::tan, complex::tan)),
    ("chlo.zeta", |n| floats2(n, special::zeta, None)),
    ("arith.constant", shape::constant),
    ("arith.index_cast", elementwise::convert_to_result),
];

const WHOLE: &[Row] = &[
    ("after_all", control::token),
    ("batch_norm_grad", norm::gradient),
    ("batch_norm_inference", norm::inference),
    ("batch_norm_training", norm::training),
    ("broadcast", shape::broadcast),
    ("case", control::case),
    ("cholesky", solve::cholesky),
    ("concatenate", shape::concatenate),
    ("convolution", conv::convolution),
    ("create_token", control::token),
    ("custom_call", custom::call),
    ("dot", linear::dot),
    ("dot_general", linear::dot_general),
    ("dynamic_broadcast_in_dim", shape::dynamic_broadcast_in_dim),
    ("dynamic_conv", conv::convolution),
    ("dynamic_gather", index::gather),
    ("dynamic_iota", shape::iota),
    ("dynamic_pad", shape::pad),
    ("dynamic_reshape", shape::dynamic_reshape),
    ("dynamic_slice", index::dynamic_slice),
    ("dynamic_update_slice", index::dynamic_update_slice),
    ("fft", fft::fft),
    ("gather", index::gather),
    ("get_dimension_size", shape::get_dimension_size),
    ("if", control::branch),
    ("iota", shape::iota),
    ("map", control::map),
    ("pad", shape::pad),
    ("partition_id", control::device_number),
    ("real_dynamic_slice", index::real_dynamic_slice),
    ("reduce", reduce::reduce),
    ("reduce_window", window::reduce_window),
    ("replica_id", control::device_number),
    ("reverse", shape::reverse),
    ("rng", random::rng),
    ("rng_bit_generator", random::rng_bit_generator),
    ("scatter", index::scatter),
    ("select_and_scatter", window::select_and_scatter),
    ("set_dimension_size", shape::set_dimension_size),
    ("slice", shape::slice),
    ("sort", sort::sort),
    ("transpose", shape::transpose),
    ("triangular_solve", solve::triangular_solve),
    ("while", loops::repeat),
    ("chlo.ragged_dot", linear::ragged_dot),
    ("chlo.scan", scan::scan),
    ("chlo.top_k", sort::top_k),
    ("mhlo.copy", control::pass_on),
    ("mhlo.topk", custom::top_k),
    ("sdy.data_flow_edge", control::pass_on),
    ("sdy.manual_computation", control::inline),
    ("sdy.named_computation", control::inline),
    ("sdy.propagation_barrier", control::pass_on),
    ("sdy.reshard", control::pass_on),
    ("sdy.sharding_constraint", control::pass_on),
    ("sdy.sharding_group", |n| control::pass_on(n).map(|_| Vec::new())),
    ("builtin.unrealized_conversion_cast", control::pass_on),
    ("shape.shape_of", shape::shape_of),
    ("tensor.cast", control::pass_on),
    ("tensor.dim", shape::dim),
    ("tensor.from_elements", shape::from_elements),
];

/// CHLO has each of these with `broadcast_` before its name too.
const BROADCASTING: &str = "add and atan2 compare complex divide maximum minimum multiply next_after \
    or polygamma power remainder select shift_left shift_right_arithmetic shift_right_logical \
    subtract xor zeta";

/// XLA has these functions of CHLO's as its own, in the dialect `mhlo`.
const SHARED_WITH_XLA: &str = "acos acosh asin asinh atanh cosh erf sinh tan";

static RULES: LazyLock<HashMap<String, Rule>> = LazyLock::new(|| {
    let rules = |rows: &'static [Row], kind| {
        rows.iter().map(move |&(name, translate)| {
            let dialect = if name.contains('.') { "" } else { "stablehlo." };
            (format!("{dialect}{name}"), Rule { kind, translate })
        })
    };
    let rule = Rule { kind: Kind::Elementwise, translate: elementwise::broadcasting };
    let broadcasting = BROADCASTING.split(' ').map(|name| (format!("chlo.broadcast_{name}"), rule));
    let all = rules(ELEMENTWISE, Kind::Elementwise).chain(rules(WHOLE, Kind::Whole));
    let mut all: HashMap<_, _> = all.chain(broadcasting).collect();
    for name in SHARED_WITH_XLA.split(' ') {
        all.insert(format!("mhlo.{name}"), all[&format!("chlo.{name}")]);
    }
    all
});

pub(super) fn find(name: &str) -> Option<Rule> {
    RULES.get(name).copied()
}

/// The operations in order, and then the targets of custom calls.
pub fn supported_operations() -> (Vec<&'static str>, Vec<&'static str>) {
    let mut operations: Vec<&str> = RULES.keys().map(String::as_str).collect();
    operations.sort_unstable();
    (operations, custom::TARGETS.iter().map(|row| row.0).collect())
}

/// Lists all that the entry function can reach and that is not supported.
pub(super) fn check_operations(program: &Program) -> Result<()> {
    let (function, body) = program.entry();
    let mut waiting: Vec<&Operation> = body.operations.iter().rev().collect();
    let (mut seen, mut places) = (HashSet::from([function.name.as_str()]), HashMap::new());
    let mut missing: Vec<UnsupportedOperator> = Vec::new();
    while let Some(op) = waiting.pop() {
        let called = op
            .callees()
            .filter(|&name| seen.insert(name))
            .filter_map(|name| program.function(name));
        let blocks = op.regions.iter().chain(called.map(|(_, body)| body));
        waiting.extend(blocks.flat_map(|block| block.operations.iter().rev()));
        let name = match op.text("call_target_name") {
            Some(target) if custom::find(target).is_none() => format!("{} @{target}", op.name),
            _ if op.is_return() || find(&op.name).is_some() => continue,
            _ => op.name.clone(),
        };
        let place = *places.entry(name.clone()).or_insert(missing.len());
        if place == missing.len() {
            let (domain, name) = name.split_once('.').unwrap_or(("", &name));
            let first_use = Some(format!("{}{}", program.file, op.place));
            missing.push(UnsupportedOperator {
                domain: domain.into(),
                name: name.into(),
                opset: None,
                count: 0,
                first_use,
            });
        }
        missing[place].count += 1;
    }
    if missing.is_empty() { Ok(()) } else { Err(ImportError::UnsupportedOperators(missing)) }
}
