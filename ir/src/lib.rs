//! The typed graph IR of knok-run: types, symbolic sizes, operations, builder, verifier, text form
//! and evaluator.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

pub mod archive;
mod builder;
pub mod composite;
mod decode;
mod detection;
mod dim;
mod element;
mod error;
pub mod eval;
pub mod expr;
pub mod forest;
mod graph;
mod host;
mod limits;
pub mod mapped;
mod minifloat;
mod op;
mod quantise;
pub mod rewrite;
pub mod schedule;
mod signature;
mod tensor;
pub mod text;
mod trace;
mod types;
mod verify;
mod window;
mod work;

pub use builder::{Checkpoint, GraphBuilder};
pub use decode::{NotText, decode_text};
pub use dim::{Bindings, Dim, SizeLeaf, SizeOp};
pub use element::{Element, ElementKind, ElementType};
pub use error::{Fault, GraphError, Result};
pub use graph::{Graph, Node, NodeId, Region, Source, ValueId};
pub use half::{bf16, f16};
pub use host::{MapKeys, OutputForm, STRING_ID, StringFunction, StringPorts, StringRule};
pub use limits::{Limit, Limits};
pub use minifloat::Minifloat;
pub use num_complex::Complex;
pub use op::{AttentionGuard, BinaryOp, Comparison, Layout, Op, Reduction, SliceAxis, UnaryOp};
pub use quantise::{GREATEST_CODE, NEGLIGIBLE_MAGNITUDE};
pub use signature::{Condition, InputError, OutputGroup, Port, Signature, Structure};
pub use tensor::{Tensor, TensorError};
pub use trace::{Axes, Callable, Function, Operand, Trace, Var, Vars};
pub use types::{
    MAX_ELEMENTS, MAX_MEASURED, MAX_RANK, TensorType, element_count, row_major_strides,
};
pub use window::{Window, WindowAxis};

/// A hash of this crate's source, for the key of the cache.
pub const FINGERPRINT: &str = env!("KNOK_FINGERPRINT");
