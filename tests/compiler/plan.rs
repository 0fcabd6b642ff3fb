//! The kernel plan, beside its snapshots in `tests/data/kir/plans.kir`.

use knok_run::{Backend, Model, StepKind, Tensor};
use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT, Machine, PASSES, Target};
use knok_run_ir::{BinaryOp, Op, text};
use knok_run_runtime::CpuTarget;

use crate::support::onnx::{Onnx, exported_transformer_layer};
use crate::support::shell::Shell;
use crate::support::{assert_mentions, kernels, options, repository, row};

#[test]
fn the_lowering_launches_the_kernels_of_the_plan() {
    let digits = knok_run::import_onnx(repository().join("models/digits.onnx")).unwrap();
    for model in [digits, exported_transformer_layer().import().unwrap()] {
        for &backend in Backend::ALL {
            for uses_kernels in [true, false] {
                let options = options().backend(backend).kernels(uses_kernels);
                let launched = match (backend, uses_kernels) {
                    (Backend::LlvmCpu, true) => launched_by_the_host(&model),
                    _ => launched_by_iree(&model.to_mlir(&options).unwrap()),
                };
                let kinds =
                    Vec::from_iter(launched.iter().map(|own| own.rsplit_once('_').unwrap().0));
                assert_eq!(kinds.join(" "), kernels(&model, &options), "{backend}");
            }
        }
    }
}

fn launched_by_the_host(model: &Model) -> Vec<String> {
    let target = Target::new(Machine::Cpu(CpuTarget::host().unwrap()));
    let program = Computation::Graph(model.graph().unwrap()).compile(&target, DEFAULT_TIME_LIMIT);
    program.unwrap().sites.into_iter().filter_map(|site| site.kernel).collect()
}

fn launched_by_iree(mlir: &str) -> Vec<String> {
    let symbols =
        mlir.split("entry_points = [@").skip(1).map(|rest| rest.split(']').next().unwrap());
    symbols.map(|symbol| symbol.split_once("::@").unwrap().1.to_owned()).collect()
}

#[test]
fn the_command_prints_the_plan_with_the_names_of_the_nodes_and_needs_no_compiler() {
    let mut shell = Shell::new();
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    let plan = shell.succeeds("compile digits.onnx --emit plan --target x86-64-v3").out;
    assert_mentions(
        &plan,
        &["llvm-cpu (x86-64-v3)", "linalg 0", "pad+gemm", "conv add max", "Conv\""],
    );
    shell.succeeds("compile digits.onnx --emit plan --target x86-64-v3 -o digits.plan");
    assert_eq!(std::fs::read_to_string(shell.path("digits.plan")).unwrap(), plan);

    let steps = &shell.json("compile digits.onnx --emit plan --no-kernels")["steps"];
    assert_eq!(
        (&steps[0]["kind"], &steps[0]["reason"]),
        (&"linalg".into(), &"kernels are turned off".into())
    );
}

#[test]
fn a_name_from_a_model_stays_text_in_the_plan() {
    let mut b = knok_run::GraphBuilder::new();
    let x = b.input("x", crate::support::ty("i64[8,8]")).unwrap();
    let y = b.name("a\n\u{1b}[2J").matmul(x, x).unwrap();
    b.output("y", y).unwrap();
    let plan = Model::from(b.finish().unwrap()).plan(&options()).unwrap();
    assert!(
        matches!(&plan.steps[0].kind, StepKind::Linalg { reason, .. } if reason.contains("i64"))
    );
    assert_mentions(plan, &[r#"@"a\n\u{1b}[2J""#]);
}

#[test]
fn a_qdq_matmul_multiplies_its_codes() {
    let weights = Tensor::new([32, 8], Vec::from_iter((0..256).map(|i| (i - 128) as i8))).unwrap();
    let model = Onnx::new(17)
        .input("x", "f32[n,32]")
        .constant("codes", weights)
        .constant("scale", row(&[0.25]))
        .nodes("q = QuantizeLinear(x, scale); data = DequantizeLinear(q, scale)")
        .nodes("w = DequantizeLinear(codes, scale); y = MatMul(data, w)")
        .output("y");
    let target = Target::new(Machine::Cpu(CpuTarget::host().unwrap()));
    let passes = PASSES.iter().take_while(|pass| pass.name != "expand_qdq");
    let graph = model.import().unwrap().graph().unwrap();
    let graph = passes.fold(graph, |graph, pass| (pass.run)(graph, &target).unwrap());
    let computed = graph.walk(graph.body()).into_iter().map(|node| &node.op);
    // Which of these the CPU needs depends on its dot product.
    let computed =
        computed.filter(|op| !matches!(op, Op::Constant(_) | Op::Broadcast(_) | Op::Convert(_)));
    let computed = computed.filter(|op| !matches!(op, Op::Binary(BinaryOp::Add | BinaryOp::Sub)));
    let names = Vec::from_iter(computed.map(text::mnemonic));
    assert_eq!(names, ["quantize", "integer_gemm", "mul"]);
}

#[test]
fn each_dot_product_of_a_cpu_is_emitted_for_its_integer_matmul() {
    let mut tried = 0;
    for cpu in CpuTarget::ALL {
        for dot in cpu.dot_products() {
            let extreme = dot.weight_range().0 as i32;
            let model = crate::support::graph(&[&format!("{}[n,64]", dot.data)], |b, x| {
                let weights = b.constant(Tensor::new([64, 32], vec![extreme; 2048])?);
                let data = b.convert(x[0], knok_run::ElementType::I32)?;
                b.matmul(data, weights)
            });
            let mlir = Model::from(model.unwrap()).to_mlir(&options().target(cpu.name)).unwrap();
            assert!(mlir.contains(dot.intrinsic), "{} lacks {}", cpu.name, dot.intrinsic);
            tried += 1;
        }
    }
    assert!(tried >= 5);
}
