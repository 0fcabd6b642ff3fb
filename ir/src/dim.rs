//! Sizes that are constants or expressions over named symbols.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::types::MAX_ELEMENTS;

/// The size that each symbol has.
pub type Bindings = BTreeMap<String, i64>;

/// Bounds the work and the recursion of every operation on a `Dim`.
const MAX_LEAVES: usize = 1024;

/// A size: a constant, or an expression over symbols that the inputs bind at run time.
///
/// Expressions are kept as sorted sums of products, so `a * b` equals `b * a`. Arithmetic never
/// panics. A result that is too large is marked, and no graph accepts it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Dim {
    constant: i64,
    /// The other products with their coefficients, sorted. Most sizes have none, and take no allocation.
    products: Option<Arc<[Term]>>,
    overflowed: bool,
}

type Term = (Vec<Factor>, i64);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Factor {
    Symbol(Arc<str>),
    Call(SizeOp, Arc<Operands>),
}

/// Ordered by spelling, to sort products. `Dim` has no such order, which would pass for a numeric one.
#[derive(PartialEq, Eq, Hash)]
struct Operands(Dim, Dim);

impl Ord for Operands {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.terms().cmp(other.0.terms()).then_with(|| self.1.terms().cmp(other.1.terms()))
    }
}

impl PartialOrd for Operands {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An operation in a size expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SizeOp {
    Add,
    Mul,
    /// Rounds down. A divisor below one gives zero.
    FloorDiv,
    Min,
    Max,
}

/// A leaf of a size expression.
#[derive(Clone, Copy, Debug)]
pub enum SizeLeaf<'a> {
    Constant(i64),
    Symbol(&'a str),
}

impl Dim {
    /// A size that the inputs decide. Equal names mean equal sizes.
    pub fn symbol(name: &str) -> Self {
        Self::from_factor(Factor::Symbol(name.into()))
    }

    /// The value, if this is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        (!self.overflowed && self.products.is_none()).then_some(self.constant)
    }

    /// The name, if this is one bare symbol.
    pub fn as_symbol(&self) -> Option<&str> {
        match self.single_term()? {
            ([Factor::Symbol(name)], 1) => Some(name),
            _ => None,
        }
    }

    /// The quotient, rounded down. A divisor below one gives zero.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        if self.overflowed || divisor.overflowed {
            return Self::overflow();
        }
        match divisor.as_constant() {
            Some(..=0) => Dim::default(),
            Some(divisor) => self.floor_div_constant(divisor),
            None => Self::call(SizeOp::FloorDiv, self.clone(), divisor),
        }
    }

    /// The quotient, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The smaller of two sizes.
    pub fn minimum(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(SizeOp::Min, other.into())
    }

    /// The larger of two sizes.
    pub fn maximum(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(SizeOp::Max, other.into())
    }
}

#[doc(hidden)]
impl Dim {
    pub fn is(&self, constant: i64) -> bool {
        self.as_constant() == Some(constant)
    }

    pub fn as_usize(&self) -> Option<usize> {
        usize::try_from(self.as_constant()?).ok()
    }

    /// Whether this is one unless some symbol is tiny, as the size of `x[-1:]`. That is a guess
    /// from two large sizes, so whatever relies on it needs a condition.
    pub fn is_usually_one(&self) -> bool {
        let at = |base: i64| {
            let sizes =
                self.symbols().into_iter().zip(1..).map(|(name, place)| (name, base * place));
            self.evaluate(&sizes.collect())
        };
        self.is(1) || (self.as_constant().is_none() && [1 << 16, 100_003].map(at) == [Some(1); 2])
    }

    /// How many constants and symbols spell it.
    pub fn leaves(&self) -> usize {
        self.fold(&|_| 1, &|_, left, right| left + right)
    }

    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// Whether `self <= other` for all sizes of the symbols.
    pub fn always_at_most(&self, other: &Dim) -> bool {
        if self.overflowed || other.overflowed {
            return false;
        }
        let difference = other - self;
        self.bounds().1 <= other.bounds().0
            || (!difference.overflowed && difference.bounds().0 >= 0)
    }

    /// The `q` for which `q * divisor` is `self` whatever the symbols are, where that is evident.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        // Long division. The order must be one that multiplying by a factor keeps.
        let leading = |size: &Dim| {
            let terms = size.terms().map(|(product, value)| (product.to_vec(), value));
            terms.max_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)))
        };
        let (factors, coefficient) = leading(divisor)?;
        let (mut quotient, mut rest) = (Dim::default(), self.clone());
        while let Some((mut product, value)) = leading(&rest).filter(|_| !quotient.overflowed) {
            for factor in &factors {
                product.remove(product.iter().position(|other| other == factor)?);
            }
            let value = (value.checked_rem(coefficient)? == 0).then(|| value / coefficient)?;
            let term = Self::from_terms([(product, Some(value))]);
            (quotient, rest) = (quotient + &term, rest - term * divisor);
        }
        (!quotient.overflowed && !rest.overflowed).then_some(quotient)
    }

    pub fn apply(op: SizeOp, left: Dim, right: Dim) -> Dim {
        match op {
            SizeOp::Add => left + right,
            SizeOp::Mul => left * right,
            SizeOp::FloorDiv => left.floor_div(right),
            SizeOp::Min | SizeOp::Max => left.extreme(op, right),
        }
    }

    /// Computes the expression in another domain, such as intervals or generated code.
    pub fn fold<T>(&self, leaf: &dyn Fn(SizeLeaf) -> T, apply: &dyn Fn(SizeOp, T, T) -> T) -> T {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(name) => leaf(SizeLeaf::Symbol(name)),
            Factor::Call(op, pair) => {
                apply(*op, pair.0.fold(leaf, apply), pair.1.fold(leaf, apply))
            }
        };
        let products = self.terms().map(|(product, coefficient)| {
            let coefficient = leaf(SizeLeaf::Constant(coefficient));
            product.iter().fold(coefficient, |left, right| apply(SizeOp::Mul, left, factor(right)))
        });
        products
            .reduce(|left, right| apply(SizeOp::Add, left, right))
            .unwrap_or_else(|| leaf(SizeLeaf::Constant(0)))
    }

    /// The value, if `bindings` names every symbol and nothing overflows.
    pub fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        let leaf = |leaf: SizeLeaf| match leaf {
            SizeLeaf::Constant(value) => Some(value),
            SizeLeaf::Symbol(name) => bindings.get(name).copied(),
        };
        let apply = |op, a: Option<i64>, b: Option<i64>| match (op, a?, b?) {
            (SizeOp::Add, a, b) => a.checked_add(b),
            (SizeOp::Mul, a, b) => a.checked_mul(b),
            (SizeOp::FloorDiv, a, b) => Some(if b > 0 { a.div_euclid(b) } else { 0 }),
            (SizeOp::Min, a, b) => Some(a.min(b)),
            (SizeOp::Max, a, b) => Some(a.max(b)),
        };
        self.fold(&leaf, &apply).filter(|_| !self.overflowed)
    }

    /// Replaces the symbols that `bindings` names.
    pub fn substitute(&self, bindings: &Bindings) -> Dim {
        match self.evaluate(bindings) {
            Some(value) => value.into(),
            None => self.replace(&|name| bindings.get(name).map(|&size| size.into())),
        }
    }

    /// Replaces, all at once, the symbols for which `new` has a size.
    pub fn replace(&self, new: &dyn Fn(&str) -> Option<Dim>) -> Dim {
        if self.overflowed {
            return Self::overflow();
        }
        let leaf = |leaf: SizeLeaf| match leaf {
            SizeLeaf::Constant(value) => value.into(),
            SizeLeaf::Symbol(name) => new(name).unwrap_or_else(|| Dim::symbol(name)),
        };
        self.fold(&leaf, &Dim::apply)
    }

    pub fn symbols(&self) -> BTreeSet<String> {
        let leaf = |leaf: SizeLeaf| match leaf {
            SizeLeaf::Constant(_) => BTreeSet::new(),
            SizeLeaf::Symbol(name) => BTreeSet::from([name.to_owned()]),
        };
        self.fold(&leaf, &|_, left, right| &left | &right)
    }
}

impl Dim {
    fn overflow() -> Self {
        Dim { overflowed: true, ..Dim::default() }
    }

    /// In order. The constant part is the empty product, and no coefficient is zero.
    fn terms(&self) -> impl Iterator<Item = (&[Factor], i64)> {
        let products = self.products.as_deref().unwrap_or_default().iter();
        let constant = (self.constant != 0).then_some((&[][..], self.constant));
        constant
            .into_iter()
            .chain(products.map(|(product, coefficient)| (&product[..], *coefficient)))
    }

    fn from_factor(factor: Factor) -> Self {
        Self::from_terms([(vec![factor], Some(1))])
    }

    fn call(op: SizeOp, left: Dim, right: Dim) -> Self {
        Self::from_factor(Factor::Call(op, Arc::new(Operands(left, right))))
    }

    /// Sums terms. A missing coefficient is one that overflowed.
    fn from_terms(terms: impl IntoIterator<Item = (Vec<Factor>, Option<i64>)>) -> Self {
        let mut sums = BTreeMap::<_, i64>::new();
        for (product, coefficient) in terms {
            let slot = sums.entry(product).or_insert(0);
            match coefficient.and_then(|coefficient| slot.checked_add(coefficient)) {
                Some(total) => *slot = total,
                None => return Self::overflow(),
            }
        }
        let constant = sums.remove(&Vec::new()).unwrap_or(0);
        sums.retain(|_, coefficient| *coefficient != 0);
        let products = (!sums.is_empty()).then(|| sums.into_iter().collect());
        let sum = Dim { constant, products, overflowed: false };
        if sum.leaves() > MAX_LEAVES {
            return Self::overflow();
        }
        sum
    }

    fn single_term(&self) -> Option<(&[Factor], i64)> {
        let mut terms = self.terms();
        terms.next().filter(|_| terms.next().is_none())
    }

    fn floor_div_constant(&self, divisor: i64) -> Dim {
        let terms = || self.terms();
        let whole =
            Self::from_terms(terms().map(|(p, c)| (p.to_vec(), Some(c.div_euclid(divisor)))));
        let rest =
            Self::from_terms(terms().map(|(p, c)| (p.to_vec(), Some(c.rem_euclid(divisor)))));
        match rest.as_constant() {
            Some(_) => whole,
            None if let Some(once) = rest.divided_once(divisor) => whole + once,
            None => whole + Self::call(SizeOp::FloorDiv, rest, divisor.into()),
        }
    }

    /// `div(div(a, m) + c, n)` is `div(a + c * m, m * n)`, so that strided layers do not nest.
    fn divided_once(&self, divisor: i64) -> Option<Dim> {
        let constant = self.constant;
        let variable = self - constant;
        let ([Factor::Call(SizeOp::FloorDiv, inner)], 1) = variable.single_term()? else {
            return None;
        };
        let both =
            inner.1.as_constant()?.checked_mul(divisor).filter(|&both| both <= MAX_ELEMENTS)?;
        Some((&inner.0 + &inner.1 * constant).floor_div(both))
    }

    fn extreme(&self, op: SizeOp, other: Dim) -> Dim {
        let pick = |low: &Dim, high: &Dim| if op == SizeOp::Min { low } else { high }.clone();
        if self.overflowed || other.overflowed {
            Self::overflow()
        } else if self.always_at_most(&other) {
            pick(self, &other)
        } else if other.always_at_most(self) {
            pick(&other, self)
        } else if self.terms().lt(other.terms()) {
            Self::call(op, self.clone(), other)
        } else {
            Self::call(op, other, self.clone())
        }
    }

    /// The least and greatest value over all sizes of the symbols.
    fn bounds(&self) -> (i128, i128) {
        let leaf = |leaf: SizeLeaf| match leaf {
            SizeLeaf::Constant(value) => (i128::from(value), i128::from(value)),
            SizeLeaf::Symbol(_) => (0, i128::from(MAX_ELEMENTS)),
        };
        self.fold(&leaf, &|op, a: (i128, i128), b: (i128, i128)| match op {
            SizeOp::Add => (a.0.saturating_add(b.0), a.1.saturating_add(b.1)),
            SizeOp::Mul => [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)]
                .map(|(x, y)| x.saturating_mul(y))
                .into_iter()
                .fold((i128::MAX, i128::MIN), |(low, high), x| (low.min(x), high.max(x))),
            SizeOp::FloorDiv if b.0 == b.1 && b.0 > 0 => (a.0.div_euclid(b.0), a.1.div_euclid(b.0)),
            SizeOp::FloorDiv => (a.0.min(0), a.1.max(0)),
            SizeOp::Min => (a.0.min(b.0), a.1.min(b.1)),
            SizeOp::Max => (a.0.max(b.0), a.1.max(b.1)),
        })
    }

    fn plus(&self, other: &Dim) -> Dim {
        if self.overflowed || other.overflowed {
            return Self::overflow();
        }
        if let Some(constant) = self.constant.checked_add(other.constant)
            && (self.products.is_none() || other.products.is_none())
        {
            let products = self.products.clone().or_else(|| other.products.clone());
            return Dim { constant, products, overflowed: false };
        }
        Self::from_terms(self.terms().chain(other.terms()).map(|(p, c)| (p.to_vec(), Some(c))))
    }

    fn minus(&self, other: &Dim) -> Dim {
        self.plus(&other.times(&Dim::from(-1)))
    }

    fn times(&self, other: &Dim) -> Dim {
        if self.overflowed || other.overflowed {
            return Self::overflow();
        }
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) => return a.checked_mul(b).map_or_else(Self::overflow, Self::from),
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        Self::from_terms(self.terms().flat_map(|(left, a)| {
            other.terms().map(move |(right, b)| {
                let mut product = [left, right].concat();
                product.sort();
                (product, a.checked_mul(b))
            })
        }))
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $implementation:ident) => {
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }
    };
}
operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Dim { constant: value, ..Dim::default() }
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or_else(|_| Self::overflow(), Self::from)
    }
}

impl From<&Dim> for Dim {
    fn from(value: &Dim) -> Self {
        value.clone()
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Factor::Symbol(name) if crate::text::is_word(name) => f.write_str(name),
            Factor::Symbol(name) => write!(f, "{name:?}"),
            Factor::Call(op, pair) => {
                let name = match op {
                    SizeOp::Min => "min",
                    SizeOp::Max => "max",
                    _ => "div",
                };
                write!(f, "{name}({},{})", pair.0, pair.1)
            }
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.overflowed {
            return f.write_str("<too large>");
        }
        if let Some(constant) = self.as_constant() {
            return write!(f, "{constant}");
        }
        let (constant, products): (Vec<_>, Vec<_>) =
            self.terms().partition(|(product, _)| product.is_empty());
        for (position, (product, coefficient)) in products.into_iter().chain(constant).enumerate() {
            let mut parts: Vec<String> = product.iter().map(Factor::to_string).collect();
            if coefficient.unsigned_abs() != 1 || parts.is_empty() {
                parts.insert(0, coefficient.unsigned_abs().to_string());
            }
            let sign = if coefficient < 0 { "-" } else { ["+", ""][usize::from(position == 0)] };
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
