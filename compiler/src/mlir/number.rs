//! Scalars and vectors of any element type, with arithmetic that follows the type.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use knok_run_ir::{Comparison, ElementKind, ElementType, Op, Reduction, Tensor};
use melior::ir::Type;

use super::{Emitter, Index, Value};

/// A scalar, or a vector of `lanes` elements. Here a `bool` is an `i1`.
#[derive(Clone, Copy)]
pub(crate) struct Number<'c> {
    pub e: &'c Emitter<'c>,
    pub value: Value<'c>,
    pub element: ElementType,
    pub lanes: usize,
}

/// A number, or a constant that takes the type of the other operand.
pub(crate) trait Operand<'c>: Copy {
    const IS_LITERAL: bool = true;

    fn beside(self, other: Number<'c>) -> Number<'c>;
}

impl<'c> Operand<'c> for Number<'c> {
    const IS_LITERAL: bool = false;

    fn beside(self, _: Number<'c>) -> Number<'c> {
        self
    }
}

impl<'c> Operand<'c> for f64 {
    fn beside(self, other: Number<'c>) -> Number<'c> {
        other.e.splat(self, other.element, other.lanes)
    }
}

impl<'c> Operand<'c> for i64 {
    fn beside(self, other: Number<'c>) -> Number<'c> {
        other.e.literal(
            &Tensor::from_integers(other.element, &[], [self.into()]).expect("one element"),
            other.lanes,
        )
    }
}

impl<'c> Emitter<'c> {
    fn type_name(&self, element: ElementType, lanes: usize) -> String {
        let scalar =
            if element == ElementType::Bool { "i1".to_owned() } else { self.storage(element) };
        if lanes == 1 { scalar } else { format!("vector<{lanes}x{scalar}>") }
    }

    pub fn number(&'c self, value: Value<'c>, element: ElementType, lanes: usize) -> Number<'c> {
        Number { e: self, value, element, lanes }
    }

    pub fn number_type(&self, element: ElementType, lanes: usize) -> Type<'c> {
        self.ty(&self.type_name(element, lanes))
    }

    /// Unlike [`Self::number_type`], this is a vector even with one lane.
    pub fn vector_type(&self, element: ElementType, lanes: usize) -> Type<'c> {
        self.ty(&format!("vector<{lanes}x{}>", self.storage(element)))
    }

    /// `value` in every lane. It saturates to the range of an integer type.
    pub fn splat(&'c self, value: f64, element: ElementType, lanes: usize) -> Number<'c> {
        self.literal(&Tensor::from_floats(element, &[], [value]).expect("one element"), lanes)
    }

    /// The one element of `tensor`, in every lane.
    pub fn literal(&'c self, tensor: &Tensor, lanes: usize) -> Number<'c> {
        if let Some(hidden) = self.hidden_constant(tensor) {
            return hidden;
        }
        let element = tensor.element_type();
        let digits: String = self
            .emulation
            .hold(tensor)
            .as_bytes()
            .iter()
            .rev()
            .map(|byte| format!("{byte:02X}"))
            .collect();
        let literal = if lanes == 1 { format!("0x{digits}") } else { format!("dense<0x{digits}>") };
        self.number(self.constant(&literal, &self.type_name(element, lanes)), element, lanes)
    }

    /// The `i64` vector `0, 1, 2..`.
    pub fn lane_numbers(&'c self, lanes: usize) -> Number<'c> {
        let literal = format!("dense<{}>", knok_run_ir::text::list(0..lanes));
        self.number(
            self.constant(&literal, &self.type_name(ElementType::I64, lanes)),
            ElementType::I64,
            lanes,
        )
    }

    /// An element as it comes out of a tensor.
    pub fn unstored(&'c self, value: Value<'c>, element: ElementType) -> Number<'c> {
        match element {
            ElementType::Bool => {
                self.number(value, ElementType::U8, 1).compare(Comparison::NotEqual, 0)
            }
            _ => self.number(value, element, 1),
        }
    }
}

impl<'c> Number<'c> {
    /// The element as it goes into a tensor.
    pub fn stored(self) -> Value<'c> {
        if self.element == ElementType::Bool {
            self.cast("arith.extui", ElementType::U8).value
        } else {
            self.value
        }
    }

    pub fn like(self, constant: impl Operand<'c>) -> Self {
        constant.beside(self)
    }

    /// The operation `name` of this number alone, with a result of type `element`.
    pub fn cast(self, name: &'static str, element: ElementType) -> Self {
        let source = match name {
            "arith.extsi" | "arith.sitofp" => self.without_padding(true),
            "arith.extui" | "arith.uitofp" => self.without_padding(false),
            // The interpreter would round to the nearest.
            "arith.fptosi" | "arith.fptoui" if self.e.is_interpreted() => {
                self.unary("math.floor").unless(self.less(0), self.unary("math.ceil"))
            }
            _ => self,
        };
        let ty = self.e.number_type(element, self.lanes);
        let is_resize = name.starts_with("arith.ext") || name.starts_with("arith.trunc");
        if is_resize && ty == self.e.number_type(self.element, self.lanes) {
            return Self { element, ..source };
        }
        // A padded type can be wider on the device than one that has more bits.
        let is_shorter =
            self.e.emulation.held(element).bits() < self.e.emulation.held(self.element).bits();
        let name = match name {
            "arith.extsi" | "arith.extui" if is_shorter && self.element != ElementType::Bool => {
                "arith.trunci"
            }
            "arith.trunci" if !is_shorter => "arith.extui",
            name => name,
        };
        Self { value: self.e.op(name, &[source.value]).result(ty), element, ..self }
    }

    /// If this is the low bits of a word, it gives the other bits its sign or zeros.
    fn without_padding(self, is_signed: bool) -> Self {
        if self.element == ElementType::Bool || !self.e.emulation.pads(self.element) {
            return self;
        }
        let (word, spare) =
            (Self { element: ElementType::I32, ..self }, 32 - self.element.bits() as i64);
        let word = match is_signed {
            true => word.binary("arith.shli", spare).binary("arith.shrsi", spare),
            false => word & i64::from(u32::MAX >> spare),
        };
        Self { value: word.value, ..self }
    }

    pub fn unary(self, name: &'static str) -> Self {
        self.cast(name, self.element)
    }

    pub fn binary(self, name: &'static str, other: impl Operand<'c>) -> Self {
        self.with(name, &[self.value, self.like(other).value])
    }

    /// Picks the operation for floats, signed integers, or else unsigned ones and bools.
    pub fn by_kind(
        self,
        [float, signed, unsigned]: [&'static str; 3],
        other: impl Operand<'c>,
    ) -> Self {
        match self.element.kind() {
            ElementKind::Float | ElementKind::Complex => self.binary(float, other),
            ElementKind::Signed => self.binary(signed, other),
            ElementKind::Unsigned | ElementKind::Bool => self.binary(unsigned, other),
        }
    }

    /// `self * factor + addend`, as one instruction where the device has it.
    pub fn mul_add(self, factor: impl Operand<'c>, addend: impl Operand<'c>) -> Self {
        let name = match self.lanes {
            1 if self.e.is_gpu() && self.element == ElementType::F32 => "math.fma",
            1 => return self * factor + addend,
            _ => "vector.fma",
        };
        self.with(name, &[self.value, self.like(factor).value, self.like(addend).value])
    }

    /// The polynomial with these coefficients, lowest first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a coefficient");
        rest.iter()
            .rev()
            .fold(self.like(highest), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    /// It is right for a NaN under fast math too.
    pub fn compare<T: Operand<'c>>(self, comparison: Comparison, other: T) -> Self {
        if !self.e.is_gpu() || !self.element.is_float() {
            return self.compare_plainly(comparison, other);
        }
        let (a, b) = (self.computed(), self.like(other).computed());
        let is_unordered = if T::IS_LITERAL { a.is_nan() } else { a.is_nan() | b.is_nan() };
        // Or else a compiler that has found them equal would test the one in place of the other.
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let [a, b] = if is_equality { a.kept_apart(b) } else { [a, b] };
        match (comparison, a.compare_plainly(comparison, b)) {
            (Comparison::NotEqual, differs) => differs | is_unordered,
            (_, holds) => holds & is_unordered.equals(0),
        }
    }

    fn compare_plainly(self, comparison: Comparison, other: impl Operand<'c>) -> Self {
        // The interpreter takes this for the opposite of "less", which it is not with a NaN.
        if comparison == Comparison::GreaterOrEqual && self.e.is_interpreted() {
            return self.like(other).compare(Comparison::LessOrEqual, self);
        }
        // MLIR's predicates for floats, signed and unsigned integers.
        let [float, signed, unsigned] = match comparison {
            Comparison::Equal => [1, 0, 0],
            Comparison::NotEqual => [13, 1, 1],
            Comparison::Less => [4, 2, 6],
            Comparison::LessOrEqual => [5, 3, 7],
            Comparison::Greater => [2, 4, 8],
            Comparison::GreaterOrEqual => [3, 5, 9],
        };
        let (name, predicate) = match self.element.kind() {
            ElementKind::Float | ElementKind::Complex => ("arith.cmpf", float),
            ElementKind::Signed => ("arith.cmpi", signed),
            ElementKind::Unsigned | ElementKind::Bool => ("arith.cmpi", unsigned),
        };
        let is_signed = self.element.kind() == ElementKind::Signed;
        let operands = [self, self.like(other)].map(|x| x.without_padding(is_signed).value);
        let pending = self.e.op(name, &operands);
        let ty = self.e.number_type(ElementType::Bool, self.lanes);
        Self {
            value: pending.attribute("predicate", &predicate.to_string()).result(ty),
            element: ElementType::Bool,
            ..self
        }
    }

    pub fn equals(self, other: impl Operand<'c>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub fn less(self, other: impl Operand<'c>) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn greater(self, other: impl Operand<'c>) -> Self {
        self.compare(Comparison::Greater, other)
    }

    pub fn is_nan(self) -> Self {
        let (word, greatest, infinity): (_, i64, i64) = match self.e.emulation.held(self.element) {
            ElementType::F32 if self.e.is_algebraic => {
                (ElementType::I32, i32::MAX.into(), f32::INFINITY.to_bits().into())
            }
            ElementType::F64 if self.e.is_algebraic => {
                (ElementType::I64, i64::MAX, f64::INFINITY.to_bits() as i64)
            }
            _ => return self.compare_plainly(Comparison::NotEqual, self),
        };
        (self.cast("arith.bitcast", word).opaque() & greatest).greater(infinity)
    }

    /// `replacement` where `condition` holds, and this number elsewhere.
    pub fn unless(self, condition: Self, replacement: impl Operand<'c>) -> Self {
        self.with("arith.select", &[condition.value, self.like(replacement).value, self.value])
    }

    /// One instruction. A NaN in `self` stays, and one in `floor` is ignored.
    pub fn at_least(self, floor: impl Operand<'c>) -> Self {
        self.unless(self.less(floor), floor)
    }

    pub fn at_most(self, ceiling: impl Operand<'c>) -> Self {
        self.unless(self.greater(ceiling), ceiling)
    }

    /// The running result of a reduction with `next` added. A float's extreme takes two instructions,
    /// where one that orders the two zeros takes five.
    pub fn reduced(self, reduction: Reduction, next: Self) -> Self {
        match reduction {
            Reduction::Max if self.element.is_float() => {
                self.at_least(next).unless(next.is_nan(), next)
            }
            Reduction::Min if self.element.is_float() => {
                self.at_most(next).unless(next.is_nan(), next)
            }
            _ => super::apply(&Op::Binary(reduction.combiner()), &[self, next]),
        }
    }

    pub fn abs(self) -> Self {
        match self.element.kind() {
            ElementKind::Float | ElementKind::Complex => self.unary("math.absf"),
            ElementKind::Signed => self.unless(self.less(0), -self),
            ElementKind::Unsigned | ElementKind::Bool => self,
        }
    }

    /// A scalar in every lane.
    pub fn spread(self, lanes: usize) -> Self {
        match lanes {
            1 => self,
            _ => Self { lanes, ..self }.with("vector.broadcast", &[self.value]),
        }
    }

    /// A vector of these scalars.
    pub fn from_lanes(scalars: &[Self]) -> Self {
        if let &[scalar] = scalars {
            return scalar;
        }
        let values = Vec::from_iter(scalars.iter().map(|scalar| scalar.value));
        Self { lanes: scalars.len(), ..scalars[0] }.with("vector.from_elements", &values)
    }

    pub fn lane(self, lane: usize) -> Self {
        if self.lanes == 1 {
            return self;
        }
        let extract = self.e.op("vector.extract", &[self.value]);
        let extract = extract.attribute("static_position", &super::array("i64", &[lane]));
        Self { value: extract.result(self.e.number_type(self.element, 1)), lanes: 1, ..self }
    }

    /// Whether any of these flags is set, as a scalar.
    pub fn any(self) -> Self {
        if self.lanes == 1 {
            return self;
        }
        let reduction = self.e.op("vector.reduction", &[self.value]);
        let value = reduction.attribute("kind", "#vector.kind<or>").result(self.e.ty("i1"));
        Self { value, lanes: 1, ..self }
    }

    /// The lanes that `picks` names, where those of `other` are numbered after these.
    pub fn shuffle(self, other: Self, picks: &[usize]) -> Self {
        let shuffle = self.e.op("vector.shuffle", &[self.value, other.value]);
        let ty = self.e.number_type(self.element, picks.len());
        let value = shuffle.attribute("mask", &super::array("i64", picks)).result(ty);
        Self { value, lanes: picks.len(), ..self }
    }

    /// The sum of the lanes, in any order, as a scalar.
    pub fn lane_sum(self) -> Self {
        self.across_lanes("add")
    }

    /// The greatest lane that is no NaN, or else minus infinity, as a scalar. Integers count as signed.
    pub fn greatest_lane(self) -> Self {
        if !self.element.is_float() {
            return self.across_lanes("maxsi");
        }
        // LLVM would take the lanes of its own reduction one by one.
        self.like(f64::NEG_INFINITY).at_least(self).all_reduce(Self::at_least).lane(0)
    }

    /// All lanes combined, in every lane.
    pub fn all_reduce(self, combine: impl Fn(Self, Self) -> Self) -> Self {
        (0..self.lanes.ilog2()).rev().fold(self, |vector, power| {
            let partners = Vec::from_iter((0..self.lanes).map(|lane| lane ^ 1 << power));
            combine(vector, vector.shuffle(vector, &partners))
        })
    }

    fn across_lanes(self, kind: &str) -> Self {
        let reduction = self.e.op("vector.reduction", &[self.value]);
        let reduction = reduction
            .attribute("kind", &format!("#vector.kind<{kind}>"))
            .attribute("fastmath", "#arith.fastmath<reassoc>");
        Self { value: reduction.result(self.e.number_type(self.element, 1)), lanes: 1, ..self }
    }

    /// An index counted from the start. One that is out of range has been reported, and here must
    /// only stay in bounds.
    pub fn place_within(self, size: Index<'c>) -> Index<'c> {
        let (index, size) = (self.convert(ElementType::I64), size.to_i64());
        index.unless(index.less(0), index + size).at_most(size - 1).at_least(0).to_index()
    }

    /// The integer or `bool` scalar as a position.
    pub fn to_index(self) -> Index<'c> {
        let wide = self.convert(ElementType::I64);
        self.e.index(self.e.op("arith.index_cast", &[wide.value]).result(self.e.ty("index")))
    }

    fn with(self, name: &'static str, operands: &[Value<'c>]) -> Self {
        Self {
            value: self.e.op(name, operands).result(self.e.number_type(self.element, self.lanes)),
            ..self
        }
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $names:expr) => {
        impl<'c, T: Operand<'c>> $trait<T> for Number<'c> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.by_kind($names, other)
            }
        }
    };
}
operator!(Add, add, ["arith.addf", "arith.addi", "arith.addi"]);
operator!(Sub, sub, ["arith.subf", "arith.subi", "arith.subi"]);
operator!(Mul, mul, ["arith.mulf", "arith.muli", "arith.muli"]);
operator!(Div, div, ["arith.divf", "arith.divsi", "arith.divui"]);
operator!(BitAnd, bitand, ["arith.andi"; 3]);
operator!(BitOr, bitor, ["arith.ori"; 3]);

impl Neg for Number<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.element.is_float() { self.unary("arith.negf") } else { self.like(0) - self }
    }
}
