//! Compiled branches and loops agree with the evaluator, however they pass their values on.

use knok_run::ElementType::{Bool, F32, I64};
use knok_run::{GraphBuilder, ValueId};
use knok_run_ir::{BinaryOp, Op, TensorType};

use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance};

#[test]
fn branches_and_loops_use_outer_values() {
    compare(&Route::ALL[3..], 2, |t, case| {
        let shape = [t.any_size(1..9), 5.into()];
        let (x, weights) = (t.input(F32, &shape)?, t.weights(&[5.into(), 5.into()])?);
        let (flag, rounds) =
            (t.input_of(Bool, &[], |_, _| case as f64)?, t.input_of(I64, &[], |_, _| 3.0)?);
        let order = t.input_of(I64, &[5.into()], |_, i| 4.0 - i as f64)?;
        let (zero, one) = (t.b.scalar_like(rounds, 0.0)?, t.b.scalar_like(rounds, 1.0)?);
        let state = t.b.while_loop(
            &[zero, x],
            |b, state| b.less(state[0], rounds),
            |b, state| {
                let product = b.matmul(state[1], weights)?;
                let next = b.if_else(
                    flag,
                    |b| Ok(vec![b.tanh(product)?]),
                    |b| Ok(vec![b.gather(product, order, 1)?]),
                )?;
                Ok(vec![b.add(state[0], one)?, b.add(next[0], x)?])
            },
        )?;
        state.into_iter().try_for_each(|y| t.check("state", y))
    });
}

/// Values of one square type that can be used at some place, and inputs that steer.
#[derive(Clone)]
struct Visible {
    matrices: Vec<ValueId>,
    flags: [ValueId; 2],
    /// Zero, one and three.
    counts: [ValueId; 3],
}

impl Visible {
    /// Some of the latest values. They may repeat.
    fn some(&self, t: &mut Trial, count: usize) -> Vec<ValueId> {
        let latest = &self.matrices[self.matrices.len().saturating_sub(6)..];
        (0..count).map(|_| t.one_of(latest)).collect()
    }

    fn compute(&mut self, t: &mut Trial, depth: usize) -> Built<()> {
        for _ in 0..t.pick(1..4) {
            let (a, b, count) = (self.some(t, 1)[0], t.one_of(&self.matrices), t.pick(1..5));
            let results = match t.pick(..if depth == 0 { 3 } else { 7 }) {
                0 => vec![t.b.sub(a, b)?],
                1 => vec![t.b.matmul(a, b).and_then(|product| t.b.tanh(product))?],
                2 => vec![self.scatter(t, a, b)?],
                3 | 4 => self.branch(t, count, depth - 1)?,
                _ => self.repeat(t, count, depth - 1)?,
            };
            self.matrices.extend(results);
        }
        Ok(())
    }

    fn scatter(&self, t: &mut Trial, target: ValueId, source: ValueId) -> Built {
        let row = t.b.gather(source, self.counts[1], 0)?;
        let (shape, add) = (t.b.ty(target)?.shape.clone(), Op::Scatter(Some(BinaryOp::Add)));
        if t.random.bool() {
            return t.b.op(add, &[target, self.counts[0], row]);
        }
        let (flat, places) = (t.b.reshape(target, [-1])?, t.b.iota(I64, &shape[1])?);
        let changed = t.b.op(add, &[flat, places, row])?;
        t.b.reshape(changed, shape)
    }

    fn branch(&self, t: &mut Trial, count: usize, depth: usize) -> Built<Vec<ValueId>> {
        let mut regions = Vec::new();
        for _ in 0..2 {
            t.b.open_region(&[])?;
            let mut inside = self.clone();
            inside.compute(t, depth)?;
            let results = inside.some(t, count);
            regions.push(t.b.close_region(results)?);
        }
        let (types, flag) = (t.b.graph().types(&regions[0].results), t.one_of(&self.flags));
        t.b.node(Op::If(types), &[flag], regions)
    }

    fn repeat(&self, t: &mut Trial, count: usize, depth: usize) -> Built<Vec<ValueId>> {
        let start = [self.some(t, count), vec![t.one_of(&self.counts[..2])]].concat();
        let types: Vec<TensorType> = t.b.graph().types(&start);
        let (end, is_counted) =
            (t.one_of(&[self.counts[1], self.counts[2], self.counts[2]]), t.random.bool());
        let condition = t.b.region(&types, |b, state| {
            Ok(vec![if is_counted {
                b.less(state[count], end)?
            } else {
                b.greater(end, state[count])?
            }])
        })?;
        let (state, mut inside) = (t.b.open_region(&types)?, self.clone());
        let collects = t.random.bool();
        inside.matrices.extend(&state[usize::from(collects)..count]);
        inside.compute(t, depth)?;
        let mut next = inside.some(t, count);
        if collects {
            next[0] = self.scatter(t, state[0], next[0])?;
        }
        let one = t.b.scalar_like(end, 1.0)?;
        next.push(t.b.add(state[count], one)?);
        let body = t.b.close_region(next)?;
        Ok(t.b.node(Op::While(types), &start, vec![condition, body])?[..count].to_vec())
    }
}

#[test]
fn nests_that_swap_repeat_and_drop_their_values() {
    compare(&Route::ALL[2..], 4, |t, case| {
        let shape = vec![t.any_size(2..9); 2];
        let mut scalar = |element, value: f64| t.input_of(element, &[], |_, _| value);
        let (flags, counts) = (
            [scalar(Bool, 0.0)?, scalar(Bool, 1.0)?],
            [scalar(I64, 0.0)?, scalar(I64, 1.0)?, scalar(I64, 3.0)?],
        );
        let matrices = vec![t.input(F32, &shape)?, t.weights(&shape)?, t.input(F32, &shape)?];
        let mut visible = Visible { matrices, flags, counts };
        visible.compute(t, 2)?;
        visible.matrices.into_iter().try_for_each(|y| {
            t.check_within(&format!("case {case}"), y, Tolerance::OfEach(1e-3, 1e-3))
        })
    });
}

#[test]
fn scatters_into_one_value_do_not_see_each_other() {
    compare(&Route::ALL[2..], 2, |t, _| {
        let shape = vec![t.any_size(2..9); 2];
        let mut count = |value: f64| t.input_of(I64, &[], |_, _| value);
        let [zero, one, three] = [count(0.0)?, count(1.0)?, count(3.0)?];
        let (x, row) = (t.input(F32, &shape)?, t.input(F32, &shape[1..])?);
        let add = |b: &mut GraphBuilder, target, at| {
            b.op(Op::Scatter(Some(BinaryOp::Add)), &[target, at, row])
        };
        let thrice = |b: &mut GraphBuilder,
                      start,
                      round: &dyn Fn(&mut GraphBuilder, ValueId) -> Built|
         -> Built {
            let state = b.while_loop(
                &[zero, start],
                |b, state| b.less(state[0], three),
                |b, state| Ok(vec![b.add(state[0], one)?, round(b, state[1])?]),
            )?;
            Ok(state[1])
        };
        let filled = |b: &mut GraphBuilder, at| thrice(b, x, &|b, state| add(b, state, at));
        let (outer, kept) = (add(&mut t.b, x, zero)?, add(&mut t.b, x, one)?);
        let results = [
            filled(&mut t.b, zero)?,
            filled(&mut t.b, one)?,
            thrice(&mut t.b, x, &|b, state| filled(b, one).and_then(|inner| b.add(state, inner)))?,
            thrice(&mut t.b, x, &|b, state| add(b, outer, one).and_then(|new| b.add(state, new)))?,
            thrice(&mut t.b, kept, &|_, state| Ok(state))?,
            add(&mut t.b, kept, zero)?,
        ];
        results.into_iter().try_for_each(|y| t.check("result", y))
    });
}
