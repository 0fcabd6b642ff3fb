//! Sizes and positions. Each is a constant or a run-time value, and constants fold.

use std::ops::{Add, Div, Mul, Rem, Sub};

use knok_run_ir::{Dim, ElementType, SizeLeaf, SizeOp};

use melior::ir::ValueLike;

use super::{Emitter, Number, Value};

/// An operation, and the addresses of its operands.
pub(super) type Expression = (&'static str, [usize; 2]);

#[derive(Clone, Copy)]
enum Known<'c> {
    Constant(i64),
    /// With a number that it is a multiple of.
    AtRunTime(Value<'c>, i64),
}

/// A value of MLIR's `index` type. `/` and `%` are for operands that are not negative.
#[derive(Clone, Copy)]
pub(crate) struct Index<'c> {
    pub e: &'c Emitter<'c>,
    known: Known<'c>,
}

/// What can stand where an index is expected.
pub(crate) trait IntoIndex<'c> {
    fn into_index(self, e: &'c Emitter<'c>) -> Index<'c>;
}

impl<'c> IntoIndex<'c> for Index<'c> {
    fn into_index(self, _: &'c Emitter<'c>) -> Index<'c> {
        self
    }
}

impl<'c> IntoIndex<'c> for usize {
    fn into_index(self, e: &'c Emitter<'c>) -> Index<'c> {
        Index { e, known: Known::Constant(self as i64) }
    }
}

impl<'c> IntoIndex<'c> for Value<'c> {
    fn into_index(self, e: &'c Emitter<'c>) -> Index<'c> {
        Index { e, known: Known::AtRunTime(self, 1) }
    }
}

impl<'c> IntoIndex<'c> for &Dim {
    fn into_index(self, e: &'c Emitter<'c>) -> Index<'c> {
        e.size_overflowed.set(e.size_overflowed.get() || self.overflowed());
        if let Some(passed) = e.passed_size(self) {
            return passed.into_index(e);
        }
        let leaf = |leaf: SizeLeaf| match leaf {
            SizeLeaf::Constant(value) => Index { e, known: Known::Constant(value) },
            SizeLeaf::Symbol(name) => e.symbol(name).into_index(e),
        };
        self.fold(&leaf, &|op, a: Index<'c>, b| match op {
            SizeOp::Add => a + b,
            SizeOp::Mul => a * b,
            SizeOp::FloorDiv => a.floor_div(b),
            SizeOp::Min => a.min(b),
            SizeOp::Max => a.max(b),
        })
    }
}

impl<'c> Emitter<'c> {
    pub fn index(&'c self, value: impl IntoIndex<'c>) -> Index<'c> {
        value.into_index(self)
    }
}

impl<'c> Index<'c> {
    pub fn as_constant(self) -> Option<i64> {
        match self.known {
            Known::Constant(value) => Some(value),
            Known::AtRunTime(..) => None,
        }
    }

    pub fn value(self) -> Value<'c> {
        match self.known {
            Known::Constant(value) => self.e.constant(&value.to_string(), "index"),
            Known::AtRunTime(value, _) => value,
        }
    }

    /// A number that this is a multiple of.
    fn unit(self) -> i64 {
        match self.known {
            Known::Constant(unit) | Known::AtRunTime(_, unit) => unit,
        }
    }

    pub fn min(self, other: impl IntoIndex<'c>) -> Self {
        self.combine("arith.minsi", other, |a, b| Some(a.min(b)))
    }

    pub fn max(self, other: impl IntoIndex<'c>) -> Self {
        self.combine("arith.maxsi", other, |a, b| Some(a.max(b)))
    }

    pub fn div_ceil(self, divisor: impl IntoIndex<'c>) -> Self {
        let divisor = self.e.index(divisor);
        (self + (divisor - 1)) / divisor
    }

    /// This over two to the power of `bits`, rounded down.
    pub fn halved(self, bits: impl IntoIndex<'c>) -> Self {
        self.combine("arith.shrsi", bits, |a, b| a.checked_shr(b.try_into().ok()?))
    }

    /// Where part number `part` starts, if `0..self` is cut into `parts` that are as equal as can be.
    pub fn cut(self, part: Self, parts: Self) -> Self {
        self * part / parts
    }

    /// Whether `0 <= self < limit`.
    pub fn is_below(self, limit: impl IntoIndex<'c>) -> Number<'c> {
        self.test("6", self.e.index(limit))
    }

    /// Whether this is `other`, or unless `exactly` is set, less.
    pub fn is_at_most(self, other: Self, exactly: bool) -> Number<'c> {
        self.test(if exactly { "0" } else { "3" }, other)
    }

    fn test(self, predicate: &str, other: Self) -> Number<'c> {
        let test = self.e.op("arith.cmpi", &[self.value(), other.value()]);
        self.e.number(
            test.attribute("predicate", predicate).result(self.e.ty("i1")),
            ElementType::Bool,
            1,
        )
    }

    /// `replacement` where the scalar `condition` holds, and otherwise this.
    pub fn unless(self, condition: Number<'c>, replacement: impl IntoIndex<'c>) -> Self {
        let operands = [condition.value, self.e.index(replacement).value(), self.value()];
        self.e.index(self.e.op("arith.select", &operands).result(self.e.ty("index")))
    }

    /// Its low bits.
    pub fn to_i32(self) -> Value<'c> {
        self.known_or("low bits", [self.value(); 2], |e| {
            e.op("arith.index_cast", &[self.value()]).result(e.ty("i32"))
        })
    }

    /// What an open region has for this operation, or else what `emit` gives.
    fn known_or(
        self,
        name: &'static str,
        operands: [Value<'c>; 2],
        emit: impl FnOnce(&'c Emitter<'c>) -> Value<'c>,
    ) -> Value<'c> {
        let key = (name, operands.map(|value| value.to_raw().ptr.addr()));
        let known = self.e.known_indices.borrow().iter().find_map(|all| all.get(&key).copied());
        let value = known.unwrap_or_else(|| emit(self.e));
        self.e.known_indices.borrow_mut().last_mut().map(|region| region.insert(key, value));
        value
    }

    pub fn to_i64(self) -> Number<'c> {
        let ty = self.e.number_type(ElementType::I64, 1);
        let value = self.e.op("arith.index_cast", &[self.value()]).result(ty);
        self.e.number(value, ElementType::I64, 1)
    }

    /// As [`Dim::floor_div`]: any dividend, and zero for a divisor below one.
    fn floor_div(self, divisor: Self) -> Self {
        if let Some(divisor @ 1..) = divisor.as_constant()
            && divisor.count_ones() == 1
        {
            return self.halved(divisor.ilog2() as usize);
        }
        let positive = divisor.max(1);
        let rounded_down = self - (self.e.index(0) - self).max(0).min(1) * (positive - 1);
        rounded_down.combine("arith.divsi", positive, i64::checked_div) * divisor.max(0).min(1)
    }

    fn combine(
        self,
        name: &'static str,
        other: impl IntoIndex<'c>,
        fold: fn(i64, i64) -> Option<i64>,
    ) -> Self {
        let (e, other) = (self.e, self.e.index(other));
        match self.as_constant().zip(other.as_constant()).and_then(|(a, b)| fold(a, b)) {
            Some(value) => Index { e, known: Known::Constant(value) },
            None => {
                let operands = [self.value(), other.value()];
                let value =
                    self.known_or(name, operands, |e| e.op(name, &operands).result(e.ty("index")));
                let unit = if name == "arith.muli" { self.unit().max(other.unit()) } else { 1 };
                Index { e, known: Known::AtRunTime(value, unit) }
            }
        }
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $name:literal, $fold:expr, |$a:ident, $b:ident| { $($pattern:pat $(if $guard:expr)? => $shortcut:expr,)* }) => {
        impl<'c, T: IntoIndex<'c>> $trait<T> for Index<'c> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self, self.e.index(other));
                match ($a.as_constant(), $b.as_constant()) {
                    $($pattern $(if $guard)? => $shortcut,)*
                    _ => $a.combine($name, $b, $fold),
                }
            }
        }
    };
}
operator!(Add, add, "arith.addi", i64::checked_add, |a, b| { (_, Some(0)) => a, (Some(0), _) => b, });
operator!(Sub, sub, "arith.subi", i64::checked_sub, |a, b| { (_, Some(0)) => a, });
operator!(Mul, mul, "arith.muli", i64::checked_mul, |a, b| {
    (_, Some(1)) | (Some(0), _) => a,
    (Some(1), _) | (_, Some(0)) => b,
});
operator!(Div, div, "arith.divui", i64::checked_div, |a, b| { (_, Some(1)) => a, });
operator!(Rem, rem, "arith.remui", i64::checked_rem, |a, b| {
    (_, Some(divisor @ 1..)) if a.unit() % divisor == 0 => a.e.index(0),
});
