//! Statements, variables, branches and loops.

use std::cell::OnceCell;

use knok_run_ir::{ElementType, Var};
use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprForLoop, ExprIf, ExprWhile, Ident, Pat, Result, Stmt};

use super::operators::meaning;
use super::term::{Outcome, Term};
use super::{Frame, Local};
use crate::error;

/// A `for` is written out, so a long one belongs in a `while`.
const MAX_ROUNDS: usize = 1024;

/// Finds the variables that an expression assigns to.
#[derive(Default)]
struct Assigned<'a>(Vec<&'a Ident>);

impl<'a> Assigned<'a> {
    fn add(&mut self, place: &'a Expr) {
        match place {
            Expr::Tuple(tuple) => tuple.elems.iter().for_each(|part| self.add(part)),
            Expr::Path(path) => self.0.extend(path.path.get_ident()),
            _ => {}
        }
    }
}

impl<'a> Visit<'a> for Assigned<'a> {
    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Assign(assignment) => self.add(&assignment.left),
            Expr::Binary(binary) if matches!(meaning(&binary.op), Some((_, true))) => {
                self.add(&binary.left)
            }
            _ => {}
        }
        visit::visit_expr(self, expression);
    }
}

impl<'a, 'g> Frame<'_, 'a, 'g> {
    pub(super) fn block(&self, block: &'a Block) -> Result<Term<'a, 'g>> {
        let (outer, mut last) = (self.locals.borrow().len(), Term::UNIT);
        for statement in &block.stmts {
            last = Term::UNIT;
            match statement {
                Stmt::Local(syn::Local { pat, init: Some(init), .. }) if init.diverge.is_none() => {
                    let term = self.expression(&init.expr)?;
                    match pat {
                        Pat::Type(typed) => {
                            self.bind(&typed.pat, self.checked(term, &typed.ty, &init.expr)?)?
                        }
                        _ => self.bind(pat, term)?,
                    }
                }
                Stmt::Expr(expression, None) => last = self.expression(expression)?,
                Stmt::Expr(expression, Some(_)) => drop(self.expression(expression)?),
                _ => return Err(error(statement, "a graph cannot hold this kind of statement")),
            }
        }
        self.locals.borrow_mut().truncate(outer);
        Ok(last)
    }

    pub(super) fn bind(&self, pattern: &'a Pat, term: Term<'a, 'g>) -> Result<()> {
        let parts = match pattern {
            Pat::Wild(_) => return Ok(()),
            Pat::Paren(inner) => return self.bind(&inner.pat, term),
            Pat::Type(typed) => {
                return self.bind(&typed.pat, self.checked(term, &typed.ty, pattern)?);
            }
            Pat::Ident(name) => {
                let local =
                    Local { name: &name.ident, is_mutable: name.mutability.is_some(), term };
                self.locals.borrow_mut().push(local);
                return Ok(());
            }
            Pat::Tuple(tuple) => &tuple.elems,
            Pat::Slice(slice) => &slice.elems,
            _ => return Err(error(pattern, "a graph cannot hold this kind of pattern")),
        };
        match term {
            Term::Tuple(items) | Term::List(items) if items.len() == parts.len() => {
                parts.iter().zip(items).try_for_each(|(part, item)| self.bind(part, item))
            }
            _ => Err(error(pattern, format!("this pattern does not fit {}", term.describe()))),
        }
    }

    pub(super) fn assign(&self, place: &'a Expr, term: Term<'a, 'g>) -> Result<Term<'a, 'g>> {
        match (place, term) {
            (Expr::Infer(_), _) => {}
            (Expr::Tuple(tuple), Term::Tuple(items)) if items.len() == tuple.elems.len() => {
                tuple
                    .elems
                    .iter()
                    .zip(items)
                    .try_for_each(|(part, item)| self.assign(part, item).map(drop))?;
            }
            (Expr::Path(path), term) => {
                let locals = &mut *self.locals.borrow_mut();
                let local = locals
                    .iter_mut()
                    .rfind(|own| path.path.is_ident(own.name))
                    .filter(|own| own.is_mutable);
                local
                    .ok_or_else(|| {
                        error(place, "only a `let mut` of this function can be assigned to")
                    })?
                    .term = term;
            }
            (_, term) => {
                return Err(error(place, format!("cannot assign {} to this", term.describe())));
            }
        }
        Ok(Term::UNIT)
    }

    /// The places among the locals of those that `assigned` names.
    fn changing(&self, assigned: &Assigned) -> Vec<usize> {
        let locals = self.locals.borrow();
        let is_visible =
            |place: usize| locals[place + 1..].iter().all(|later| later.name != locals[place].name);
        let places =
            (0..locals.len()).filter(|&place| locals[place].is_mutable && is_visible(place));
        places.filter(|&place| assigned.0.contains(&locals[place].name)).collect()
    }

    fn state(&self, places: &[usize]) -> Term<'a, 'g> {
        Term::Tuple(places.iter().map(|&place| self.locals.borrow()[place].term.clone()).collect())
    }

    fn restore(&self, places: &[usize], state: Term<'a, 'g>) {
        let Term::Tuple(terms) = state else { return };
        places
            .iter()
            .zip(terms)
            .for_each(|(&place, term)| self.locals.borrow_mut()[place].term = term);
    }

    /// The tensors of `term`, with its numbers in the types `like`.
    fn tensors(&self, term: &Term<'a, 'g>, like: &[Option<ElementType>]) -> Outcome<Vec<Var<'g>>> {
        let leaves = term.leaves().into_iter().enumerate();
        leaves
            .map(|(place, leaf)| leaf.var(self.tracing.g, like.get(place).copied().flatten()))
            .collect()
    }

    pub(super) fn branch(&self, branch: &'a ExprIf) -> Result<Term<'a, 'g>> {
        let side = |is_first: bool| match &branch.else_branch {
            _ if is_first => self.block(&branch.then_branch),
            Some((_, otherwise)) => self.expression(otherwise),
            None => Ok(Term::UNIT),
        };
        let condition = match self.expression(&branch.cond)? {
            Term::Flag(is_first) => return side(is_first),
            condition => self.flag(&branch.cond, &condition)?,
        };
        let mut assigned = Assigned::default();
        assigned.visit_expr_if(branch);
        let places = self.changing(&assigned);
        let before = self.state(&places);
        let traced = |is_first: bool| -> Outcome<_> {
            self.restore(&places, before.clone());
            let value = self.passed(side(is_first))?;
            Ok(Term::Tuple(vec![value, self.state(&places)]))
        };
        let first = OnceCell::new();
        let results: Vec<_> = self.build(branch, "if", |g| {
            let elements =
                |term: &Term| Vec::from_iter(term.leaves().into_iter().map(Term::element));
            let then = || {
                let term = traced(true)?;
                let term = first.get_or_init(|| term);
                // A number takes the type of the other branch, which is traced once ahead for it.
                let mut like = Vec::new();
                if elements(term).contains(&None) {
                    like = elements(&traced(false)?);
                }
                self.tensors(term, &like)
            };
            let otherwise =
                || self.tensors(&traced(false)?, &first.get().map(elements).unwrap_or_default());
            g.if_else(condition, then, otherwise)
        })?;
        let results = first.get().map(|form| form.refilled(&mut results.into_iter()));
        let Some(Term::Tuple(mut parts)) = results else { return Ok(Term::UNIT) };
        self.restore(&places, parts.remove(1));
        Ok(parts.remove(0))
    }

    pub(super) fn repeat(&self, repeat: &'a ExprWhile) -> Result<Term<'a, 'g>> {
        let mut in_condition = Assigned::default();
        in_condition.visit_expr(&repeat.cond);
        if !self.changing(&in_condition).is_empty() {
            return Err(error(&repeat.cond, "the condition of a loop cannot assign"));
        }
        let mut assigned = Assigned::default();
        assigned.visit_block(&repeat.body);
        let places = self.changing(&assigned);
        if places.is_empty() {
            return Err(error(repeat, "this loop changes no variable"));
        }
        let form = self.state(&places);
        let enter =
            |state: Vec<Var<'g>>| self.restore(&places, form.refilled(&mut state.into_iter()));
        let results = self.build(repeat, "while", |g| {
            let start = self.tensors(&form, &[])?;
            let like = Vec::from_iter(start.iter().map(|var| Some(var.ty().element)));
            let condition = |state| {
                enter(state);
                self.passed(
                    self.expression(&repeat.cond).and_then(|own| self.flag(&repeat.cond, &own)),
                )
            };
            let body = |state| {
                enter(state);
                self.passed(self.block(&repeat.body))?;
                self.tensors(&self.state(&places), &like)
            };
            g.while_loop(start, condition, body)
        })?;
        enter(results);
        Ok(Term::UNIT)
    }

    pub(super) fn unroll(&self, unrolled: &'a ExprForLoop) -> Result<Term<'a, 'g>> {
        let items = match self.expression(&unrolled.expr)? {
            Term::List(items) => items,
            Term::Range(Some(start), Some(end)) if (start..end).len() <= MAX_ROUNDS => {
                (start..end).map(|round| Term::Integer(round as i128)).collect()
            }
            _ => {
                let message = format!(
                    "expected a list, or a range of up to {MAX_ROUNDS}: other loops need `while`"
                );
                return Err(error(&unrolled.expr, message));
            }
        };
        for item in items {
            let outer = self.locals.borrow().len();
            self.bind(&unrolled.pat, item)?;
            self.block(&unrolled.body)?;
            self.locals.borrow_mut().truncate(outer);
        }
        Ok(Term::UNIT)
    }

    fn flag(&self, at: &Expr, condition: &Term<'a, 'g>) -> Result<Var<'g>> {
        self.build(at, "condition", |g| g.scalar(ElementType::Bool, condition.var(g, None)))
    }
}
