//! Loops and conditions.

use melior::ir::Region;

use super::index::IntoIndex;
use super::{Emitter, Index, Number, Place, types_of};

impl<'c> Emitter<'c> {
    /// A loop from `start` up to `end` that carries `state` along. One of a single round is inlined.
    pub fn fold(
        &'c self,
        (start, end): (impl IntoIndex<'c>, impl IntoIndex<'c>),
        step: usize,
        state: Vec<Number<'c>>,
        body: impl FnOnce(Index<'c>, Vec<Number<'c>>) -> Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (start, end) = (self.index(start), self.index(end));
        match start.as_constant().zip(end.as_constant()).map(|(start, end)| end - start) {
            Some(..=0) => return state,
            Some(length) if length <= step as i64 => return body(start, state),
            None if start.value() == end.value() => return state,
            _ => {}
        }
        let typed = |values: &[_]| {
            values.iter().zip(&state).map(|(&value, &old)| Number { value, ..old }).collect()
        };
        let mut operands = vec![start.value(), end.value(), self.index(step).value()];
        operands.extend(state.iter().map(|number| number.value));
        let types = types_of(&operands[2..]);
        let region = self.region(&types, |arguments| {
            let next = body(self.index(arguments[0]), typed(&arguments[1..]));
            self.op("scf.yield", &next.iter().map(|number| number.value).collect::<Vec<_>>())
                .done();
        });
        typed(&self.op("scf.for", &operands).region(region).results(&types[1..]))
    }

    pub fn each(
        &'c self,
        range: (impl IntoIndex<'c>, impl IntoIndex<'c>),
        step: usize,
        body: impl FnOnce(Index<'c>),
    ) {
        self.fold(range, step, Vec::new(), |position, state| {
            body(position);
            state
        });
    }

    /// Replaces `state` by the second result of `body` until its first is false.
    pub fn repeat(
        &'c self,
        state: Index<'c>,
        body: impl FnOnce(Index<'c>) -> (Number<'c>, Index<'c>),
    ) -> Index<'c> {
        self.repeat_all(&[state], |state| {
            let (again, next) = body(state[0]);
            (again, vec![next])
        })[0]
    }

    /// `body` of `state` if the scalar `condition` holds, and otherwise `state`.
    pub fn fold_if(
        &'c self,
        condition: Number<'c>,
        state: Vec<Number<'c>>,
        body: impl FnOnce(Vec<Number<'c>>) -> Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let values = |numbers: &[Number<'c>]| Vec::from_iter(numbers.iter().map(|own| own.value));
        let then = self.region(&[], |_| self.op("scf.yield", &values(&body(state.clone()))).done());
        let otherwise = self.region(&[], |_| self.op("scf.yield", &values(&state)).done());
        let branch = self.op("scf.if", &[condition.value]).region(then).region(otherwise);
        let results = branch.results(&types_of(&values(&state)));
        results.into_iter().zip(state).map(|(value, old)| Number { value, ..old }).collect()
    }

    /// [`Self::repeat`] with several indices.
    pub fn repeat_all(
        &'c self,
        state: &[Index<'c>],
        body: impl FnOnce(&[Index<'c>]) -> (Number<'c>, Vec<Index<'c>>),
    ) -> Vec<Index<'c>> {
        let types = vec![self.ty("index"); state.len()];
        let indices = |values: &[_]| {
            Vec::from_iter(values.iter().map(|&value: &super::Value<'c>| self.index(value)))
        };
        let values =
            |indices: &[Index<'c>]| Vec::from_iter(indices.iter().map(|index| index.value()));
        let work = self.region(&types, |state| {
            let (again, next) = body(&indices(state));
            self.op("scf.condition", &[vec![again.value], values(&next)].concat()).done();
        });
        let pass_on = self.region(&types, |state| self.op("scf.yield", state).done());
        indices(&self.op("scf.while", &values(state)).region(work).region(pass_on).results(&types))
    }

    /// Runs `small` if `count` is at most `limit`, and otherwise `large`. A constant gets only one.
    pub fn by_count(
        &'c self,
        count: Index<'c>,
        limit: usize,
        small: impl FnOnce(),
        large: impl FnOnce(),
    ) {
        match count.as_constant() {
            Some(count) if count <= limit as i64 => small(),
            Some(_) => large(),
            None => self.branch(count.is_below(limit + 1), small, large),
        }
    }

    /// `usual`, or if the scalar `condition` holds, what `rare` computes only then.
    pub fn replaced_if<const N: usize>(
        &'c self,
        condition: Number<'c>,
        usual: [Number<'c>; N],
        rare: impl FnOnce() -> [Number<'c>; N],
    ) -> [Number<'c>; N] {
        let results = self.fold_if(condition, usual.to_vec(), |_| rare().to_vec());
        std::array::from_fn(|position| results[position])
    }

    /// A branch with nothing otherwise. The caller fills its block, and ends it with `scf.yield`.
    pub fn open_branch(&'c self, condition: Number<'c>) -> Place<'c> {
        let mut place = self.here();
        let then = self.region(&[], |_| place = self.here());
        self.op("scf.if", &[condition.value]).region(then).region(Region::new()).done();
        place
    }

    pub fn branch(&'c self, condition: Number<'c>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let finish = || self.op("scf.yield", &[]).done();
        let then = self.region(&[], |_| {
            then();
            finish();
        });
        let otherwise = self.region(&[], |_| {
            otherwise();
            finish();
        });
        self.op("scf.if", &[condition.value]).region(then).region(otherwise).done();
    }
}
