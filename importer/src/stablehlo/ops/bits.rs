//! Operations on the bits of elements.

use knok_run_ir::ElementType::{
    self, Bf16, Bool, F16, F32, F64, I8, I16, I32, I64, U2, U4, U8, U16, U32, U64,
};
use knok_run_ir::expr::{Expr, iota, stack, v};
use knok_run_ir::{BinaryOp, Dim, ElementKind, Tensor, ValueId};

use super::complex::Complex;
use super::elementwise::{check_shapes, computed_type, operands};
use crate::stablehlo::Result;
use crate::stablehlo::node::{Node, Outputs, give};

/// The low bits of `value`. A number in an expression is a float, and would lose some.
pub fn word(element: ElementType, value: i128) -> Expr {
    Expr::of(move |b| Ok(b.constant(Tensor::from_integers(element, &[], [value])?)))
}

pub fn all_ones(element: ElementType) -> Expr {
    word(element, -1)
}

fn width(element: ElementType) -> usize {
    if element == Bool { 1 } else { element.value_bits() }
}

/// The integer types of at least a byte that hold the bits of `element`: unsigned, and signed.
fn holders(element: ElementType) -> [ElementType; 2] {
    match element.bits() {
        8 => [U8, I8],
        16 => [U16, I16],
        32 => [U32, I32],
        _ => [U64, I64],
    }
}

/// The unsigned type with just the bits of `element`.
fn exact_holder(element: ElementType) -> ElementType {
    match width(element) {
        1 => Bool,
        2 => U2,
        4 => U4,
        _ => holders(element)[0],
    }
}

/// The bits of `x` as an unsigned integer.
fn unsigned(x: impl Into<Expr>, element: ElementType) -> Expr {
    recast(x.into(), element, exact_holder(element)).convert(holders(element)[0])
}

pub fn from_unsigned(bits: Expr, element: ElementType) -> Expr {
    let bits = if element == Bool { bits & 1 } else { bits };
    recast(bits.convert(exact_holder(element)), exact_holder(element), element)
}

fn recast(x: Expr, from: ElementType, to: ElementType) -> Expr {
    if from.is_float() || to.is_float() { x.bitcast(to) } else { x.convert(to) }
}

/// Integers in the order of IEEE 754's `totalOrder`, from -NaN to NaN. Others than floats stay.
pub fn total_order(x: ValueId) -> Expr {
    Expr::of(move |b| {
        let element = b.ty(x)?.element;
        let element = if element.is_narrow() { computed_type(element) } else { element };
        if !element.is_float() {
            return b.convert(x, element);
        }
        let (signed, last) = (holders(element)[1], element.bits() - 1);
        v(x).convert(element)
            .bitcast(signed)
            .with(move |bits| (v(bits) >> last) & word(signed, (1 << last) - 1) ^ bits)
            .build(b)
    })
}

pub fn bitcast_convert(n: &mut Node) -> Outputs {
    let ([x], ty) = (n.inputs()?, n.result_type(0)?);
    n.ensure(
        x.imaginary.is_some() == ty.element.part().is_some(),
        "only one of its types is complex",
    )?;
    if let Some(part) = ty.element.part() {
        let pairs = n.make(stack(x.parts(), -1)).and_then(|pairs| reinterpreted(n, pairs, part))?;
        return give([Complex::new(n.b(), v(pairs).pick(-1, 0), v(pairs).pick(-1, 1))?.into()]);
    }
    let x = n.t.packed(x, n.t.declared(n.op.operands[0]).tensor())?;
    let result = reinterpreted(n, x, ty.stored())?;
    give([n.t.unpacked(result, ty)?])
}

/// The narrower type has a last axis for the pieces of the wider one, lowest first.
fn reinterpreted(n: &mut Node, x: ValueId, to: ElementType) -> Result<ValueId> {
    let from = n.element(x);
    let (narrow, wide) = if width(from) < width(to) { (from, to) } else { (to, from) };
    let (pieces, holder) = (width(wide) / width(narrow), holders(wide)[0]);
    n.ensure(pieces * width(narrow) == width(wide), "the widths do not divide")?;
    let shifts = (iota(pieces) * width(narrow)).convert(holder);
    let result = match pieces {
        _ if from == to => v(x),
        1 => recast(v(x), from, to),
        _ if from == wide => from_unsigned(unsigned(x, from).insert_axis(-1) >> shifts, to),
        _ => {
            n.ensure(
                n.shape(x).last() == Some(&Dim::from(pieces)),
                "the last axis does not make up an element",
            )?;
            from_unsigned((unsigned(x, from).convert(holder) << shifts).sum([-1]), to)
        }
    };
    n.make(result)
}

pub fn not(n: &mut Node) -> Outputs {
    let [x] = operands(n, [false])?;
    n.give(!v(x.real))
}

fn integers<const N: usize>(n: &mut Node) -> Result<([ValueId; N], ElementType)> {
    let values = n.reals::<N>()?;
    check_shapes(n, &values.map(Into::into), &[false; N])?;
    let element = n.element(values[0]);
    let fits = element.is_integer() && values.iter().all(|&x| n.element(x) == element);
    n.ensure(fits, "its operands must be integers of one type").map(|()| (values, element))
}

/// Whether the sign fills in depends on the operation, and not on the type.
pub fn shift(n: &mut Node, op: BinaryOp, keeps_sign: bool) -> Outputs {
    let ([x, distance], element) = integers(n)?;
    let (holder, spare) =
        (holders(element)[usize::from(keeps_sign)], element.bits() - width(element));
    let [x, distance] = [x, distance].map(|x| unsigned(x, element).convert(holder));
    let x = if keeps_sign && spare > 0 { x << spare >> spare } else { x };
    n.give(Expr::binary(op, x, distance).convert(element))
}

/// Sums of neighbouring fields, whose width doubles in each step.
fn count_ones(bits: Expr, element: ElementType) -> Expr {
    let holder = holders(element)[0];
    (0..holder.bits().ilog2()).fold(bits, |bits, step| {
        let field = 1_usize << step;
        let mask = move || word(holder, i128::from(u64::MAX) / ((1 << field) + 1));
        bits.with(move |bits| (v(bits) & mask()) + ((v(bits) >> field) & mask()))
    })
}

pub fn popcnt(n: &mut Node) -> Outputs {
    let ([x], element) = integers(n)?;
    n.give(count_ones(unsigned(x, element), element).convert(element))
}

pub fn count_leading_zeros(n: &mut Node) -> Outputs {
    let ([x], element) = integers(n)?;
    let smear = |bits: Expr, step| bits.with(move |bits| v(bits) | v(bits) >> (1_usize << step));
    let filled = (0..element.bits().ilog2()).fold(unsigned(x, element), smear);
    n.give((v(width(element)) - count_ones(filled, element)).convert(element))
}

/// The high half of the whole product.
pub fn high_product(n: &mut Node) -> Outputs {
    let ([a, b], element) = integers(n)?;
    let is_signed = element.kind() == ElementKind::Signed;
    if element.bits() < 64 {
        let wide = if is_signed { I64 } else { U64 };
        return n
            .give(((v(a).convert(wide) * v(b).convert(wide)) >> width(element)).convert(element));
    }
    let (low, high) = (|x| v(x).convert(U32).convert(U64), |x| v(x).convert(U64) >> 32);
    let middle = n.make(high(a) * low(b) + ((low(a) * low(b)) >> 32))?;
    let other = n.make(low(a) * high(b) + low(middle))?;
    let product = (high(a) * high(b) + high(middle) + high(other)).convert(element);
    n.give(if is_signed { product - ((v(a) >> 63) & b) - ((v(b) >> 63) & a) } else { product })
}

pub fn next_after(n: &mut Node) -> Outputs {
    let values @ [x, towards] = n.reals()?;
    check_shapes(n, &values.map(Into::into), &[false; 2])?;
    let element = n.element(x);
    n.ensure(
        element.is_float() && !element.is_narrow(),
        "its operands must be floats of 16 bits or more",
    )?;
    let signed = holders(element)[1];
    let sign = move || word(signed, 1 << (element.bits() - 1));
    let [from, to] = values.map(|x| n.make(v(x).bitcast(signed)));
    let (from, to) = (from?, to?);
    let size = |bits| v(bits) & !sign();
    // On the bits, since a CPU may take subnormal numbers for zero.
    let shrinks = size(from).greater(size(to)) | (v(from) ^ to).less(0);
    let step = shrinks.select(v(from) - 1, v(from) + 1);
    let next = size(from).equal(0).select(v(to) & sign() | 1, step);
    let is_there = v(from).equal(to) | (size(from) | size(to)).equal(0);
    let next = is_there.select(to, next).bitcast(element);
    n.give((v(x).is_nan() | v(towards).is_nan()).select(f64::NAN, next))
}

/// Rounds to fewer bits of fraction. What the exponent cannot hold is infinite, or zero.
pub fn reduce_precision(n: &mut Node) -> Outputs {
    let [x] = n.reals()?;
    let (exponent_bits, fraction_bits) =
        (n.count("exponent_bits", None)?, n.count("mantissa_bits", None)?);
    n.ensure(
        exponent_bits > 0 && n.element(x).is_float(),
        "it takes floats, and an exponent of some bits",
    )?;
    let (element, own_fraction) = match n.element(x) {
        F16 => (F16, 10_usize),
        Bf16 => (Bf16, 7),
        F64 => (F64, 52),
        _ => (F32, 23),
    };
    let (own_exponent, holder) = (element.bits() - 1 - own_fraction, holders(element)[0]);
    let (x, mask) = (n.make(v(x).convert(element))?, move |value: i128| word(holder, value));
    let mut bits = n.make(v(x).bitcast(holder))?;
    if let dropped @ 1.. = own_fraction.saturating_sub(fraction_bits) {
        let bias = ((v(bits) >> dropped) & 1) + mask((1 << (dropped - 1)) - 1);
        bits = n.make((v(bits) + bias) & mask(-1 << dropped))?;
    }
    if exponent_bits < own_exponent {
        let [own_bias, bias] = [own_exponent, exponent_bits].map(|bits| (1_i128 << (bits - 1)) - 1);
        let infinity = (2 * own_bias + 1) << own_fraction;
        let (exponent, zero) =
            (n.make(v(bits) & mask(infinity))?, n.make(v(bits) & mask(1 << (element.bits() - 1)))?);
        let overflows = v(exponent).greater(mask((own_bias + bias) << own_fraction));
        let vanishes = v(exponent).less_or_equal(mask((own_bias - bias) << own_fraction));
        bits = n.make(overflows.select(v(zero) | mask(infinity), vanishes.select(zero, bits)))?;
    }
    n.give(v(x).is_nan().select(x, v(bits).bitcast(element)))
}
