//! The elementwise operations of the IR, on scalars in linalg bodies and on vectors in kernels.

use knok_run_ir::{BinaryOp, Comparison, ElementKind, ElementType, Op, Reduction, UnaryOp};

use super::sine::sine;
use super::{Number, math};

/// Applies an elementwise `op`. 16-bit floats are computed as `f32`, and rounded once.
pub(crate) fn apply<'c>(op: &Op, operands: &[Number<'c>]) -> Number<'c> {
    let wide = |position: usize| operands[position].computed();
    match op {
        Op::Unary(op) => unary(*op, wide(0)).convert(operands[0].element),
        Op::Binary(op) => binary(*op, wide(0), wide(1)).convert(operands[0].element),
        Op::Compare(comparison) => wide(0).compare(*comparison, wide(1)),
        Op::Select => operands[2].unless(operands[0], operands[1]),
        Op::Convert(element) => operands[0].convert(*element),
        Op::Bitcast(element) => operands[0].reinterpreted(*element),
        _ => unreachable!("{op:?} is not elementwise"),
    }
}

fn unary(op: UnaryOp, x: Number) -> Number {
    let [x, _] = x.kept_apart(x);
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign => x.unless(x.greater(0), 1).unless(x.less(0), -1),
        UnaryOp::Not => x.binary("arith.xori", -1),
        UnaryOp::Floor => x.unary("math.floor"),
        UnaryOp::Ceil => x.unary("math.ceil"),
        UnaryOp::Round => math::round(x),
        // Fast math multiplies `x` by its reciprocal root.
        UnaryOp::Sqrt if x.e.is_gpu() => {
            x.unary("math.sqrt").unless(x.equals(0) | x.equals(f64::INFINITY), x)
        }
        UnaryOp::Sqrt => x.unary("math.sqrt"),
        UnaryOp::Exp => math::exp(x),
        UnaryOp::Log => math::log(x),
        UnaryOp::Log1p => math::log1p(x),
        UnaryOp::Expm1 => math::expm1(x),
        UnaryOp::Atan => math::atan(x),
        UnaryOp::Sin => sine(x, 0),
        UnaryOp::Cos => sine(x, 1),
        UnaryOp::Tanh => math::tanh(x),
        UnaryOp::Erf => math::erf(x),
        UnaryOp::Erfc => math::erfc(x),
        UnaryOp::Sigmoid => math::sigmoid(x),
        UnaryOp::Gelu => math::gelu(x),
        UnaryOp::GeluTanh => math::gelu_tanh(x),
    }
}

fn binary<'c>(op: BinaryOp, a: Number<'c>, b: Number<'c>) -> Number<'c> {
    let (float, [a, b]) = (a.element.is_float(), a.kept_apart(b));
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div if float => divide(a, b),
        BinaryOp::Div if a.element.kind() == ElementKind::Signed => {
            (a / safe_divisor(b)).unless(b.equals(-1), -a)
        }
        BinaryOp::Div => a / safe_divisor(b),
        BinaryOp::Rem if float => math::remainder(a, b),
        // SPIR-V's own gives the wrong sign for the least integer.
        BinaryOp::Rem if a.e.is_gpu() && a.element.kind() == ElementKind::Signed => {
            let size = a.abs().binary("arith.remui", safe_divisor(b).abs());
            size.unless(a.less(0), -size)
        }
        BinaryOp::Rem => a.by_kind(["arith.remf", "arith.remsi", "arith.remui"], safe_divisor(b)),
        BinaryOp::Pow if float => math::pow(a, b),
        BinaryOp::Pow => integer_pow(a, b),
        // The device's own test for a NaN may be gone under fast math.
        BinaryOp::Min if float && a.e.is_gpu() => a.reduced(Reduction::Min, b),
        BinaryOp::Max if float && a.e.is_gpu() => a.reduced(Reduction::Max, b),
        BinaryOp::Min => a.by_kind(["arith.minimumf", "arith.minsi", "arith.minui"], b),
        BinaryOp::Max => a.by_kind(["arith.maximumf", "arith.maxsi", "arith.maxui"], b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a.binary("arith.xori", b),
        BinaryOp::ShiftLeft => shift("arith.shli", a, b),
        BinaryOp::ShiftRight if a.element.kind() == ElementKind::Signed => {
            shift("arith.shrsi", a, b)
        }
        BinaryOp::ShiftRight => shift("arith.shrui", a, b),
    }
}

/// Metal's and Vulkan's quotients are a few ULP off, so that `floor(3 / 3)` may be 0, and a resize may pick
/// the wrong pixel. The remainder of the significands, in integers, gives the correctly rounded one.
fn divide<'c>(a: Number<'c>, b: Number<'c>) -> Number<'c> {
    use ElementType::{F32, U32};
    const ONE: i64 = 1 << 23;
    /// How many ULP the estimate may be off.
    const SLACK: i64 = 32;
    if a.element != F32 || a.e.gpu.is_none_or(|gpu| gpu.is_cuda) {
        return a / b;
    }
    let bits = [a, b].map(|x| x.cast("arith.bitcast", U32));
    let [top, bottom] = bits.map(|x| x & (ONE - 1) | ONE);
    let [top_exponent, bottom_exponent] = bits.map(|x| x.binary("arith.shrui", 23) & 255);
    let halves = top.less(bottom).convert(U32);
    let top = top.binary("arith.shli", halves);
    let float = |x: Number<'c>| x.cast("arith.uitofp", F32);
    let estimate = (float(top) / float(bottom) * ONE as f64).cast("arith.fptoui", U32);
    let remainder = top * ONE - estimate * bottom;
    let significand = estimate + (remainder * 2 + bottom * (2 * SLACK + 1)) / (bottom * 2) - SLACK;
    let exponent = top_exponent - bottom_exponent + 127 - halves;
    let [x, y, z] = [top_exponent, bottom_exponent, exponent].map(|own| (own - 1).less(254));
    let exact = ((exponent - 1) * ONE + significand)
        | (bits[0].binary("arith.xori", bits[1]) & (1_i64 << 31));
    (a / b).unless(x & y & z, exact.cast("arith.bitcast", F32))
}

/// The plain shift is undefined from the width on.
fn shift<'c>(name: &'static str, a: Number<'c>, b: Number<'c>) -> Number<'c> {
    let most = a.element.bits() as i64 - 1;
    let too_far = b.less(0) | b.greater(most);
    a.binary(name, b.unless(too_far, most)).binary(name, b.like(0).unless(too_far, 1))
}

/// The CPU traps on a divisor of zero, and on the least integer divided by -1.
fn safe_divisor(b: Number) -> Number {
    let traps = if b.element.kind() == ElementKind::Signed {
        b.equals(0) | b.equals(-1)
    } else {
        b.equals(0)
    };
    b.unless(traps, 1)
}

fn integer_pow<'c>(base: Number<'c>, exponent: Number<'c>) -> Number<'c> {
    let (mut power, mut square) = (base.like(1), base);
    for bit in 0..base.element.bits() {
        power = (power * square).unless((exponent & (1_i64 << bit)).equals(0), power);
        square = square * square;
    }
    power.unless(exponent.less(0) & base.abs().compare(Comparison::NotEqual, 1), 0)
}

impl Number<'_> {
    /// The same value in the type that the device does its arithmetic in.
    pub fn computed(self) -> Self {
        self.convert(self.e.computed(self.element))
    }

    /// As the IR's `convert`.
    pub fn convert(self, to: ElementType) -> Self {
        let (from, signed) = (self.element, self.element.kind() == ElementKind::Signed);
        if from == to {
            return self;
        }
        let is_only_bits = |element: ElementType| {
            element.is_narrow() || (element == ElementType::F16 && self.e.emulation.bits_16)
        };
        if is_only_bits(from) {
            return self.widened().convert(to);
        }
        if is_only_bits(to) {
            return self.narrowed(to);
        }
        // CPUs and GPUs convert 16-bit floats only to and from `f32`.
        if [from, to].iter().any(|element| element.accumulator() != *element)
            && ![from, to].contains(&ElementType::F32)
        {
            return self.convert(ElementType::F32).convert(to);
        }
        match (from.is_float(), to.is_float()) {
            _ if to == ElementType::Bool => self.compare(Comparison::NotEqual, 0),
            _ if from == ElementType::Bool => self.e.splat(0.0, to, self.lanes).unless(self, 1),
            _ if from == ElementType::Bf16 => self
                .cast("arith.extui", ElementType::U32)
                .binary("arith.shli", 16)
                .cast("arith.bitcast", to),
            _ if to == ElementType::Bf16 => self.rounded_to_bf16(),
            (true, true) => {
                self.cast(if to.bits() > from.bits() { "arith.extf" } else { "arith.truncf" }, to)
            }
            (true, false) => self.saturated(to),
            (false, true) => self.cast(if signed { "arith.sitofp" } else { "arith.uitofp" }, to),
            _ if to.bits() == from.bits() => Self { element: to, ..self },
            _ if to.bits() < from.bits() => self.cast("arith.trunci", to),
            _ => self.cast(if signed { "arith.extsi" } else { "arith.extui" }, to),
        }
    }

    /// The high half of an `f32`, rounded to the nearest even.
    fn rounded_to_bf16(self) -> Self {
        let bits = self.cast("arith.bitcast", ElementType::U32);
        let rounded =
            (bits + 0x7fff + (bits.binary("arith.shrui", 16) & 1)).binary("arith.shrui", 16);
        rounded.unless(self.is_nan(), 0x7fc0).cast("arith.trunci", ElementType::Bf16)
    }

    /// An `f32` that is rounded, moved by `zero` and converted to the byte type `to`, in half the instructions.
    pub fn quantised(self, zero: i64, to: ElementType) -> Self {
        let (low, high) = to.integer_range();
        let [low, high, of_nan] = [low as i64, high as i64, 0].map(|code| (code - zero) as f64);
        let known = if low < of_nan { self.unless(self.is_nan(), of_nan) } else { self };
        let inside = known.like(low).unless(known.greater(low), known).at_most(high);
        let (_, bits) = math::nearest_integer(inside, None, 0);
        (if zero == 0 { bits } else { bits + zero }).convert(to)
    }

    /// The plain conversion is undefined for NaN and for values out of range.
    pub(super) fn saturated(self, to: ElementType) -> Self {
        let (low, high) = to.integer_range();
        if to.bits() <= 16 && !to.is_narrow() && !self.e.is_algebraic {
            // Both bounds are floats, so a clamp is enough. Requantising epilogues spend their time here.
            let known = if low < 0 { self.unless(self.is_nan(), 0) } else { self };
            let above = known.like(low as f64).unless(known.greater(low as f64), known);
            return above.at_most(high as f64).cast("arith.fptosi", ElementType::I32).convert(to);
        }
        let too_high = self.compare(Comparison::GreaterOrEqual, (high + 1) as f64);
        let inside = self.at_least(low as f64).unless(too_high | self.is_nan(), 0);
        inside
            .cast(if low < 0 { "arith.fptosi" } else { "arith.fptoui" }, to)
            .unless(too_high, f64::INFINITY)
    }
}
