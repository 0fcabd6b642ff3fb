//! Functions of single elements.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::failure;
use crate::{BinaryOp, Comparison, ElementType, Result, Tensor, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    let element = x.element_type();
    if element.is_float() {
        let values = x.to_floats().into_iter().map(|x| float_unary(op, x));
        return Ok(Tensor::from_floats(element, x.shape(), values)?);
    }
    let values = x.to_integers().into_iter().map(|x| match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign => x.signum(),
        _ if element == ElementType::Bool => 1 - x,
        _ => !x,
    });
    Ok(Tensor::from_integers(element, x.shape(), values)?)
}

fn float_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Neg | UnaryOp::Not => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Atan => x.atan(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Erfc => libm::erfc(x),
        UnaryOp::Sigmoid => x.min(0.0).exp() / (1.0 + (-x.abs()).exp()),
        UnaryOp::Gelu => 0.5 * x * libm::erfc(-x / SQRT_2),
        UnaryOp::GeluTanh => {
            0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
    }
}

pub(super) fn binary(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let element = a.element_type();
    if element.is_float() {
        let pairs = a.to_floats().into_iter().zip(b.to_floats());
        return Ok(Tensor::from_floats(element, a.shape(), pairs.map(|(a, b)| a.combine(op, b)))?);
    }
    let right = b.to_integers();
    if matches!(op, BinaryOp::Div | BinaryOp::Rem) && right.contains(&0) {
        return Err(failure("integer division by zero"));
    }
    let pairs = a.to_integers().into_iter().zip(right);
    Ok(Tensor::from_integers(element, a.shape(), pairs.map(|(a, b)| a.combine(op, b)))?)
}

/// The two types in which the evaluator computes.
pub(super) trait Number: Copy + Default {
    fn combine(self, op: BinaryOp, other: Self) -> Self;
}

impl Number for f64 {
    fn combine(self, op: BinaryOp, other: f64) -> f64 {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul => self * other,
            BinaryOp::Div => self / other,
            BinaryOp::Rem => self % other,
            BinaryOp::Pow => self.powf(other),
            _ if self.is_nan() || other.is_nan() => f64::NAN,
            BinaryOp::Min => self.min(other),
            _ => self.max(other),
        }
    }
}

impl Number for i128 {
    fn combine(self, op: BinaryOp, other: i128) -> i128 {
        match op {
            BinaryOp::Add => self.wrapping_add(other),
            BinaryOp::Sub => self.wrapping_sub(other),
            BinaryOp::Mul => self.wrapping_mul(other),
            BinaryOp::Div => self / other,
            BinaryOp::Rem => self % other,
            BinaryOp::Pow if other < 0 && self.abs() != 1 => 0,
            BinaryOp::Pow => (0..64).rev().fold(1, |power: i128, bit| {
                let factor = if (other >> bit) & 1 == 1 { self } else { 1 };
                power.wrapping_mul(power).wrapping_mul(factor)
            }),
            BinaryOp::Min => self.min(other),
            BinaryOp::Max => self.max(other),
            BinaryOp::And => self & other,
            BinaryOp::Or => self | other,
            BinaryOp::Xor => self ^ other,
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight if !(0..64).contains(&other) => {
                self.combine(op, 32).combine(op, 32)
            }
            BinaryOp::ShiftLeft => self << other,
            BinaryOp::ShiftRight => self >> other,
        }
    }
}

pub(super) fn compare(comparison: Comparison, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    fn order<T: PartialOrd>(a: &[T], b: &[T]) -> Vec<Option<Ordering>> {
        a.iter().zip(b).map(|(a, b)| a.partial_cmp(b)).collect()
    }
    let orders = if a.element_type().is_float() {
        order(&a.to_floats(), &b.to_floats())
    } else {
        order(&a.to_integers(), &b.to_integers())
    };
    let holds = orders.into_iter().map(|order| match comparison {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => order.is_none_or(Ordering::is_ne),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    });
    Ok(Tensor::new(a.shape(), holds.collect::<Vec<bool>>())?)
}

pub(super) fn select(condition: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let width = a.element_type().bytes();
    let pairs = a.as_bytes().chunks(width).zip(b.as_bytes().chunks(width));
    let chosen =
        pairs.zip(condition.as_bytes()).flat_map(|((a, b), &flag)| if flag == 1 { a } else { b });
    Ok(Tensor::from_bytes(a.element_type(), a.shape(), chosen.copied().collect())?)
}

pub(super) fn convert(x: &Tensor, element: ElementType) -> Result<Tensor> {
    Ok(if x.element_type().is_float() {
        Tensor::from_floats(element, x.shape(), x.to_floats())?
    } else {
        Tensor::from_integers(element, x.shape(), x.to_integers())?
    })
}
