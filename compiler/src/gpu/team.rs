//! The threads of a workgroup, in rows whose lanes combine their values through shared memory.

use knok_run_ir::Dim;
use knok_run_ir::ElementType::{self, F32, I32};

use crate::kernel::Memory;
use crate::mlir::{Emitter, Index, Number};

/// How many values a thread combines between two barriers.
const RADIX: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Team {
    pub threads: usize,
    /// The threads of one row. It is a power of two.
    pub lanes: usize,
    /// Otherwise neighbouring threads have neighbouring rows.
    pub lanes_are_neighbours: bool,
}

/// One thread of a team.
#[derive(Clone, Copy)]
pub(super) struct Member<'c> {
    team: Team,
    /// Within the workgroup.
    pub row: Index<'c>,
    pub lane: Index<'c>,
    scratch: Option<Memory<'c>>,
}

impl Team {
    /// For rows that lie in memory one after the other. A lane gets a few elements, or else many.
    pub fn along(length: &Dim, threads: usize) -> Self {
        const LEAST_IN_A_LANE: usize = 4;
        const FOR_ANY_LENGTH: usize = 64;
        let lanes = length.as_usize().map_or(FOR_ANY_LENGTH, |length| length / LEAST_IN_A_LANE);
        let lanes = lanes.clamp(1, threads).next_power_of_two();
        Self { threads: lanes.max(FOR_ANY_LENGTH), lanes, lanes_are_neighbours: true }
    }

    pub fn rows(self) -> usize {
        self.threads / self.lanes
    }

    /// This thread, which will combine values of type `element`.
    pub fn member<'c>(self, e: &'c Emitter<'c>, element: ElementType) -> Member<'c> {
        let (row, lane) = match self.lanes_are_neighbours {
            true => (e.thread() / self.lanes, e.thread() % self.lanes),
            false => (e.thread() % self.rows(), e.thread() / self.rows()),
        };
        // Not every device has shorter types in shared memory.
        let held = match element.bits() {
            32.. => element,
            _ if element.is_float() => F32,
            _ => I32,
        };
        let scratch =
            (self.lanes > 1).then(|| Memory::column(e, e.shared(held, [self.threads, 1], 1), held));
        Member { team: self, row, lane, scratch }
    }
}

impl<'c> Member<'c> {
    /// Its row among `count`. Those past the end repeat the last, since every thread must reach each barrier.
    pub fn row_among(self, workgroup: Index<'c>, count: &Dim) -> Index<'c> {
        (workgroup * self.team.rows() + self.row).min(self.row.e.index(count) - 1)
    }

    /// Combines `term` of each position below `length`, in registers and then across the row.
    pub fn reduce(
        self,
        length: &Dim,
        identity: Number<'c>,
        combine: impl Fn(Number<'c>, Number<'c>) -> Number<'c>,
        term: impl FnOnce(Index<'c>) -> Number<'c>,
    ) -> Number<'c> {
        let add = |at, so_far: Vec<Number<'c>>| vec![combine(so_far[0], term(at))];
        let own = identity.e.fold((self.lane, length), self.team.lanes, vec![identity], add);
        self.total(own[0], combine)
    }

    /// All values of the row combined, in the same order for each lane.
    pub fn total(
        self,
        mut value: Number<'c>,
        combine: impl Fn(Number<'c>, Number<'c>) -> Number<'c>,
    ) -> Number<'c> {
        let (e, element, team) = (value.e, value.element, self.team);
        let Some(scratch) = self.scratch else { return value };
        let place = |lane: Index<'c>| match team.lanes_are_neighbours {
            true => self.row * team.lanes + lane,
            false => lane * team.rows() + self.row,
        };
        let mut span = 1;
        while span < team.lanes {
            let count = RADIX.min(team.lanes / span);
            scratch.store(place(self.lane), value.convert(scratch.element()));
            e.barrier();
            let first = self.lane - self.lane / span % count * span;
            let other = |number: usize| scratch.load(place(first + number * span)).convert(element);
            value = (1..count).map(other).fold(other(0), &combine);
            e.barrier();
            span *= count;
        }
        value
    }
}
