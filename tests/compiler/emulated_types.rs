//! Types that a device lacks, on Vulkan's `portable` target, which has only those of 32 bits.

use knok_run::{Backend, ElementType, Error, Graph, Model, Options, Session, Tensor, f16};
use knok_run_ir::{BinaryOp, Op, Reduction};

use crate::support::{assert_mentions, graph, list, options, row};

fn portable() -> Options {
    options().backend(Backend::VulkanSpirv).target("portable").symbolic(true)
}

fn session(graph: &Graph, options: &Options) -> Session {
    Model::from(graph.clone()).compile_with(options).unwrap()
}

fn run(session: &Session, inputs: &[Tensor]) -> knok_run::Result<Tensor> {
    session.run_in_order(inputs)?[0].to_tensor()
}

#[test]
fn the_signature_keeps_its_types_and_the_code_has_none_of_them() {
    let types = ["i64[n]", "bool[n]", "i8[n]", "f16[n]"];
    let mixed = graph(&types, |b, x| {
        let wrapped = b.add(x[2], x[2])?;
        let rounded = b.mul(x[3], x[3])?;
        let [wrapped, rounded] =
            [wrapped, rounded].map(|y| b.convert(y, ElementType::I64).unwrap());
        let chosen = b.select(x[1], wrapped, rounded)?;
        b.sub(x[0], chosen)
    })
    .unwrap();
    let inputs = [
        list(&[-2_000_000_000, 5]),
        Tensor::new([2], [true, false]).unwrap(),
        Tensor::new([2], [100_i8, 0]).unwrap(),
        Tensor::new([2], [0.0, 51.0].map(f16::from_f32)).unwrap(),
    ];
    assert_eq!(
        run(&session(&mixed, &portable()), &inputs).unwrap(),
        list(&[-1_999_999_944, -2595])
    );
    let mlir = Model::from(mixed).to_mlir(&portable()).unwrap();
    for lacking in ["xi64>", "<i64>", "xi8>", "xf16>", "xi16>"] {
        assert!(!mlir.contains(lacking), "{lacking}");
    }
}

#[test]
fn an_input_or_a_constant_that_does_not_fit_is_an_error() {
    let negate = session(&graph(&["i64[n]"], |b, x| b.neg(x[0])).unwrap(), &portable());
    assert_eq!(run(&negate, &[list(&[1 << 30])]).unwrap(), list(&[-1 << 30]));
    let error = run(&negate, &[list(&[1, 1 << 31])]).unwrap_err();
    assert_mentions(&error, &["\"x0\"", "2147483648", "i32"]);
    assert!(matches!(error, Error::Input(_)));

    let with_constant = |op| {
        let graph = graph(&["i64[2]"], |b, x| {
            let large = b.name("far").constant(Tensor::scalar(1_i64 << 40));
            b.elementwise(Op::Binary(op), &[x[0], large])
        });
        Model::from(graph.unwrap()).compile_with(&portable())
    };
    assert_mentions(with_constant(BinaryOp::Max).unwrap_err(), &["\"far\"", "1099511627776"]);
    assert_eq!(
        run(&with_constant(BinaryOp::Min).unwrap(), &[list(&[3, -4])]).unwrap(),
        list(&[3, -4])
    );
}

#[test]
fn a_result_that_outgrows_32_bits_is_an_error() {
    let reduce = |reduction| Op::Reduce { reduction, axes: vec![0] };
    let cases = [
        (Op::Binary(BinaryOp::Add), 2, 1_200_000_000),
        (Op::Binary(BinaryOp::Mul), 2, -50_000),
        (Op::Binary(BinaryOp::Pow), 2, 10),
        (Op::Binary(BinaryOp::ShiftLeft), 2, 40),
        (reduce(Reduction::Sum), 1, 1_000_000_000),
        (reduce(Reduction::Product), 1, 2000),
        (Op::Cumulate { combiner: BinaryOp::Add, axis: 0 }, 1, 1_000_000_000),
    ];
    for (op, count, large) in cases {
        let grows =
            graph(&["i64[3]"], |b, x| b.name("grows").op(op.clone(), &x.repeat(count))).unwrap();
        let (session, small) = (session(&grows, &portable()), [list(&[2, 3, 7])]);
        assert_eq!(run(&session, &small).unwrap(), grows.evaluate(&small).unwrap()[0], "{op:?}");
        assert_mentions(
            run(&session, &[list(&[large; 3])]).unwrap_err(),
            &["\"grows\"", "32 bits"],
        );
    }
    let cast = session(
        &graph(&["f32[n]"], |b, x| b.convert(x[0], ElementType::I64)).unwrap(),
        &portable(),
    );
    assert_eq!(run(&cast, &[row(&[-2.5, f32::NAN])]).unwrap(), list(&[-2, 0]));
    let mut late = vec![1.0; 1000];
    late[999] = 3e9;
    assert_mentions(run(&cast, &[row(&late)]).unwrap_err(), &["32 bits"]);
}

#[test]
fn an_index_out_of_range_is_named_in_a_status_word_of_32_bits() {
    let pick = graph(&["f32[3]", "i64[n]"], |b, x| b.name("pick").gather(x[0], x[1], 0)).unwrap();
    let (session, data) = (session(&pick, &portable()), row(&[1.0, 2.0, 3.0]));
    assert_eq!(run(&session, &[data.clone(), list(&[-1, 0])]).unwrap(), row(&[3.0, 1.0]));
    assert_mentions(run(&session, &[data, list(&[0, -4])]).unwrap_err(), &["\"pick\"", "index -4"]);
}

#[test]
fn doubles_become_floats_only_on_request() {
    let halve = graph(&["f64[2]"], |b, x| {
        let half = b.name("halve").scalar_like(x[0], 0.5)?;
        b.mul(x[0], half)
    })
    .unwrap();
    let error = Model::from(halve.clone()).compile_with(&portable()).unwrap_err();
    assert_mentions(error, &["\"halve\"", "no f64", "--demote-f64"]);

    let (session, doubles) =
        (session(&halve, &portable().demote_f64(true)), |x: [f64; 2]| Tensor::new([2], x).unwrap());
    let found = run(&session, &[doubles([0.2, f64::INFINITY])]).unwrap();
    assert_eq!(found, doubles([f64::from(0.1_f32), f64::INFINITY]));
    assert_mentions(run(&session, &[doubles([0.0, 1e300])]).unwrap_err(), &["1e300", "f32"]);
}

#[test]
fn a_demoted_value_passes_between_calls_and_devices() {
    let negate = graph(&["i64[2]"], |b, x| b.neg(x[0])).unwrap();
    let (demoting, cpu) = (session(&negate, &portable()), session(&negate, &options()));
    let mut value = demoting.to_device(&list(&[7, -8])).unwrap();
    for session in [&demoting, &demoting, &cpu] {
        value = session.run_in_order([&value]).unwrap()[0].clone();
        assert!(value.is_on_device());
    }
    assert_eq!(value.as_slice::<i64>().unwrap(), [-7, 8]);
}
