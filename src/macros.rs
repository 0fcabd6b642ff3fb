//! The macros, with their docs here so that the examples can run.

/// Compiles a function over tensors during the build.
///
/// The function then returns a `Result`, and runs in a session that its first call loads. A struct with
/// its name in `UpperCamelCase` loads further sessions: it has `load`, `load_with`, `shared`, `session`
/// and `run`.
///
/// The body has `let`, tuples, operators, `as`, `if`, `while`, `for` over constants, and the methods of
/// [`Var`](crate::Var) without their `?`. A `const` parameter is a size that each call may choose.
///
/// ```
/// use knok_run::{Tensor1, Tensor2, graph};
///
/// #[graph(backend = "llvm-cpu")]
/// fn dense<const N: usize>(x: Tensor2<f32, N, 2>, weights: Tensor2<f32, 2, 3>) -> Tensor1<i64, N> {
///     let scores = (x.matmul(weights) + 0.5).relu();
///     scores.argmax(-1)
/// }
///
/// let weights = Tensor2::from_array([[1.0, 0.0, -1.0], [0.0, 1.0, 0.0]])?;
/// assert_eq!(*dense(Tensor2::from_array([[1.0, 2.0]])?, weights.clone())?, [1]);
///
/// let session = Dense::load_with(&knok_run::Options::new().threads(1))?;
/// assert_eq!(*session.run(Tensor2::from_array([[3.0, 2.0], [-3.0, 2.0]])?, weights)?, [0, 2]);
/// # Ok::<(), knok_run::Error>(())
/// ```
///
/// | Setting | Meaning |
/// | --- | --- |
/// | `backend = "llvm-cpu"` | One backend, or a comma list. A load takes the first that has a real device. |
/// | `target = "x86-64-v3"` | As `Options::target`. By default every CPU of Cargo's target gets its best code. |
/// | `flags = ["…"]` | For IREE's compiler. |
/// | `demote_f64 = true`, `winograd = false` | As in `Options`. |
/// | `driver = "local-task"`, `device = "0"`, `threads = 2` | How the device is opened. The driver must be the backend's. |
/// | `variant(backend = "…", …)` | A backend with settings of its own. It may be repeated. |
/// | `name = Net` | The struct's name. |
pub use knok_run_macros::graph;

/// [`macro@graph`] for each `pub` function of a module. All its functions can call each other, in any
/// order and without recursion.
///
/// A private function may leave a type open as `Tensor`, and is specialised for each call. The module's
/// `const` and `type` items are known to the graphs, and `#[graph(…)]` gives one function other settings.
///
/// ```
/// #[knok_run::graphs(backend = "vmvx")]
/// mod statistics {
///     use knok_run::{Tensor0, Tensor1};
///
///     pub fn moments(x: Tensor1<f32, 4>) -> (Tensor0<f32>, Tensor0<f32>) {
///         (x.mean(0), centre(x).pow(2).mean(0))
///     }
///
///     fn centre(x: Tensor) -> Tensor {
///         x - x.mean(Axes::keep(-1))
///     }
/// }
///
/// let (mean, variance) = statistics::moments(knok_run::Tensor1::new([0.0, 4.0, 4.0, 0.0])?)?;
/// assert_eq!((mean[0], variance[0]), (2.0, 4.0));
/// # Ok::<(), knok_run::Error>(())
/// ```
pub use knok_run_macros::graphs;

/// Compiles an ONNX file during the build, and again whenever it or its external data changes.
///
/// The path starts at the package's folder. It gives a struct that is named after the file, whose `run`
/// has the model's types, with a `const` parameter for each symbolic size. `dim(batch = 1)` pins one,
/// and the other settings are those of [`macro@graph`].
///
/// ```
/// knok_run::onnx_model!("models/digits.onnx", target = "x86-64-v2");
///
/// let picture = knok_run::Tensor4::<f32, 1, 1, 16, 16>::new([0.0; 256])?;
/// let probabilities = Digits::load()?.run(picture)?;
/// assert_eq!(probabilities.shape(), [1, 10]);
/// # Ok::<(), knok_run::Error>(())
/// ```
pub use knok_run_macros::onnx_model;

/// Compiles an MLIR file of linalg or StableHLO during the build, as a function with a declared signature.
///
/// The signature is checked against the file, and a number where the file has `?` pins that size.
/// `function = "name"` chooses among several. The other settings and the struct are those of
/// [`macro@graph`].
///
/// ```
/// use knok_run::Tensor2;
///
/// knok_run::mlir_model!(
///     "tests/data/linalg/layers.mlir",
///     function = "accumulate",
///     fn square_and_add(a: Tensor2<f32, 2, 2>, b: Tensor2<f32, 2, 2>) -> Tensor2<f32, 2, 2>
/// );
///
/// let a = Tensor2::from_array([[1.0, 2.0], [0.0, 1.0]])?;
/// assert_eq!(*square_and_add(a.clone(), a)?, [2.0, 6.0, 0.0, 2.0]);
/// # Ok::<(), knok_run::Error>(())
/// ```
pub use knok_run_macros::mlir_model;
