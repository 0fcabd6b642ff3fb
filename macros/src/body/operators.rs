//! Operators: on tensors, and on the numbers that are known while the graph is traced.

use std::ops::{Neg, Not};

use knok_run_ir::{BinaryOp, Comparison, ElementType, Op};
use quote::ToTokens;
use syn::{BinOp, ExprBinary, ExprUnary, Result, UnOp};

use super::Frame;
use super::term::{Outcome, Term, refuse};
use crate::error;

/// The operation, and whether its result is assigned to the left side.
pub(super) fn meaning(operator: &BinOp) -> Option<(Op, bool)> {
    use BinaryOp::*;
    use Comparison::*;
    let spelling = operator.to_token_stream().to_string();
    let comparisons = [
        ("==", Equal),
        ("!=", NotEqual),
        ("<", Less),
        ("<=", LessOrEqual),
        (">", Greater),
        (">=", GreaterOrEqual),
    ];
    if let Some((_, comparison)) = comparisons.iter().find(|(own, _)| *own == spelling) {
        return Some((Op::Compare(*comparison), false));
    }
    let op = match spelling.trim_end_matches('=') {
        "+" => Add,
        "-" => Sub,
        "*" => Mul,
        "/" => Div,
        "%" => Rem,
        "&" | "&&" => And,
        "|" | "||" => Or,
        "^" => Xor,
        "<<" => ShiftLeft,
        ">>" => ShiftRight,
        _ => return None,
    };
    Some((Op::Binary(op), spelling.ends_with('=')))
}

impl<'a, 'g> Frame<'_, 'a, 'g> {
    pub(super) fn unary(&self, unary: &'a ExprUnary) -> Result<Term<'a, 'g>> {
        Ok(match (unary.op, self.expression(&unary.expr)?) {
            (UnOp::Neg(_), Term::Integer(value)) if let Some(value) = value.checked_neg() => {
                Term::Integer(value)
            }
            (UnOp::Neg(_), Term::Float(value)) => Term::Float(-value),
            (UnOp::Neg(_), Term::Size(size)) => Term::Size(-size),
            (UnOp::Not(_), Term::Flag(value)) => Term::Flag(!value),
            (UnOp::Neg(_), term) => {
                Term::Var(self.build(unary, "neg", |g| term.var(g, None)?.neg())?)
            }
            (UnOp::Not(_), term) => {
                Term::Var(self.build(unary, "not", |g| term.var(g, None)?.not())?)
            }
            (_, term) => term,
        })
    }

    pub(super) fn binary(&self, binary: &'a ExprBinary) -> Result<Term<'a, 'g>> {
        let (op, assigns) =
            meaning(&binary.op).ok_or_else(|| error(binary.op, "a graph lacks this operator"))?;
        let terms = [self.expression(&binary.left)?, self.expression(&binary.right)?];
        let label = match &op {
            Op::Binary(op) => op.word(),
            _ => "compare",
        };
        let result = self.build(binary, label, |g| {
            if let Some(known) = fold(&op, &terms)? {
                return Ok(known);
            }
            let operands = Term::alike(g, &terms)?;
            if matches!(binary.op, BinOp::And(_) | BinOp::Or(_))
                && operands[0].ty().element != ElementType::Bool
            {
                return terms[0].is_not("bools");
            }
            g.elementwise(op.clone(), operands.into_iter().map(Into::into).collect()).map(Term::Var)
        })?;
        if assigns { self.assign(&binary.left, result) } else { Ok(result) }
    }
}

/// Nothing unless the result is a number or a size again.
fn fold<'a, 'g>(op: &Op, terms: &[Term; 2]) -> Outcome<Option<Term<'a, 'g>>> {
    use BinaryOp::*;
    Ok(Some(match (op, terms) {
        (Op::Compare(comparison), [Term::Integer(a), Term::Integer(b)]) => {
            Term::Flag(holds(*comparison, a, b))
        }
        (Op::Compare(comparison), [Term::Float(a), Term::Float(b)]) => {
            Term::Flag(holds(*comparison, a, b))
        }
        (Op::Binary(And), [Term::Flag(a), Term::Flag(b)]) => Term::Flag(a & b),
        (Op::Binary(Or), [Term::Flag(a), Term::Flag(b)]) => Term::Flag(a | b),
        (Op::Binary(op), &[Term::Integer(a), Term::Integer(b)]) => {
            let shift = u32::try_from(b).ok().filter(|&bits| bits < 64);
            let result = match op {
                Add => a.checked_add(b),
                Sub => a.checked_sub(b),
                Mul => a.checked_mul(b),
                Div => a.checked_div(b),
                Rem => a.checked_rem(b),
                ShiftLeft => shift.and_then(|bits| a.checked_mul(1 << bits)),
                ShiftRight => shift.map(|bits| a >> bits),
                And => Some(a & b),
                Or => Some(a | b),
                _ => Some(a ^ b),
            };
            return result.map_or_else(
                || refuse("this overflows, or divides by zero"),
                |own| Ok(Some(Term::Integer(own))),
            );
        }
        (Op::Binary(op @ (Add | Sub | Mul | Div | Rem)), [Term::Float(a), Term::Float(b)]) => {
            Term::Float(match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a / b,
                _ => a % b,
            })
        }
        (Op::Binary(op), [a, b]) if let (Ok(a), Ok(b)) = (a.size(), b.size()) => {
            // Sizes round down, which for these is Rust's rounding too.
            let divides = knok_run_ir::Dim::from(0).always_at_most(&a) && b.as_constant() > Some(0);
            Term::of_size(match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div if divides => a.floor_div(b),
                Rem if divides => &a - a.floor_div(&b) * b,
                _ => return Ok(None),
            })
        }
        _ => return Ok(None),
    }))
}

fn holds<T: PartialOrd>(comparison: Comparison, a: T, b: T) -> bool {
    match comparison {
        Comparison::Equal => a == b,
        Comparison::NotEqual => a != b,
        Comparison::Less => a < b,
        Comparison::LessOrEqual => a <= b,
        Comparison::Greater => a > b,
        Comparison::GreaterOrEqual => a >= b,
    }
}
