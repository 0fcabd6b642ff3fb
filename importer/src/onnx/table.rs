//! The supported operators.

use knok_run_ir::expr::Expr;
use knok_run_ir::{BinaryOp, Comparison, Reduction, UnaryOp};

use super::node::{Items, Node, Outputs};
use super::ops::recurrent::Cell;
use super::ops::*;
use crate::trigonometry;

const MICROSOFT: &str = "com.microsoft";
const PREVIEW: &str = "ai.onnx.preview";

/// A later opset may have changed any operator's meaning.
fn newest_opset(domain: &str) -> i64 {
    if domain.is_empty() { 29 } else { 1 }
}

pub(super) enum Operator {
    OnTensors(fn(&mut Node) -> Outputs),
    OnItems(fn(&mut Node) -> Items),
}

/// Domain, name, first opset, function. Of an operator's rows, the last that applies is used.
type Row<T> = (&'static str, &'static str, i64, fn(&mut Node) -> T);

#[rustfmt::skip]
const GIVING_TENSORS: &[Row<Outputs>] = &[
    ("", "Abs", 6, |n| elementwise::unary(n, UnaryOp::Abs)),
    ("", "Acos", 7, |n| elementwise::of_floats(n, trigonometry::acos)),
    ("", "Acosh", 9, |n| elementwise::of_floats(n, trigonometry::acosh)),
    ("", "Add", 7, |n| elementwise::binary(n, BinaryOp::Add)),
    ("", "AffineGrid", 20, sample::affine_grid),
    ("", "And", 7, |n| elementwise::binary(n, BinaryOp::And)),
    ("", "ArgMax", 1, |n| search::arg_extreme(n, Reduction::Max)),
    ("", "ArgMin", 1, |n| search::arg_extreme(n, Reduction::Min)),
    ("", "Asin", 7, |n| elementwise::of_floats(n, trigonometry::asin)),
    ("", "Asinh", 9, |n| elementwise::of_floats(n, trigonometry::asinh)),
    ("", "Atan", 7, |n| elementwise::unary(n, UnaryOp::Atan)),
    ("", "Atanh", 9, |n| elementwise::of_floats(n, trigonometry::atanh)),
    ("", "Attention", 23, attention::attention),
    ("", "AveragePool", 1, pool::average_pool),
    ("", "BatchNormalization", 7, norm::batch_normalization),
    ("", "Bernoulli", 15, random::bernoulli),
    ("", "BitCast", 26, cast::bit_cast),
    ("", "BitShift", 11, elementwise::bit_shift),
    ("", "BitwiseAnd", 18, |n| elementwise::binary(n, BinaryOp::And)),
    ("", "BitwiseNot", 18, |n| elementwise::unary(n, UnaryOp::Not)),
    ("", "BitwiseOr", 18, |n| elementwise::binary(n, BinaryOp::Or)),
    ("", "BitwiseXor", 18, |n| elementwise::binary(n, BinaryOp::Xor)),
    ("", "BlackmanWindow", 17, |n| signal::cosine_window(n, &[0.42, -0.5, 0.08])),
    ("", "Cast", 6, cast::cast),
    ("", "CastLike", 15, cast::cast_like),
    ("", "CausalConvWithState", 27, conv::causal_conv),
    ("", "Ceil", 6, |n| elementwise::unary(n, UnaryOp::Ceil)),
    ("", "Celu", 12, activation::celu),
    ("", "CenterCropPad", 18, parts::center_crop_pad),
    ("", "Clip", 6, activation::clip_by_attributes),
    ("", "Clip", 11, activation::clip),
    ("", "Col2Im", 18, conv::col2im),
    ("", "Compress", 9, search::compress),
    ("", "Concat", 4, parts::concat),
    ("", "ConcatFromSequence", 11, sequence::join),
    ("", "Constant", 1, constant::constant),
    ("", "ConstantOfShape", 9, constant::constant_of_shape),
    ("", "Conv", 1, conv::conv),
    ("", "ConvInteger", 10, quantize::conv_integer),
    ("", "ConvTranspose", 1, conv_transpose::conv_transpose),
    ("", "Cos", 7, |n| elementwise::unary(n, UnaryOp::Cos)),
    ("", "Cosh", 9, |n| elementwise::of_floats(n, trigonometry::cosh)),
    ("", "CumProd", 26, |n| reduce::cumulative(n, Reduction::Product)),
    ("", "CumSum", 11, |n| reduce::cumulative(n, Reduction::Sum)),
    ("", "DFT", 17, signal::dft),
    ("", "DeformConv", 19, conv::deform_conv),
    ("", "DepthToSpace", 1, shape::depth_to_space),
    ("", "DequantizeLinear", 10, quantize::dequantize),
    ("", "DequantizePacked", 29, packed::dequantize_packed),
    ("", "Det", 11, linear::determinant),
    ("", "Div", 7, |n| elementwise::binary(n, BinaryOp::Div)),
    ("", "Dropout", 7, random::dropout),
    ("", "DynamicQuantizeLinear", 11, quantize::dynamic_quantize),
    ("", "Einsum", 12, einsum::einsum),
    ("", "Elu", 6, activation::elu),
    ("", "Equal", 7, |n| elementwise::compare(n, Comparison::Equal)),
    ("", "Erf", 9, |n| elementwise::unary(n, UnaryOp::Erf)),
    ("", "Exp", 6, |n| elementwise::unary(n, UnaryOp::Exp)),
    ("", "Expand", 8, shape::expand),
    ("", "Expm1", 29, |n| elementwise::unary(n, UnaryOp::Expm1)),
    ("", "EyeLike", 9, constant::eye_like),
    ("", "Flatten", 1, shape::flatten),
    ("", "Floor", 6, |n| elementwise::unary(n, UnaryOp::Floor)),
    ("", "GRU", 7, |n| recurrent::recurrent(n, Cell::Gru)),
    ("", "Gather", 1, gather::gather),
    ("", "GatherElements", 11, gather::gather_elements),
    ("", "GatherND", 11, gather::gather_nd),
    ("", "GeGLU", 29, activation::geglu),
    ("", "Gelu", 20, activation::gelu),
    ("", "Gemm", 7, linear::gemm),
    ("", "GlobalAveragePool", 1, |n| reduce::global_pool(n, Reduction::Mean)),
    ("", "GlobalLpPool", 2, reduce::global_lp_pool),
    ("", "GlobalMaxPool", 1, |n| reduce::global_pool(n, Reduction::Max)),
    ("", "Greater", 7, |n| elementwise::compare(n, Comparison::Greater)),
    ("", "GreaterOrEqual", 12, |n| elementwise::compare(n, Comparison::GreaterOrEqual)),
    ("", "GridSample", 16, sample::grid_sample),
    ("", "GroupNormalization", 18, norm::group_normalization),
    ("", "GroupedMatMul", 29, linear::grouped_matmul),
    ("", "HammingWindow", 17, signal::hamming_window),
    ("", "HannWindow", 17, |n| signal::cosine_window(n, &[0.5, -0.5])),
    ("", "HardSigmoid", 6, activation::hard_sigmoid),
    ("", "HardSwish", 14, activation::hard_swish),
    ("", "Hardmax", 1, |n| norm::along_axis(n, search::hardmax)),
    ("", "InstanceNormalization", 6, norm::instance_normalization),
    ("", "IsInf", 10, elementwise::is_inf),
    ("", "IsNaN", 9, elementwise::is_nan),
    ("", "LRN", 1, norm::local_response_normalization),
    ("", "LSTM", 7, |n| recurrent::recurrent(n, Cell::Lstm)),
    ("", "LayerNormalization", 1, norm::layer_normalization),
    ("", "LeakyRelu", 6, activation::leaky_relu),
    ("", "Less", 7, |n| elementwise::compare(n, Comparison::Less)),
    ("", "LessOrEqual", 12, |n| elementwise::compare(n, Comparison::LessOrEqual)),
    ("", "LinearAttention", 27, attention::linear_attention),
    ("", "Log", 6, |n| elementwise::unary(n, UnaryOp::Log)),
    ("", "Log1p", 29, |n| elementwise::unary(n, UnaryOp::Log1p)),
    ("", "LogCumSumExp", 29, reduce::log_cum_sum_exp),
    ("", "LogSoftmax", 1, |n| norm::along_axis(n, norm::log_softmax)),
    ("", "LpNormalization", 1, norm::lp_normalization),
    ("", "LpPool", 2, pool::lp_pool),
    ("", "MatMul", 1, linear::matmul),
    ("", "MatMulInteger", 10, quantize::matmul_integer),
    ("", "Max", 6, |n| elementwise::variadic(n, BinaryOp::Max)),
    ("", "MaxPool", 1, pool::max_pool),
    ("", "MaxRoiPool", 1, detection::max_roi_pool),
    ("", "MaxUnpool", 9, pool::max_unpool),
    ("", "Mean", 6, elementwise::mean),
    ("", "MeanVarianceNormalization", 9, norm::mean_variance_normalization),
    ("", "MelWeightMatrix", 17, signal::mel_weight_matrix),
    ("", "Min", 6, |n| elementwise::variadic(n, BinaryOp::Min)),
    ("", "Mish", 18, |n| elementwise::of_floats(n, activation::mish)),
    ("", "Mod", 10, elementwise::modulo),
    ("", "Mul", 7, |n| elementwise::binary(n, BinaryOp::Mul)),
    ("", "Multinomial", 7, random::multinomial),
    ("", "Neg", 6, |n| elementwise::unary(n, UnaryOp::Neg)),
    ("", "NegativeLogLikelihoodLoss", 12, loss::negative_log_likelihood),
    ("", "NonMaxSuppression", 10, detection::non_max_suppression),
    ("", "NonZero", 9, search::non_zero),
    ("", "Not", 1, |n| elementwise::unary(n, UnaryOp::Not)),
    ("", "OneHot", 9, constant::one_hot),
    ("", "OptionalHasElement", 15, sequence::has_element),
    ("", "Or", 7, |n| elementwise::binary(n, BinaryOp::Or)),
    ("", "PRelu", 7, activation::prelu),
    ("", "Pack", 29, packed::pack),
    ("", "Pad", 2, parts::pad),
    ("", "Pow", 7, elementwise::pow),
    ("", "QLinearConv", 10, quantize::qlinear_conv),
    ("", "QLinearMatMul", 10, quantize::qlinear_matmul),
    ("", "QuantizeLinear", 10, quantize::quantize),
    ("", "RMSNormalization", 23, norm::rms_normalization),
    ("", "RNN", 7, |n| recurrent::recurrent(n, Cell::Rnn)),
    ("", "RandomNormal", 1, random::random_normal),
    ("", "RandomNormalLike", 1, random::random_normal),
    ("", "RandomUniform", 1, random::random_uniform),
    ("", "RandomUniformLike", 1, random::random_uniform),
    ("", "Range", 11, constant::range),
    ("", "Reciprocal", 6, elementwise::reciprocal),
    ("", "ReduceL1", 1, |n| reduce::sum_of(n, Expr::abs)),
    ("", "ReduceL2", 1, reduce::l2),
    ("", "ReduceLogSum", 1, reduce::log_sum),
    ("", "ReduceLogSumExp", 1, reduce::log_sum_exp),
    ("", "ReduceMax", 1, |n| reduce::plain(n, Reduction::Max, 18)),
    ("", "ReduceMean", 1, |n| reduce::plain(n, Reduction::Mean, 18)),
    ("", "ReduceMin", 1, |n| reduce::plain(n, Reduction::Min, 18)),
    ("", "ReduceProd", 1, |n| reduce::plain(n, Reduction::Product, 18)),
    ("", "ReduceSum", 1, |n| reduce::plain(n, Reduction::Sum, 13)),
    ("", "ReduceSumSquare", 1, |n| reduce::sum_of(n, Expr::squared)),
    ("", "Relu", 6, activation::relu),
    ("", "Reshape", 5, shape::reshape),
    ("", "Resize", 10, resize::resize),
    ("", "ReverseSequence", 10, gather::reverse_sequence),
    ("", "RoiAlign", 10, detection::roi_align),
    ("", "RotaryEmbedding", 23, attention::rotary_embedding),
    ("", "Round", 11, |n| elementwise::unary(n, UnaryOp::Round)),
    ("", "STFT", 17, signal::stft),
    ("", "Scan", 8, control::scan_batches),
    ("", "Scan", 9, control::scan),
    ("", "Scatter", 9, gather::scatter_elements),
    ("", "ScatterElements", 11, gather::scatter_elements),
    ("", "ScatterND", 11, gather::scatter_nd),
    ("", "Selu", 6, activation::selu),
    ("", "SequenceAt", 11, sequence::at),
    ("", "SequenceLength", 11, sequence::length),
    ("", "Shape", 1, shape::shape),
    ("", "Shrink", 9, activation::shrink),
    ("", "Sigmoid", 6, |n| elementwise::unary(n, UnaryOp::Sigmoid)),
    ("", "Sign", 9, |n| elementwise::unary(n, UnaryOp::Sign)),
    ("", "SimplifiedLayerNormalization", 1, norm::rms_normalization),
    ("", "Sin", 7, |n| elementwise::unary(n, UnaryOp::Sin)),
    ("", "Sinh", 9, |n| elementwise::of_floats(n, trigonometry::sinh)),
    ("", "Size", 1, shape::size),
    ("", "Slice", 1, parts::slice),
    ("", "Softmax", 1, |n| norm::along_axis(n, norm::softmax)),
    ("", "SoftmaxCrossEntropyLoss", 12, loss::softmax_cross_entropy),
    ("", "Softplus", 1, |n| elementwise::of_floats(n, activation::softplus)),
    ("", "Softsign", 1, |n| elementwise::of_floats(n, activation::softsign)),
    ("", "SpaceToDepth", 1, shape::space_to_depth),
    ("", "Split", 2, parts::split),
    ("", "Sqrt", 6, |n| elementwise::unary(n, UnaryOp::Sqrt)),
    ("", "Squeeze", 1, shape::squeeze),
    ("", "Sub", 7, |n| elementwise::binary(n, BinaryOp::Sub)),
    ("", "Sum", 6, |n| elementwise::variadic(n, BinaryOp::Add)),
    ("", "SwiGLU", 28, activation::swiglu),
    ("", "Swish", 24, |n| activation::swish(n, 1.0)),
    ("", "Tan", 7, |n| elementwise::of_floats(n, trigonometry::tan)),
    ("", "Tanh", 6, |n| elementwise::unary(n, UnaryOp::Tanh)),
    ("", "TensorScatter", 24, gather::tensor_scatter),
    ("", "ThresholdedRelu", 10, activation::thresholded_relu),
    ("", "Tile", 6, shape::tile),
    ("", "TopK", 1, search::top_k),
    ("", "Transpose", 1, shape::transpose),
    ("", "Trilu", 14, shape::trilu),
    ("", "Unique", 11, search::unique),
    ("", "Unpack", 29, packed::unpack),
    ("", "Unsqueeze", 1, shape::unsqueeze),
    ("", "Upsample", 7, resize::resize),
    ("", "Where", 9, atan2::select),
    ("", "Xor", 7, |n| elementwise::binary(n, BinaryOp::Xor)),
    (PREVIEW, "FlexAttention", 1, attention::flex_attention),
    (MICROSOFT, "Attention", 1, microsoft::attention),
    (MICROSOFT, "BiasGelu", 1, |n| activation::biased(n, Expr::gelu)),
    (MICROSOFT, "DequantizeLinear", 1, quantize::dequantize),
    (MICROSOFT, "EmbedLayerNormalization", 1, microsoft::embed_layer_normalization),
    (MICROSOFT, "FastGelu", 1, |n| activation::biased(n, Expr::gelu_tanh)),
    (MICROSOFT, "FusedMatMul", 1, linear::fused_matmul),
    (MICROSOFT, "GatherBlockQuantized", 1, packed::gather_block_quantized),
    (MICROSOFT, "Gelu", 1, |n| activation::biased(n, Expr::gelu)),
    (MICROSOFT, "GroupQueryAttention", 1, microsoft::group_query_attention),
    (MICROSOFT, "MatMulNBits", 1, packed::matmul_n_bits),
    (MICROSOFT, "MultiHeadAttention", 1, microsoft::multi_head_attention),
    (MICROSOFT, "QuantizeLinear", 1, quantize::quantize),
    (MICROSOFT, "QuickGelu", 1, |n| activation::swish(n, 1.702)),
    (MICROSOFT, "RotaryEmbedding", 1, microsoft::rotary_embedding),
    (MICROSOFT, "SimplifiedLayerNormalization", 1, norm::rms_normalization),
    (MICROSOFT, "SkipLayerNormalization", 1, |n| microsoft::skip_layer_normalization(n, false)),
    (MICROSOFT, "SkipSimplifiedLayerNormalization", 1, |n| microsoft::skip_layer_normalization(n, true)),
];

/// Those that may give sequences or optionals.
const GIVING_ITEMS: &[Row<Items>] = &[
    ("", "Identity", 1, |n| Ok(vec![n.item(0)])),
    ("", "If", 1, control::branch),
    ("", "Loop", 1, control::repeat),
    ("", "Optional", 15, sequence::optional),
    ("", "OptionalGetElement", 15, sequence::get_element),
    ("", "SequenceConstruct", 11, sequence::construct),
    ("", "SequenceEmpty", 11, sequence::empty),
    ("", "SequenceErase", 11, sequence::erase),
    ("", "SequenceInsert", 11, sequence::insert),
    ("", "SequenceMap", 17, sequence::map),
    ("", "SplitToSequence", 11, sequence::split),
];

/// The default domain has two spellings.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub(super) fn find(domain: &str, name: &str, opset: i64) -> Option<Operator> {
    fn among<'a, T>(rows: &'a [Row<T>], key: (&str, &str), opset: i64) -> Option<&'a Row<T>> {
        rows.iter()
            .rfind(|row| (row.0, row.1) == key && (row.2..=newest_opset(row.0)).contains(&opset))
    }
    let on_tensors =
        among(GIVING_TENSORS, (domain, name), opset).map(|row| Operator::OnTensors(row.3));
    on_tensors
        .or_else(|| among(GIVING_ITEMS, (domain, name), opset).map(|row| Operator::OnItems(row.3)))
}

/// The domain, name and supported opsets of each operator.
pub fn supported_operators() -> Vec<(&'static str, &'static str, std::ops::RangeInclusive<i64>)> {
    let tensors = GIVING_TENSORS.iter().map(|row| (row.0, row.1, row.2));
    let mut rows: Vec<_> =
        tensors.chain(GIVING_ITEMS.iter().map(|row| (row.0, row.1, row.2))).collect();
    rows.sort_unstable();
    rows.dedup_by_key(|row| (row.0, row.1));
    rows.into_iter()
        .map(|(domain, name, first)| (domain, name, first..=newest_opset(domain)))
        .collect()
}
