//! Codes of a few bits, packed into bytes or words.

use knok_run_ir::ElementType::{F4E2M1, F8E8M0, F16, F32, I8, I64, U4, U8, U16, U32, U64};
use knok_run_ir::expr::{Expr, concat, iota, stack, v, zeros};
use knok_run_ir::{Dim, Op, Tensor, ValueId, element_count};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// How `Pack` and `Unpack` code a row: `digits` codes form a number of `width` bits.
struct Coding {
    radix: u64,
    digits: usize,
    width: usize,
}

impl Coding {
    fn read(n: &mut Node) -> Result<Self> {
        let (radix, digits) = match (n.int("bits")?, n.int("radix")?, n.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(digits @ 1..=63)) => (radix, digits as u32),
            _ => {
                return Err(
                    n.error("it needs 1 to 8 bits, or else a radix of 2 to 256 and a group_size")
                );
            }
        };
        let count =
            radix.checked_pow(digits).ok_or_else(|| n.error("a group does not fit 63 bits"))?;
        Ok(Self {
            radix: radix as u64,
            digits: digits as usize,
            width: (count - 1).ilog2() as usize + 1,
        })
    }
}

fn powers(radix: u64, count: usize) -> Result<Tensor> {
    Ok(Tensor::new([count], (0..count as u32).map(|power| radix.pow(power)).collect::<Vec<_>>())?)
}

/// Each number of the last axis as its `count` digits, lowest first.
fn to_digits(n: &mut Node, x: ValueId, radix: u64, count: usize) -> Result<ValueId> {
    let mut shape = n.shape(x);
    let length = shape.pop().unwrap_or_default() * count;
    let digits = v(x).convert(U64).insert_axis(-1) / powers(radix, count)? % Tensor::scalar(radix);
    n.make(digits.reshape(shape.into_iter().chain([length])))
}

/// The `numbers` that runs of `count` digits of the last axis form. Missing digits are zero.
fn from_digits(
    n: &mut Node,
    x: ValueId,
    radix: u64,
    count: usize,
    numbers: Option<Dim>,
) -> Result<ValueId> {
    let mut shape = n.shape(x);
    let length = shape.pop().unwrap_or_default();
    let numbers = numbers.unwrap_or_else(|| length.ceil_div(count));
    let runs = v(x).convert(U64).padded(-1, 0, &numbers * count - length, 0);
    n.make(
        (runs.reshape(shape.into_iter().chain([numbers, count.into()])) * powers(radix, count)?)
            .sum([-1]),
    )
}

pub fn pack(n: &mut Node) -> Outputs {
    let (x, axis, coding) = (n.input(0)?, n.axis(-1)?, Coding::read(n)?);
    let word = n.element_type("output_type")?.unwrap_or(U8);
    n.ensure([U8, U32].contains(&word), "the words must be u8 or u32")?;
    let codes = n.make(v(x).move_axis(axis, -1))?;
    let groups = from_digits(n, codes, coding.radix, coding.digits, None)?;
    let bits = to_digits(n, groups, 2, coding.width)?;
    let words = from_digits(n, bits, 2, word.bits(), None)?;
    n.give(v(words).convert(word).move_axis(-1, axis))
}

pub fn unpack(n: &mut Node) -> Outputs {
    let (x, count, coding) = (n.input(0)?, n.input(1)?, Coding::read(n)?);
    let (count, axis, word) = (n.size("its count", count)?, n.axis_of(x, -1)?, n.element(x));
    n.ensure([U8, U32].contains(&word), "the words must be u8 or u32")?;
    let groups = count.ceil_div(coding.digits);
    n.b.assume(&(&groups * coding.width).ceil_div(word.bits()), &n.shape(x)[axis], true)?;
    let words = n.make(v(x).move_axis(axis, -1))?;
    let bits = to_digits(n, words, 2, word.bits())?;
    let groups = from_digits(n, bits, 2, coding.width, Some(groups))?;
    let codes = to_digits(n, groups, coding.radix, coding.digits)?;
    n.give(v(codes).slice(-1, 0, count).convert(U8).move_axis(-1, axis))
}

/// The fields of `bits` bits in each byte, lowest first, each as a tensor like `bytes`.
fn fields(bytes: ValueId, bits: usize) -> impl Iterator<Item = Expr> {
    (0..8 / bits).map(move |place| v(bytes) >> (place * bits) & ((1_usize << bits) - 1))
}

/// [`fields`] along a new last axis.
pub fn unpacked(bytes: ValueId, bits: usize) -> Expr {
    stack(fields(bytes, bits), -1)
}

/// The `accuracy_level` that asks for 8-bit activations.
const INT8_ACCURACY: i64 = 4;

pub fn matmul_n_bits(n: &mut Node) -> Outputs {
    // The lower levels allow 16-bit floats, which would be no faster.
    let wants_integers = n.int("accuracy_level")? == Some(INT8_ACCURACY);
    n.require_unset("weight_prepacked")?;
    let (x, packed, scales) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let (depth, columns) = (n.positive("K", None)?, n.positive("N", None)?);
    let (bits, block) = (n.positive("bits", Some(4))?, n.positive("block_size", None)?);
    n.ensure([2, 4, 8].contains(&bits), "only 2, 4 and 8 bits are supported")?;
    let blocks = depth.div_ceil(block);
    let zeros = match n.optional_input(3) {
        Some(zero) if n.element(zero) == U8 => unpacked(zero, bits)
            .reshape([columns, blocks.next_multiple_of(8 / bits)])
            .slice(1, 0, blocks),
        Some(zero) => v(zero).reshape([columns, blocks]),
        None => v(1_usize << (bits - 1)).convert(F32).broadcast([columns, blocks]),
    };
    let mut shape = n.shape(x);
    n.b.assume(&shape.pop().unwrap_or_default(), &depth.into(), true)?;
    let (codes_in_a_row, rows) = (Dim::from(blocks) * block, element_count(&shape));
    let operands = [
        v(x).convert(F32).reshape([rows, depth.into()]).padded(1, 0, &codes_in_a_row - depth, 0),
        v(packed).reshape([columns.into(), (&codes_in_a_row * bits).floor_div(8)]),
        v(scales).convert(F32).reshape([columns, blocks]),
        zeros.convert(F32),
    ];
    let operands = operands.into_iter().map(|operand| n.make(operand)).collect::<Outputs>()?;
    n.ensure((block * bits).is_multiple_of(8), "a block must fill whole bytes")?;
    shape.push(columns.into());
    let product = match n.optional_input(4) {
        // Each row of the weights names its own block.
        Some(blocks) => {
            let [scales, zeros] =
                [2, 3].map(|at| v(operands[at]).gather(v(blocks).flat().slice(0, 0, depth), 1));
            let codes = unpacked(operands[1], bits)
                .reshape([&columns.into(), &codes_in_a_row])
                .slice(1, 0, depth);
            v(operands[0]).slice(1, 0, depth).matmul(((codes.convert(F32) - zeros) * scales).t())
        }
        None => {
            // ONNX Runtime has no integer kernel for the others, and computes them in floats.
            let has_whole_zeros = n.optional_input(3).is_none_or(|zero| n.element(zero) == U8);
            let rounds_data =
                wants_integers && bits > 2 && has_whole_zeros && (16..=256).contains(&block);
            v(n.b.op(Op::QuantisedMatMul { bits, rounds_data }, &operands)?)
        }
    };
    let product = product.reshape(shape);
    let bias = n.optional_input(5).map(|bias| v(bias).convert(F32));
    n.give_like_input([product.plus(bias)])
}

/// The levels of bitsandbytes' FP4, without sign, and of its NF4.
const FP4_LEVELS: [f32; 8] =
    [0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 0.5, 2.0 / 12.0, 0.25];
#[rustfmt::skip]
const NF4_LEVELS: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

pub fn matmul_bnb4(n: &mut Node) -> Outputs {
    n.ignore("training_mode");
    let (x, packed, scales) = (n.wide_input(0)?, n.input(1)?, n.wide_input(2)?);
    let (depth, columns, block) =
        (n.positive("K", None)?, n.positive("N", None)?, n.positive("block_size", None)?);
    let levels = match n.flag("quant_type", false)? {
        true => NF4_LEVELS.to_vec(),
        false => [FP4_LEVELS, FP4_LEVELS.map(|level| -level)].concat(),
    };
    // The high half of a byte comes first, and the blocks run across the rows.
    let count = Dim::from(depth) * columns;
    let codes = unpacked(packed, 4).reversed(-1).flat().slice(0, 0, &count);
    let factors = v(scales)
        .flat()
        .insert_axis(1)
        .broadcast([n.ty(scales).count(), block.into()])
        .flat()
        .slice(0, 0, &count);
    let weights =
        (v(Tensor::new([16], levels)?).gather(codes, 0) * factors).reshape([columns, depth]);
    let weights = if n.flag("transB", true)? { weights.t() } else { weights };
    n.give_like_input([v(x).matmul(weights)])
}

/// Only the rows that are picked become floats.
pub fn gather_block_quantized(n: &mut Node) -> Outputs {
    let (data, indices, scales) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let zero_points = n.optional_input(3);
    let (bits, block) = (n.positive("bits", Some(4))?, n.positive("block_size", Some(128))?);
    let [picked, blocked] =
        [("gather_axis", 0), ("quantize_axis", 1)].map(|(name, default)| -> Result<usize> {
            let axis = n.int(name)?.unwrap_or(default);
            Ok(n.b.axis(data, axis as isize)?)
        });
    let (picked, blocked, rank) = (picked?, blocked?, n.ty(data).rank());
    let in_bytes = n.element(data) == U8;
    n.ensure(n.element(data).is_integer(), "only integer codes are supported")?;
    n.ensure([2, 4, 8].contains(&bits), "only 2, 4 and 8 bits are supported")?;
    n.ensure(picked != blocked, "gathering along the axis of the blocks is not supported")
        .map_err(crate::ImportError::unsupported)?;
    n.ensure(!in_bytes || blocked == rank - 1, "codes in bytes must have their blocks last")?;

    // An index out of range gives zeros.
    let size = n.shape(data).swap_remove(picked);
    let wide = n.make(v(indices).convert(I64))?;
    let inside = n.make(v(wide).less(&size) & v(wide).greater_or_equal(-size.clone()))?;
    let indices = n.make(v(inside).select(wide, 0))?;
    let mut rows = |x: ValueId, holds_codes: bool| -> Result<ValueId> {
        let rows = n.make(v(x).gather(indices, picked))?;
        let mut shape = n.shape(rows);
        shape.last_mut().into_iter().for_each(|last| *last = &*last * (8 / bits));
        n.make(
            if holds_codes && in_bytes { unpacked(rows, bits).reshape(shape) } else { v(rows) }
                .convert(F32),
        )
    };
    let (codes, factors) = (rows(data, true)?, rows(scales, false)?);
    let zeros = zero_points.map(|zeros| rows(zeros, true)).transpose()?;

    let axis = if blocked < picked { blocked } else { blocked + n.ty(indices).rank() - 1 };
    let length = n.shape(codes).swap_remove(axis);
    let for_each_code = |x: ValueId| {
        let (mut copies, mut shape) = (n.shape(x), n.shape(x));
        copies.insert(axis + 1, block.into());
        shape[axis] = &shape[axis] * block;
        v(x).insert_axis(axis + 1).broadcast(copies).reshape(shape).slice(axis, 0, &length)
    };
    let zero = zeros.map_or(v(usize::from(in_bytes) << (bits - 1)), for_each_code);
    let values = (v(codes) - zero) * for_each_code(factors);
    let inside = (picked + 1..rank).fold(v(inside), |flags, _| flags.insert_axis(-1));
    n.give(inside.select(values, 0).convert(n.element(scales)))
}

/// The GGUF formats with blocks of 32 elements, and the bytes of a block.
const BLOCK_FORMATS: &[(&str, usize)] = &[
    ("gguf:q4_0", 18),
    ("gguf:q4_1", 20),
    ("gguf:q5_0", 22),
    ("gguf:q5_1", 24),
    ("gguf:q8_0", 34),
    ("gguf:q8_1", 36),
    ("gguf:iq4_nl", 18),
    ("gguf:mxfp4", 17),
];

const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub fn dequantize_packed(n: &mut Node) -> Outputs {
    let (x, format, shape) = (n.input(0)?, n.text("format")?, n.counts("shape")?);
    let (shape, to) = (n.required("shape", shape)?, n.element_type("output_dtype")?.unwrap_or(F32));
    let count = Tensor::checked_len(&shape)?;
    if count == 0 {
        return n.give(zeros(to, shape));
    }
    let size = BLOCK_FORMATS.iter().find(|row| row.0 == format).map(|row| row.1);
    let size = size
        .ok_or_else(|| n.error(format!("the format {format:?} is not supported")).unsupported())?;
    let blocks = n.make(v(x).reshape([count / 32, size]))?;
    let bytes = |first: usize, count: usize| v(blocks).slice(1, first, count);
    let half = |first: usize| {
        (bytes(first, 1).convert(U16) | bytes(first + 1, 1).convert(U16) << 8)
            .bitcast(F16)
            .convert(F32)
    };
    let nibbles = concat(fields(n.make(bytes(size - 16, 16))?, 4), 1);
    let mut with_fifth_bits = |nibbles: Expr| -> Result<Expr> {
        let high = unpacked(n.make(bytes(size - 20, 4))?, 1).reshape([count / 32, 32]);
        Ok((nibbles | high << 4).convert(F32))
    };
    let values = match format.trim_start_matches("gguf:") {
        "q4_0" => (nibbles.convert(F32) - 8) * half(0),
        "q4_1" => nibbles.convert(F32) * half(0) + half(2),
        "q5_0" => (with_fifth_bits(nibbles)? - 16) * half(0),
        "q5_1" => with_fifth_bits(nibbles)? * half(0) + half(2),
        "iq4_nl" => v(Tensor::new([16], IQ4_LEVELS)?).convert(F32).gather(nibbles, 0) * half(0),
        "mxfp4" => {
            let levels = iota(16).convert(U4).bitcast(F4E2M1).convert(F32);
            levels.gather(nibbles, 0) * bytes(0, 1).bitcast(F8E8M0).convert(F32)
        }
        _ => bytes(size - 32, 32).bitcast(I8).convert(F32) * half(0),
    };
    n.give(values.reshape(shape).convert(to))
}
