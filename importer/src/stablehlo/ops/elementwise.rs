//! Arithmetic, comparisons and conversions.
//!
//! An operation may give its result in [`computed_type`], from which it is rounded once.

use knok_run_ir::ElementType::{self, Bool, F32, I8, U8};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{BinaryOp, Comparison, ElementKind, GraphBuilder, ValueId};

use super::bits::{all_ones, total_order};
use super::complex::{self, Complex};
use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::{Result, table};

type OfComplex = fn(&mut GraphBuilder, Complex) -> knok_run_ir::Result<Complex>;
type OfComplexPair = fn(&mut GraphBuilder, Complex, Complex) -> knok_run_ir::Result<Complex>;

pub fn computed_type(element: ElementType) -> ElementType {
    match element.kind() {
        ElementKind::Float if element.bits() < 32 => F32,
        ElementKind::Signed if element.is_narrow() => I8,
        ElementKind::Unsigned if element.is_narrow() => U8,
        _ => element,
    }
}

/// A complex number loses its imaginary part to a type that has none.
pub fn convert(n: &mut Node, x: Array, to: ElementType) -> Result<Array> {
    let Some(part) = to.part() else { return n.make(v(x.real).convert(to)).map(Array::from) };
    let imaginary = x.imaginary.map_or_else(|| v(0).convert(part).broadcast(n.shape(x)), v);
    Ok(Complex::new(n.b(), v(x.real).convert(part), imaginary.convert(part))?.into())
}

pub fn convert_to_result(n: &mut Node) -> Outputs {
    let ([x], to) = (n.inputs()?, n.result_type(0)?.element);
    give([convert(n, x, to)?])
}

/// The operands in [`computed_type`]. Their shapes must be equal, where `may_be_scalar` allows no other.
pub fn operands<const N: usize>(n: &mut Node, may_be_scalar: [bool; N]) -> Result<[Array; N]> {
    let mut arrays = n.inputs::<N>()?;
    check_shapes(n, &arrays, &may_be_scalar)?;
    let elements = arrays.map(|x| n.element(x));
    n.ensure(
        elements.iter().all(|&own| own == elements[0]),
        "the element types of its operands differ",
    )?;
    for x in &mut arrays {
        *x = n.widened(*x)?;
    }
    Ok(arrays)
}

/// The builder would broadcast shapes that differ, and so hide a fault of the module.
pub fn check_shapes(n: &mut Node, arrays: &[Array], may_be_scalar: &[bool]) -> Result<()> {
    if n.t.in_lanes || n.op.name.starts_with("chlo.broadcast_") {
        return Ok(());
    }
    let shapes = arrays.iter().map(|&x| n.shape(x)).zip(may_be_scalar);
    let shapes: Vec<_> = shapes.filter(|(shape, scalar)| !(**scalar && shape.is_empty())).collect();
    shapes.windows(2).try_for_each(|pair| n.assume_equal(&pair[0].0, &pair[1].0))
}

pub fn floats(n: &mut Node, formula: fn(ValueId) -> Expr) -> Outputs {
    n.reals::<1>()?;
    let [x] = operands(n, [false])?;
    n.ensure(n.element(x).is_float(), "its operand must be floats")?;
    n.give(formula(x.real))
}

pub fn floats2(
    n: &mut Node,
    formula: fn(ValueId, ValueId) -> Expr,
    of_complex: Option<OfComplexPair>,
) -> Outputs {
    let [a, b] = operands(n, [false; 2])?;
    if let Some((function, (a, b))) = of_complex.zip(Array::as_complex(a).zip(Array::as_complex(b)))
    {
        return give([function(n.b(), a, b)?.into()]);
    }
    n.reals::<2>()?;
    n.ensure(n.element(a).is_float(), "its operands must be floats")?;
    n.give(formula(a.real, b.real))
}

/// A function of one real or complex number.
pub fn function(n: &mut Node, formula: fn(ValueId) -> Expr, of_complex: OfComplex) -> Outputs {
    let [x] = operands(n, [false])?;
    match Array::as_complex(x) {
        Some(z) => give([of_complex(n.b(), z)?.into()]),
        None => n.give(formula(x.real)),
    }
}

pub fn abs(n: &mut Node) -> Outputs {
    let [x] = operands(n, [false])?;
    n.give(Array::as_complex(x).map_or_else(|| v(x.real).abs(), Complex::magnitude))
}

pub fn negate(n: &mut Node) -> Outputs {
    let [x] = operands(n, [false])?;
    give([n.each(x, |part| -v(part))?])
}

pub fn arithmetic(n: &mut Node, op: BinaryOp) -> Outputs {
    let [a, b] = operands(n, [false; 2])?;
    give([binary(n, op, a, b)?])
}

/// `a` and `b` broadcast.
pub fn binary(n: &mut Node, op: BinaryOp, a: Array, b: Array) -> Result<Array> {
    use BinaryOp::{Add, And, Div, Max, Min, Mul, Or, Pow, Rem, Sub};
    let element = n.element(a);
    let op = match (op, Array::as_complex(a).zip(Array::as_complex(b))) {
        (Mul, Some((a, b))) => return Ok(complex::multiply(n.b(), a, b)?.into()),
        (Div, Some((a, b))) => return Ok(complex::divide(n.b(), a, b)?.into()),
        (Pow, Some((a, b))) => return Ok(complex::power(n.b(), a, b)?.into()),
        (Max | Min, Some((x, y))) => {
            let wins = if op == Max { Comparison::Greater } else { Comparison::Less };
            return Ok(n.choose(x.compare(wins, y), &[a], &[b])?[0]);
        }
        (Add | Sub, Some(_)) => op,
        (_, Some(_)) => return Err(n.error("it takes no complex numbers")),
        (Div | Rem, None) if element.is_integer() => return divide_integers(n, op, a.real, b.real),
        (Add, None) if element == Bool => Or,
        (Mul, None) if element == Bool => And,
        _ => op,
    };
    n.zip(&[a, b], |parts| Expr::binary(op, parts[0], parts[1]))
}

/// As XLA does it: by zero, the quotient has all bits set and the remainder is the dividend.
fn divide_integers(n: &mut Node, op: BinaryOp, a: ValueId, b: ValueId) -> Result<Array> {
    let source = n.t.b.graph().before_broadcast(b);
    let is_never_zero = n.constant(source).is_some_and(|b| !b.to_integers().contains(&0))
        || n.known_size(a).is_some()
            && n.known_size(b).is_some_and(|size| {
                size.as_constant().is_none() && n.b().assume(&1.into(), &size, false).is_ok()
            });
    let result = if is_never_zero {
        Expr::binary(op, a, b)
    } else {
        let by_zero = if op == BinaryOp::Div { all_ones(n.element(a)) } else { v(a) };
        v(b).equal(0)
            .with(move |zero| v(zero).select(by_zero, Expr::binary(op, a, v(zero).select(1, b))))
    };
    n.make(result).map(Array::from)
}

pub fn clamp(n: &mut Node) -> Outputs {
    let [low, x, high] = operands(n, [true, false, true])?;
    let raised = binary(n, BinaryOp::Max, x, low)?;
    give([binary(n, BinaryOp::Min, raised, high)?])
}

pub fn select(n: &mut Node) -> Outputs {
    let arrays @ [condition, a, b] = n.inputs()?;
    check_shapes(n, &arrays, &[true, false, false])?;
    match n.floored(arrays.map(|x| x.real)) {
        Some(size) => n.give(v(size).convert(n.element(a)).reshape(n.shape(a))),
        None => give(n.choose(condition.real, &[a], &[b])?),
    }
}

pub fn comparison(direction: &str) -> Option<Comparison> {
    let place = ["EQ", "NE", "LT", "LE", "GT", "GE"].iter().position(|&own| own == direction)?;
    Some(Comparison::ALL[place])
}

pub fn compare(n: &mut Node) -> Outputs {
    let ([a, b], direction) = (operands(n, [false; 2])?, n.text("comparison_direction", None)?);
    let comparison = comparison(direction).ok_or_else(|| n.error("its direction is not valid"))?;
    let is_total = n.text("compare_type", Some(""))? == "TOTALORDER";
    if let Some((a, b)) = Array::as_complex(a).zip(Array::as_complex(b)) {
        return n.give(a.compare(comparison, b));
    }
    let [x, y] =
        n.reals::<2>()?.map(|x| if is_total { total_order(x) } else { v(x).convert(n.element(a)) });
    n.give(x.compare(comparison, y))
}

/// `chlo.broadcast_add` and its kin. The operand of lower rank may say which axes it has.
pub fn broadcasting(n: &mut Node) -> Outputs {
    let mut arrays = n.arrays()?;
    let rank = arrays.iter().map(|&x| n.shape(x).len()).max().unwrap_or(0);
    if n.op.attribute("broadcast_dimensions").is_some() {
        let axes = n.axes("broadcast_dimensions", rank)?;
        for x in arrays.iter_mut().filter(|_| !axes.is_empty()) {
            if n.shape(*x).len() < rank {
                *x = super::shape::placed(n, *x, &axes, rank)?;
            }
        }
    }
    let shape = n.common_shape(&arrays)?;
    n.operands =
        n.all(&arrays, |part| v(part).broadcast(&shape))?.into_iter().map(Item::Array).collect();
    let name = n.op.name.trim_start_matches("chlo.broadcast_");
    let rule =
        ["stablehlo", "chlo"].iter().find_map(|dialect| table::find(&format!("{dialect}.{name}")));
    rule.map_or_else(
        || Err(n.error("it is not supported").unsupported()),
        |rule| Ok(rule.translate),
    )?(n)
}
