//! Faults that only the values of the inputs reveal.
//!
//! Compiled code cannot stop half-way. It goes on with a harmless value, and returns a status word:
//! the greatest code of any fault, or zero. A code is the check's rank above the offending value.

use knok_run_ir::{Bindings, Dim, GraphError, Source};
use serde::{Deserialize, Serialize};

use crate::TypeEmulation;

/// A node that the compiled code watches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub source: Source,
    pub hazard: Hazard,
}

/// What can go wrong in a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hazard {
    Index {
        size: Dim,
    },
    ZeroDivisor,
    /// A 64-bit integer that the device holds in 32 bits needs more.
    Overflow,
}

/// The bits of the offending value, and the rank of the first check. Earlier checks rank higher,
/// since later faults may only follow from theirs.
fn layout(emulation: TypeEmulation) -> (u32, i64) {
    if emulation.i64 { (19, (1 << 12) - 1) } else { (40, (1 << 22) - 1) }
}

impl Check {
    /// Offending values are clamped to this magnitude.
    pub fn largest_value(emulation: TypeEmulation) -> i64 {
        (1 << (layout(emulation).0 - 1)) - 1
    }

    /// The code of check number `position`, to which the offending value is added.
    pub fn code(position: usize, emulation: TypeEmulation) -> i64 {
        let (value_bits, first_rank) = layout(emulation);
        ((first_rank - position as i64).max(1) << value_bits) + Self::largest_value(emulation)
    }

    /// The error that a status word other than zero stands for.
    pub(crate) fn explain(
        checks: &[Check],
        status: i64,
        emulation: TypeEmulation,
        bindings: &Bindings,
    ) -> GraphError {
        let ((value_bits, first_rank), largest) =
            (layout(emulation), Self::largest_value(emulation));
        // All checks past the last rank share it.
        let rank = Some(status >> value_bits).filter(|&rank| rank > 1);
        let position = rank.and_then(|rank| usize::try_from(first_rank - rank).ok());
        let Some(check) = position.and_then(|position| checks.get(position)) else {
            return GraphError::new(&Source::default(), "a node failed on these inputs");
        };
        let message = match &check.hazard {
            Hazard::ZeroDivisor => "integer division by zero".to_owned(),
            Hazard::Overflow => {
                "a result may not fit the 32 bits that this code has for 64-bit integers".to_owned()
            }
            Hazard::Index { size } => {
                let size = size.substitute(bindings);
                match (status & ((1 << value_bits) - 1)) - largest {
                    index if index.abs() >= largest => {
                        format!("an index is far out of range for an axis of size {size}")
                    }
                    index => format!("index {index} is out of range for an axis of size {size}"),
                }
            }
        };
        GraphError::new(&check.source, message)
    }
}

/// A rule about sizes that compiled code checks itself. Where it is broken, the call stops.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requirement {
    pub source: Source,
    pub rule: String,
    /// The two sizes that the rule compares, if the program reports their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<Dim>,
}

/// A failed assertion can pass only its message through IREE, so that carries the requirement's number.
/// Bundles hold these.
const MARKER: [&str; 2] = ["[requirement ", "]"];

impl Requirement {
    /// The function that gives the two sides of the requirement that failed last, if a program has it.
    pub const SIDES_FUNCTION: &str = "failed_sides";

    /// The message of the assertion for requirement number `position`.
    pub fn marker(position: usize) -> String {
        format!("{}{position}{}", MARKER[0], MARKER[1])
    }

    /// The inverse of [`Self::marker`], in a status of IREE.
    pub(crate) fn number_in(status: &str) -> Option<usize> {
        status.split_once(MARKER[0])?.1.split_once(MARKER[1])?.0.parse().ok()
    }

    pub(crate) fn error(&self, sides: Option<[i64; 2]>) -> GraphError {
        let named = self.sides.iter().zip(sides.into_iter().flatten());
        let named = named.filter(|(side, _)| side.as_constant().is_none());
        let sizes = Vec::from_iter(named.map(|(side, size)| format!("{side} is {size}")));
        let but = if sizes.is_empty() { "" } else { ", but " };
        GraphError::new(&self.source, format!("{}{but}{}", self.rule, sizes.join(" and ")))
    }
}
