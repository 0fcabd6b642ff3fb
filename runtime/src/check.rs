//! Faults that only the values of the inputs reveal.
//!
//! Compiled code cannot stop half-way. It goes on with a harmless value, and returns a status word:
//! the greatest code of any fault, or zero. A code is the check's rank above the offending value.

use knok_run_ir::{Bindings, Dim, GraphError, Source};
use serde::{Deserialize, Serialize};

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
    Index { size: Dim },
    ZeroDivisor,
}

const VALUE_BITS: u32 = 40;

/// Earlier checks rank higher, since later faults may only follow from theirs.
const FIRST_RANK: i64 = (1 << 22) - 1;

impl Check {
    /// Offending values are clamped to this magnitude.
    pub const LARGEST_VALUE: i64 = (1 << (VALUE_BITS - 1)) - 1;

    /// The code of check number `position`, to which the offending value is added.
    pub fn code(position: usize) -> i64 {
        ((FIRST_RANK - position as i64).max(1) << VALUE_BITS) + Self::LARGEST_VALUE
    }

    /// The error that a status word other than zero stands for.
    pub(crate) fn explain(checks: &[Check], status: i64, bindings: &Bindings) -> GraphError {
        let position = usize::try_from(FIRST_RANK - (status >> VALUE_BITS)).ok();
        let Some(check) = position.and_then(|position| checks.get(position)) else {
            return GraphError::new(&Source::default(), "a node failed on these inputs");
        };
        let message = match &check.hazard {
            Hazard::ZeroDivisor => "integer division by zero".to_owned(),
            Hazard::Index { size } => {
                let size = size.substitute(bindings);
                match (status & ((1 << VALUE_BITS) - 1)) - Self::LARGEST_VALUE {
                    index if index.abs() >= Self::LARGEST_VALUE => {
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
}

impl Requirement {
    /// What IREE's error holds when requirement number `position` is broken.
    pub fn marker(position: usize) -> String {
        format!("[requirement {position}]")
    }

    pub(crate) fn explain(requirements: &[Self], error: &str) -> Option<GraphError> {
        let position = (0..requirements.len()).find(|&i| error.contains(&Self::marker(i)))?;
        Some(GraphError::new(&requirements[position].source, &requirements[position].rule))
    }
}
