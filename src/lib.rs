//! Runs ONNX models, StableHLO modules and hand-written graphs through MLIR and IREE.
//!
//! ```no_run
//! use knok_run::{Backend, Tensor};
//!
//! # fn main() -> knok_run::Result<()> {
//! # let pixels = vec![0.0_f32; 3 * 224 * 224];
//! let model = knok_run::import_onnx("resnet50.onnx")?;
//! let session = model.compile(Backend::LlvmCpu)?;
//! let outputs = session.run([("pixels", Tensor::new([1, 3, 224, 224], pixels)?)])?;
//! let logits: &[f32] = outputs["logits"].as_slice()?;
//! # Ok(())
//! # }
//! ```
//!
//! [`GraphBuilder::trace`] makes the same [`Graph`] that an import gives, and can [call](Trace::call)
//! models. With the feature `macros`, graphs and models can also be compiled at build time.
//!
//! ```
//! use knok_run::{GraphBuilder, Tensor};
//!
//! # fn main() -> knok_run::Result<()> {
//! let graph = GraphBuilder::trace(|g| {
//!     let x = g.input("x", "f32[n]".parse()?)?;
//!     g.output("y", x.relu()? * 2.0)
//! })?;
//!
//! let outputs = graph.evaluate(&[Tensor::new([2], [-1.0_f32, 2.0])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [0.0, 4.0]);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

#[cfg(feature = "arrays")]
pub mod arrays;
#[cfg(feature = "audio")]
pub mod audio;
#[cfg(feature = "compile")]
mod compile;
#[cfg(any(feature = "compile", feature = "text"))]
mod decoder;
#[doc(hidden)]
pub mod documents;
#[cfg(feature = "text")]
pub mod embed;
#[doc(hidden)]
pub mod embedded;
mod engine;
mod error;
mod fallback;
#[cfg(feature = "text")]
pub mod generate;
#[cfg(feature = "hub")]
pub mod hub;
mod inner;
mod kir;
pub mod labels;
#[cfg(feature = "macros")]
mod macros;
mod mlir;
mod model;
mod options;
mod outputs;
#[cfg(feature = "compile")]
mod overrides;
#[cfg(feature = "picture")]
pub mod picture;
mod run_options;
mod session;
mod side_files;
mod sources;
#[cfg(feature = "compile")]
mod specialise;
mod strings;
#[cfg(feature = "compile")]
mod target;
#[cfg(feature = "text")]
pub mod text;
mod typed;
mod value;

#[cfg(feature = "compile")]
pub use compile::install_compiler;
#[cfg(feature = "text")]
pub use embed::Embedder;
pub use engine::{Engine, EngineOptions};
pub use error::{Error, Result};
pub use fallback::Fallback;
#[cfg(feature = "text")]
pub use generate::Generator;
#[cfg(feature = "compile")]
pub use knok_run_compiler::{KernelPlan, PlanStep, StepKind};
pub use knok_run_importer::{ImportError, UnsupportedOperator};
pub use knok_run_ir::{
    Axes, Callable, Complex, Dim, Element, ElementType, Function, Graph, GraphBuilder, GraphError,
    InputError, Limit, MapKeys, Operand, Port, Tensor, TensorError, TensorType, Trace, ValueId,
    Var, Vars, Window, bf16, f16,
};
#[cfg(feature = "macros")]
#[doc(hidden)]
pub use knok_run_macros::__compile;
pub use knok_run_runtime::{Backend, CancelToken, DeviceInfo, Profile, ProfileStep, devices};
#[cfg(feature = "macros")]
pub use macros::{graph, graphs, mlir_model, onnx_model};
pub use mlir::{import_stablehlo, import_stablehlo_bytes, import_stablehlo_function};
pub use model::{Model, import_onnx, import_onnx_bytes};
pub use options::Options;
pub use outputs::Outputs;
pub use run_options::RunOptions;
pub use session::Session;
pub use side_files::SideFiles;
#[doc(hidden)]
pub use sources::Sources;
pub use typed::{ANY, Tensor0, Tensor1, Tensor2, Tensor3, Tensor4, Tensor5, Tensor6};
pub use value::Value;
