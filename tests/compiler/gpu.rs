//! The limits of GPUs, the counts that their kernels are held to, and Metal's shaders on the CPU.

use knok_run::ElementType::{F16, F32, I8, U8};
use knok_run::{Backend, Model, Tensor, Window};
use knok_run_compiler::{Computation, DEFAULT_TIME_LIMIT, Machine, Target};

use crate::support::onnx::Attribute::Text;
use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_mentions, graph, kernels, noise, options, repository};

pub const GPUS: [Backend; 3] = [Backend::MetalSpirv, Backend::VulkanSpirv, Backend::Cuda];

/// Every kernel has at most 16 buffers and 128 bytes of push constants.
pub fn assert_within_limits(model: &Model, backend: Backend) {
    let options = options().backend(backend).compiler_flag(WITH_LAYOUTS);
    assert_layouts_fit(&model.to_vmfb(&options).unwrap(), backend);
}

const WITH_LAYOUTS: &str = "--compile-to=executable-configurations";

fn assert_layouts_fit(module: &[u8], backend: Backend) {
    let text = String::from_utf8_lossy(module);
    let layouts =
        Vec::from_iter(text.lines().filter_map(|line| line.split_once("#hal.pipeline.layout<")));
    assert!(!layouts.is_empty());
    for (_, layout) in layouts {
        let words = layout.strip_prefix("constants = ").map(|rest| rest.split(',').next().unwrap());
        let words: usize = words.map_or(0, |words| words.parse().unwrap());
        assert!(words <= 32 || backend == Backend::Cuda, "{backend}: {layout}");
        assert!(layout.matches("#hal.pipeline.binding<").count() <= 16, "{backend}: {layout}");
    }
}

fn names(count: usize) -> String {
    Vec::from_iter((0..count).map(|i| format!("x{i}"))).join(", ")
}

/// Models that ask for many buffers or many sizes, with inputs.
fn crowded() -> Vec<(Onnx, Vec<Tensor>)> {
    let with_inputs = |count: usize, ty: &dyn Fn(usize) -> String| {
        (0..count).fold(Onnx::new(18), |model, i| model.input(&format!("x{i}"), &ty(i)))
    };
    let alike = |count: u64| Vec::from_iter((0..count).map(|seed| noise(&[3, 8], seed)));
    let sum = with_inputs(40, &|_| "f32[n,8]".into()).nodes(&format!("y = Sum({})", names(40)));
    let residuals = with_inputs(20, &|_| "f32[n,8]".into())
        .constant("w", noise(&[8, 8], 0))
        .nodes(&format!("p = MatMul(x0, w); y = Sum(p, {})", names(20)));
    let join = |axis| [("axis", crate::support::onnx::Attribute::Int(axis))];
    let joined = with_inputs(12, &|i| format!("f32[a,b{i},c,d,e]"))
        .node(&format!("j = Concat({})", names(12)), &join(1))
        .nodes("y = Transpose(j)");
    let ragged = Vec::from_iter((0..12).map(|i| noise(&[2, 1 + i % 3, 3, 2, 2], i as u64)));
    let gathered = (0..9)
        .fold(with_inputs(9, &|i| format!("f32[a{i},b{i},c{i},d{i},e{i}]")), |model, i| {
            model.nodes(&format!("s{i} = Slice(x{i}, ones, threes)"))
        });
    let terms = Vec::from_iter((0..9).map(|i| format!("s{i}"))).join(", ");
    let gathered =
        gathered.list("ones", &[1; 5]).list("threes", &[3; 5]).nodes(&format!("y = Sum({terms})"));
    let blocks = Vec::from_iter((0..9).map(|i| noise(&[3, 3 + i % 2, 4, 3, 3 + i % 3], i as u64)));
    let all = [(sum, alike(40)), (residuals, alike(20)), (joined, ragged), (gathered, blocks)];
    all.into_iter().map(|(model, inputs)| (model.output("y"), inputs)).collect()
}

#[test]
fn kernels_keep_to_the_limits_on_buffers_and_push_constants() {
    for (model, _) in crowded() {
        GPUS.into_iter()
            .for_each(|backend| assert_within_limits(&model.import().unwrap(), backend));
    }
}

#[test]
fn they_keep_to_them_beside_plain_linalg() {
    let model = (0..9).fold(Onnx::new(18), |model, i| {
        let model = model.input(&format!("x{i}"), &format!("f32[a{i},b{i},c{i},d{i},e{i}]"));
        model.nodes(&format!("w{i} = Softmax(x{i}); s{i} = Slice(w{i}, ones, threes)"))
    });
    let terms = Vec::from_iter((0..9).map(|i| format!("s{i}"))).join(", ");
    let model = (model.list("ones", &[1; 5]).list("threes", &[3; 5]).list("pads", &[1; 12]))
        .input("q", "f32[f,g,h,i,j,k]")
        .nodes(&format!("u = Sum({terms}); y = Softmax(u); z = Pad(q, pads)"));
    let computation = Computation::Graph(model.output("y, z").import().unwrap().graph().unwrap());
    // Only an optional pass keeps the `Pad` out of plain linalg.
    for optimises in [true, false] {
        let portable = Target::new(Machine::usual(Backend::VulkanSpirv).unwrap());
        let target = Target { optimises, flags: vec![WITH_LAYOUTS.to_owned()], ..portable };
        assert_eq!(
            computation.plan(&target).unwrap().unwrap().to_string().contains("LINALG"),
            !optimises
        );
        let program = computation.compile(&target, DEFAULT_TIME_LIMIT).unwrap();
        assert_layouts_fit(program.code.bytes(), Backend::VulkanSpirv);
    }
}

fn remarks(model: &Model, backend: Backend, target: &str) -> String {
    model.plan(&options().backend(backend).target(target)).unwrap().to_string()
}

fn dense(data: &str, weights: Tensor) -> Model {
    let built = graph(&[data], |b, x| {
        let weights = b.constant(weights);
        b.matmul(x[0], weights)
    });
    built.unwrap().into()
}

#[test]
fn a_large_gemm_uses_each_load_at_least_16_times() {
    let convolution = graph(&["f32[n,64,h,w]"], |b, x| {
        let weights = b.constant(noise(&[64, 64, 3, 3], 0));
        b.conv2d(x[0], weights, None, &Window::new(), 1)
    });
    for model in [dense("f32[n,512]", noise(&[512, 512], 0)), convolution.unwrap().into()] {
        for (backend, target) in GPUS.into_iter().zip(["apple", "portable", "sm_80"]) {
            let plan = remarks(&model, backend, target);
            let before = plan.split_once(" multiply-adds per load").expect(&plan).0;
            assert!(before.rsplit(' ').next().unwrap().parse::<usize>().unwrap() >= 16, "{plan}");
        }
    }
}

#[test]
fn half_operands_reach_the_tensor_cores_as_they_are() {
    let weights = Tensor::from_floats(F16, &[96, 80], noise(&[96, 80], 0).to_floats()).unwrap();
    let model = dense("f16[n,96]", weights);
    let options = options().backend(Backend::Cuda).target("sm_80");
    assert_eq!(kernels(&model, &options), "gemm");
    assert_mentions(remarks(&model, Backend::Cuda, "sm_80"), &["tensor cores", "16-bit weights"]);
    assert_mentions(String::from_utf8_lossy(&model.to_vmfb(&options).unwrap()), &["wmma.mma.sync"]);
    assert!(!remarks(&model, Backend::Cuda, "sm_60").contains("tensor cores"));
}

#[test]
fn quantised_weights_are_not_expanded() {
    use crate::support::onnx::Attribute::Int;
    let bytes = |shape: &[usize]| {
        Tensor::from_floats(U8, shape, (0..shape.iter().product()).map(|i: usize| (i % 251) as f64))
            .unwrap()
    };
    let packed = |bits: usize| {
        let sizes =
            [("K", Int(256)), ("N", Int(64)), ("block_size", Int(32)), ("bits", Int(bits as i64))];
        Onnx::new(17)
            .input("x", "f32[n,256]")
            .constant("codes", bytes(&[64, 8, 4 * bits]))
            .constant("scales", noise(&[64 * 8], 0))
            .node("y = com.microsoft.MatMulNBits(x, codes, scales)", &sizes)
    };
    let integer = Onnx::new(17)
        .input("x", "u8[n,256]")
        .constant("w", bytes(&[256, 64]))
        .nodes("y = MatMulInteger(x, w)");
    for (model, bits) in [(packed(4), 4), (packed(8), 8), (integer, 8)] {
        let model = model.output("y").import().unwrap();
        let plan = remarks(&model, Backend::MetalSpirv, "apple");
        assert_mentions(&plan, &[&format!("one row reads {bits}-bit weights once")]);
    }
}

#[test]
fn a_compiler_with_no_cuda_target_says_so() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.use_compiler(&format!(
        "[ \"$1\" = --version ] && echo 'version {}' && exit\n\
         echo \"iree-compile: Unknown command line argument '--iree-cuda-target=sm_60'.\" >&2; exit 1",
        knok_run_toolchain::IREE_VERSION
    ));
    shell.fails("compile digits.onnx --backend cuda", 3, &["no CUDA target", "macOS"]);
}

/// These run on Metal's shaders in the harness, and on software Vulkan.
#[cfg(target_os = "linux")]
mod executed {
    use super::*;

    const BACKENDS: [&str; 2] = ["metal-spirv", "vulkan-spirv"];

    fn shell() -> Shell {
        let mut shell = Shell::new();
        shell.variables.push(("KNOK_METAL_HARNESS", repository().join("tools/metal/build.py")));
        shell
    }

    /// One compile must give the evaluator's outputs for each set of inputs.
    fn assert_right(model: &Onnx, sets: impl IntoIterator<Item = Vec<Tensor>>, flags: &str) {
        let shell = shell();
        shell.write("case/model.onnx", model.bytes());
        for (number, inputs) in sets.into_iter().enumerate() {
            for (kind, tensors) in [("output", model.evaluate(&inputs)), ("input", inputs)] {
                for (position, tensor) in tensors.iter().enumerate() {
                    shell.write_pb(
                        &format!("case/test_data_set_{number}/{kind}_{position}.pb"),
                        tensor,
                    );
                }
            }
        }
        for backend in BACKENDS {
            assert_mentions(
                shell.succeeds(&format!("test case --backend {backend} {flags}")).out,
                &["1 passed"],
            );
        }
    }

    #[test]
    fn kernels_with_many_buffers_and_sizes_are_right() {
        let plans = crowded().into_iter().map(|(model, inputs)| {
            assert_right(&model, [inputs], "--rtol 1e-5 --atol 1e-5");
            let mlir = model.import().unwrap().to_mlir(&options().backend(Backend::MetalSpirv));
            mlir.unwrap()
        });
        assert_mentions(String::from_iter(plans), &["library_sizes_"]);
    }

    #[test]
    fn a_nearest_resize_picks_the_same_pixels_at_every_size() {
        for (coordinates, rounding) in
            [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")]
        {
            let method = [
                ("coordinate_transformation_mode", Text(coordinates)),
                ("nearest_mode", Text(rounding)),
            ];
            let model = Onnx::new(17)
                .input("x", "f32[h,w]")
                .input("like", "f32[u,v]")
                .nodes("sizes = Shape(like)");
            let model = model.node("y = Resize(x, , , sizes)", &method).output("y");
            let inputs = |size: usize| {
                vec![noise(&[14, 1 + size * 7 % 60], 0), noise(&[size, 257 - size], 0)]
            };
            assert_right(&model, (1..=256).map(inputs), "--rtol 0 --atol 0");
        }
    }

    #[test]
    fn division_is_correctly_rounded() {
        let model = Onnx::new(17)
            .input("a", "f32[n]")
            .input("b", "f32[n]")
            .nodes("y = Div(a, b)")
            .output("y");
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |_| {
            let numbers =
                (0..100_000).map(|_| (random.f64() - 0.5) * 2_f64.powi(random.i32(-40..40)));
            Tensor::from_floats(F32, &[100_000], Vec::from_iter(numbers)).unwrap()
        };
        assert_right(&model, [Vec::from([0, 1].map(&mut draw))], "--rtol 0 --atol 0");
    }

    #[test]
    fn masks_of_infinities_survive_fast_math() {
        let model = Onnx::new(18)
            .input("x", "f32[n,6]")
            .input("bias", "f32[n,4]")
            .constant("never", Tensor::scalar(f32::NEG_INFINITY))
            .list("pads", &[0, 0, 0, 2])
            .nodes("mask = Pad(bias, pads, never); sum = Add(mask, x); y = Softmax(sum); far = Equal(sum, never)");
        assert_right(
            &model.output("y, sum, far"),
            [vec![noise(&[3, 6], 0), noise(&[3, 4], 1)]],
            "--rtol 1e-5",
        );
    }

    #[test]
    fn bytes_divide_in_whole_vectors() {
        for element in [U8, I8] {
            let ty = format!("{element}[64]");
            let model =
                Onnx::new(17).input("a", &ty).input("b", &ty).nodes("q = Div(a, b); r = Mod(a, b)");
            let numbers = |step: usize| {
                let values = (0..64).map(|i| {
                    ((i * step % 128) * 2) as f64 - if element == I8 { 127.0 } else { -1.0 }
                });
                Tensor::from_floats(element, &[64], values).unwrap()
            };
            assert_right(&model.output("q, r"), [vec![numbers(37), numbers(3)]], "--atol 0");
        }
    }

    #[test]
    fn live_tensors_past_the_reach_of_32_bit_offsets_are_refused() {
        let sums = "p = Add(a, b); q = CumSum(p, axis); r = CumSum(q, axis); s = CumSum(r, axis); \
                    t = CumSum(s, axis); u = Sum(p, q, r, s, t); y = ReduceMax(u)";
        let model = Onnx::new(17).input("a", "f32[n,1]").input("b", "f32[1,n]");
        let shell = shell();
        shell.write(
            "big.onnx",
            model.constant("axis", Tensor::scalar(0_i64)).nodes(sums).output("y").bytes(),
        );
        shell.fails(
            "big.onnx --backend metal-spirv --no-kernels --dim n=16000",
            3,
            &["limit of 4 GB"],
        );
    }

    #[test]
    fn a_profile_times_each_kernel_under_its_node() {
        let shell = shell();
        for backend in BACKENDS {
            let report = shell
                .json(&format!("bench digits.onnx --backend {backend} --profile --iterations 3"));
            let plan = shell.json(&format!("compile digits.onnx --backend {backend} --emit plan"));
            let rows = report["profile"].as_array().unwrap();
            let timed = Vec::from_iter(rows.iter().filter(|row| row["kernel"] != "transfer"));
            assert_eq!(timed.len(), plan["steps"].as_array().unwrap().len(), "{report}");
            assert!(timed.iter().all(|row| row["node"].is_string()), "{report}");
            assert!(report["flops"].as_f64() > Some(0.0) && report["peak_gflops"].is_null());
        }
    }

    #[test]
    fn the_harness_refuses_a_barrier_that_only_some_threads_reach() {
        let mut shell = shell();
        assert_eq!(shell.class("digits.onnx --backend metal-spirv", "seven.png"), 7);
        shell.write(
            "clang",
            "#!/bin/sh\nsed 's/threadgroup_barrier(/if (gl_LocalInvocationID.x) &/' | clang++-22 \"$@\"",
        );
        assert_eq!(shell.script("chmod +x clang").code, Some(0));
        shell.set("KNOK_METAL_CLANG", "clang");
        shell.fails("digits.onnx --backend metal-spirv", 3, &["only some threads reach a barrier"]);
    }
}
