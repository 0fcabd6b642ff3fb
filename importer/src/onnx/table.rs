//! The one table of supported operators.

use knok_run_ir::{BinaryOp, Comparison, Reduction, UnaryOp};

use super::node::{Node, Outputs};
use super::ops::{
    activation, constant, control, elementwise, gather, linear, norm, parts, reduce, shape, window,
};

/// A later opset of the default domain may have changed any operator's meaning.
pub const NEWEST_OPSET: i64 = 29;

type Operator = fn(&mut Node) -> Outputs;

/// Domain, name, first opset, function. Of an operator's rows, the last that applies is used.
#[rustfmt::skip]
const OPERATORS: &[(&str, &str, i64, Operator)] = &[
    ("", "Abs", 6, |n| elementwise::unary(n, UnaryOp::Abs)),
    ("", "Add", 7, |n| elementwise::binary(n, BinaryOp::Add)),
    ("", "And", 7, |n| elementwise::binary(n, BinaryOp::And)),
    ("", "AveragePool", 1, window::average_pool),
    ("", "BatchNormalization", 7, norm::batch_normalization),
    ("", "BitwiseAnd", 18, |n| elementwise::binary(n, BinaryOp::And)),
    ("", "BitwiseNot", 18, |n| elementwise::unary(n, UnaryOp::Not)),
    ("", "BitwiseOr", 18, |n| elementwise::binary(n, BinaryOp::Or)),
    ("", "BitwiseXor", 18, |n| elementwise::binary(n, BinaryOp::Xor)),
    ("", "Cast", 6, elementwise::cast),
    ("", "CastLike", 15, elementwise::cast_like),
    ("", "Ceil", 6, |n| elementwise::unary(n, UnaryOp::Ceil)),
    ("", "Clip", 6, activation::clip_by_attributes),
    ("", "Clip", 11, activation::clip),
    ("", "Concat", 4, parts::concat),
    ("", "Constant", 1, constant::constant),
    ("", "ConstantOfShape", 9, constant::constant_of_shape),
    ("", "Conv", 1, window::conv),
    ("", "Cos", 7, |n| elementwise::unary(n, UnaryOp::Cos)),
    ("", "Div", 7, |n| elementwise::binary(n, BinaryOp::Div)),
    ("", "Dropout", 7, activation::dropout),
    ("", "Equal", 7, |n| elementwise::compare(n, Comparison::Equal)),
    ("", "Erf", 9, |n| elementwise::unary(n, UnaryOp::Erf)),
    ("", "Exp", 6, |n| elementwise::unary(n, UnaryOp::Exp)),
    ("", "Expand", 8, shape::expand),
    ("", "Flatten", 1, shape::flatten),
    ("", "Floor", 6, |n| elementwise::unary(n, UnaryOp::Floor)),
    ("", "Gather", 1, gather::gather),
    ("", "GatherElements", 11, gather::gather_elements),
    ("", "GatherND", 11, gather::gather_nd),
    ("", "Gelu", 20, activation::gelu),
    ("", "Gemm", 7, linear::gemm),
    ("", "GlobalAveragePool", 1, |n| reduce::global_pool(n, Reduction::Mean)),
    ("", "GlobalMaxPool", 1, |n| reduce::global_pool(n, Reduction::Max)),
    ("", "Greater", 7, |n| elementwise::compare(n, Comparison::Greater)),
    ("", "GreaterOrEqual", 12, |n| elementwise::compare(n, Comparison::GreaterOrEqual)),
    ("", "HardSigmoid", 6, activation::hard_sigmoid),
    ("", "HardSwish", 14, activation::hard_swish),
    ("", "Identity", 1, |n| Ok(vec![n.input(0)?])),
    ("", "If", 1, control::branch),
    ("", "IsNaN", 9, elementwise::is_nan),
    ("", "LayerNormalization", 17, norm::layer_normalization),
    ("", "LeakyRelu", 6, activation::leaky_relu),
    ("", "Less", 7, |n| elementwise::compare(n, Comparison::Less)),
    ("", "LessOrEqual", 12, |n| elementwise::compare(n, Comparison::LessOrEqual)),
    ("", "Log", 6, |n| elementwise::unary(n, UnaryOp::Log)),
    ("", "LogSoftmax", 1, |n| norm::over_trailing_axes(n, norm::log_softmax)),
    ("", "LogSoftmax", 13, |n| norm::over_one_axis(n, norm::log_softmax)),
    ("", "MatMul", 1, linear::matmul),
    ("", "Max", 6, |n| elementwise::variadic(n, BinaryOp::Max)),
    ("", "MaxPool", 1, window::max_pool),
    ("", "Mean", 6, elementwise::mean),
    ("", "Min", 6, |n| elementwise::variadic(n, BinaryOp::Min)),
    ("", "Mod", 10, elementwise::modulo),
    ("", "Mul", 7, |n| elementwise::binary(n, BinaryOp::Mul)),
    ("", "Neg", 6, |n| elementwise::unary(n, UnaryOp::Neg)),
    ("", "Not", 1, |n| elementwise::unary(n, UnaryOp::Not)),
    ("", "Or", 7, |n| elementwise::binary(n, BinaryOp::Or)),
    ("", "PRelu", 7, activation::prelu),
    ("", "Pad", 2, parts::pad),
    ("", "Pow", 7, elementwise::pow),
    ("", "Range", 11, constant::range),
    ("", "Reciprocal", 6, elementwise::reciprocal),
    ("", "ReduceL2", 1, reduce::l2),
    ("", "ReduceMax", 1, |n| reduce::plain(n, Reduction::Max, 18)),
    ("", "ReduceMean", 1, |n| reduce::plain(n, Reduction::Mean, 18)),
    ("", "ReduceMin", 1, |n| reduce::plain(n, Reduction::Min, 18)),
    ("", "ReduceProd", 1, |n| reduce::plain(n, Reduction::Product, 18)),
    ("", "ReduceSum", 1, |n| reduce::plain(n, Reduction::Sum, 13)),
    ("", "Relu", 6, activation::relu),
    ("", "Reshape", 5, shape::reshape),
    ("", "Round", 11, |n| elementwise::unary(n, UnaryOp::Round)),
    ("", "Shape", 1, shape::shape),
    ("", "Sigmoid", 6, |n| elementwise::unary(n, UnaryOp::Sigmoid)),
    ("", "Sign", 9, |n| elementwise::unary(n, UnaryOp::Sign)),
    ("", "Sin", 7, |n| elementwise::unary(n, UnaryOp::Sin)),
    ("", "Size", 1, shape::size),
    ("", "Slice", 1, parts::slice),
    ("", "Softmax", 1, |n| norm::over_trailing_axes(n, knok_run_ir::GraphBuilder::softmax)),
    ("", "Softmax", 13, |n| norm::over_one_axis(n, knok_run_ir::GraphBuilder::softmax)),
    ("", "Split", 2, parts::split),
    ("", "Sqrt", 6, |n| elementwise::unary(n, UnaryOp::Sqrt)),
    ("", "Squeeze", 1, shape::squeeze),
    ("", "Sub", 7, |n| elementwise::binary(n, BinaryOp::Sub)),
    ("", "Sum", 6, |n| elementwise::variadic(n, BinaryOp::Add)),
    ("", "Tanh", 6, |n| elementwise::unary(n, UnaryOp::Tanh)),
    ("", "Transpose", 1, shape::transpose),
    ("", "Unsqueeze", 1, shape::unsqueeze),
    ("", "Where", 9, elementwise::select),
    ("", "Xor", 7, |n| elementwise::binary(n, BinaryOp::Xor)),
];

/// The default domain has two spellings.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub(super) fn find(domain: &str, name: &str, opset: i64) -> Option<Operator> {
    let row = OPERATORS.iter().rev().find(|row| (row.0, row.1) == (domain, name) && row.2 <= opset);
    row.filter(|_| opset <= NEWEST_OPSET).map(|row| row.3)
}

/// The domain, name and first supported opset of each operator.
pub fn supported_operators() -> Vec<(&'static str, &'static str, i64)> {
    let mut operators: Vec<_> = OPERATORS.iter().map(|row| (row.0, row.1, row.2)).collect();
    operators.dedup_by_key(|row| (row.0, row.1));
    operators
}
