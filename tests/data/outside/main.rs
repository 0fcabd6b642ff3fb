//! Uses every macro, and checks what each gives.

mod graphs;

use graphs::network;
use knok_run::{ANY, Backend, Options, Result, Tensor0, Tensor1, Tensor2, Tensor4};
use knok_run::{graph, mlir_model, onnx_model};

#[graph(backend = "llvm-cpu")]
fn mlp(
    x: Tensor2<f32, 1, 3>,
    weights: &Tensor2<f32, 3, 2>,
    bias: &Tensor1<f32, 2>,
) -> Tensor2<f32, 1, 2> {
    let hidden = relu(matmul(x, weights) + bias);
    2.0 * hidden
}

#[graph(
    variant(backend = "metal-spirv", driver = "metal"),
    variant(backend = "cuda", target = "sm_80", device = "no such card"),
    variant(backend = "vmvx", driver = "local-task", threads = 1, flags = ["--iree-vm-emit-polyglot-zip=false"])
)]
fn look_up(table: Tensor1<f32, ANY>, index: Tensor0<i32>) -> Tensor0<f32> {
    table[index]
}

onnx_model!("model.onnx", target = "x86-64-v2");
onnx_model!("model.onnx", name = Single, dim(batch = 1), backend = "vmvx");
onnx_model!("digits.onnx", target = "x86-64-v2");

mlir_model!(
    "layers.mlir",
    backend = "vmvx",
    fn dense<const N: usize>(x: Tensor2<f32, N, 1>, weights: Tensor2<f32, 1, 2>) -> Tensor2<f32, N, 2>
);
mlir_model!(
    "scale.mlir",
    function = "main",
    target = "x86-64-v2",
    fn scale(x: Tensor1<f32, 2>, y: Tensor1<f32, 2>) -> Tensor1<f32, 2>
);

fn functions() -> Result<()> {
    let weights = Tensor2::from_array([[1.0, -1.0], [2.0, -2.0], [3.0, -3.0]])?;
    let (x, bias) = (Tensor2::new([1.0, 0.0, 2.0])?, Tensor1::new([0.5, 0.5])?);
    assert_eq!(*mlp(x.clone(), &weights, &bias)?, [15.0, 0.0]);
    assert!(std::ptr::eq(Mlp::shared()?, Mlp::shared()?));
    let own = Mlp::load_with(&Options::new().threads(1))?;
    assert_eq!((own.session().threads(), own.run(x, &weights, &bias)?[0]), (1, 15.0));

    let table = Tensor1::new([5.0, 6.0, 7.0])?;
    assert_eq!(*look_up(table.clone(), Tensor0::from_array(-1)?)?, [7.0]);
    let failure = look_up(table, Tensor0::from_array(3)?).unwrap_err().to_string();
    assert!(failure.contains("\"look_up/gather\": index 3 is out of range"), "{failure}");
    if cfg!(not(target_os = "macos")) {
        let session = LookUp::shared()?.session();
        assert_eq!((session.backend(), session.threads()), (Backend::Vmvx, 1));
        assert!(LookUp::load_with(&Options::new().backend(Backend::MetalSpirv)).is_err());
    }
    Ok(())
}

fn modules() -> Result<()> {
    let (line, (whole, total)) =
        network::both(Tensor1::new([1.0, 2.0, 3.0, 5.0])?, Tensor2::new([7, 3])?)?;
    assert_eq!((&*line, &*whole, total[0]), (&[0.0, 0.25, 0.5, 1.0][..], &[0, -4][..], 44.0));
    let adder = network::Adder::load()?;
    assert_eq!(
        (adder.session().backend(), adder.run(Tensor1::from_array([1.0, 2.0])?)?[0]),
        (Backend::Vmvx, 6.0)
    );

    for (start, count, sign) in [(6, 8, -1.0), (4, 2, 1.0)] {
        let (steps, y, last, least) =
            network::control(Tensor0::from_array(start)?, Tensor1::from_array([2.0, 4.0, -4.0])?)?;
        assert_eq!((steps[0], last[0], least[0]), (count, 4.0, 2));
        assert_eq!(*y, [4.0, 12.0, 4.0].map(|own| sign * own));
    }

    let (joined, normed, above) = network::layers(Tensor2::from_array([[1.0, 2.0], [4.0, 7.0]])?)?;
    assert_eq!((&*joined, &*above), (&[-1.0, -1.0, -4.0, -3.0, 7.0][..], &[false, true][..]));
    assert!((normed[0] - 1.0 / 3.0).abs() < 1e-6 && (normed[1] - 2.0 / 3.0).abs() < 1e-6);
    Ok(())
}

fn models() -> Result<()> {
    let stroke = Vec::from_iter(
        (0..256).map(|place| if (6..10).contains(&(place % 16)) { 255_u8 } else { 0 }),
    );
    let picture =
        Tensor4::new(Vec::from_iter(stroke.iter().map(|&pixel| f32::from(pixel) / 255.0)))?;
    assert!(Digits::load()?.run(picture)?[1] > 0.5);
    assert_eq!(*network::brightest_digit(Tensor2::new(stroke)?)?, [1]);

    let model = Model::load()?;
    let (sum, found): (Tensor2<f32, 1, 2>, Tensor2<i64, 2, ANY>) =
        model.run(Tensor2::new([1.0, 2.0])?)?;
    assert_eq!(found.shape(), [2, 2]);
    assert_eq!(model.run(Tensor2::<f32, ANY, 2>::new([0.0; 6])?)?.0.shape(), [3, 2]);
    assert_eq!(*Single::shared()?.run(Tensor2::new([1.0, 2.0])?)?.0, *sum);
    println!("the model gives {:?}", &*sum);

    let y = dense(Tensor2::from_array([[1.0], [2.0]])?, Tensor2::new([1.0, 60.0])?)?;
    assert_eq!(*y, [1.5, 0.0, 2.5, 20.0]);
    assert_eq!(
        *Scale::load()?.run(Tensor1::new([2.0, 3.0])?, Tensor1::new([4.0, -1.0])?)?,
        [8.0, -3.0]
    );
    Ok(())
}

fn main() -> Result<()> {
    functions()?;
    modules()?;
    models()
}
