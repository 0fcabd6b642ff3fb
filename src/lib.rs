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
//! [`GraphBuilder`] makes the same [`Graph`] that an import gives:
//!
//! ```
//! use knok_run::{ElementType, GraphBuilder, Tensor, TensorType};
//!
//! # fn main() -> knok_run::Result<()> {
//! let mut b = GraphBuilder::new();
//! let x = b.input("x", TensorType::new(ElementType::F32, [2]))?;
//! let y = b.relu(x)?;
//! b.output("y", y)?;
//! let graph = b.finish()?;
//!
//! let outputs = graph.evaluate(&[Tensor::new([2], [-1.0_f32, 2.0])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [0.0, 2.0]);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

#[cfg(feature = "compile")]
mod compile;
mod error;
mod model;
mod options;
mod session;
#[cfg(feature = "compile")]
mod specialise;
mod stablehlo;
#[cfg(feature = "compile")]
mod target;
mod value;

#[cfg(feature = "compile")]
pub use compile::install_compiler;
pub use error::{Error, Result};
pub use knok_run_importer::{ImportError, UnsupportedOperator};
pub use knok_run_ir::{
    Complex, Dim, Element, ElementType, Graph, GraphBuilder, GraphError, InputError, Port, Tensor,
    TensorError, TensorType, ValueId, Window, bf16, f16,
};
pub use knok_run_runtime::{Backend, DeviceInfo, Profile, ProfileStep, devices};
pub use model::{Model, import_onnx, import_onnx_bytes};
pub use options::Options;
pub use session::Session;
pub use stablehlo::{import_stablehlo, import_stablehlo_bytes, import_stablehlo_function};
pub use value::{Outputs, Value};
