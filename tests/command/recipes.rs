//! The recipes for pictures that transformers and timm store, and what happens without one.

use image::{Rgb, RgbImage};
use serde_json::{Value, json};

use crate::support::assert_mentions;
use crate::support::onnx::Onnx;
use crate::support::shell::Shell;

const PREPROCESSOR: &str = "preprocessor_config.json";

/// With `ramp.png`, whose red rises to the right and whose green rises downwards.
fn shell() -> Shell {
    let shell = Shell::new();
    let picture = RgbImage::from_fn(50, 31, |x, y| Rgb([5 * x as u8, 8 * y as u8, 255]));
    picture.save(shell.path("ramp.png")).unwrap();
    shell.write("open.onnx", Onnx::new(17).input("x", "f32[n,3,h,w]").output("x").bytes());
    shell
}

fn read(shell: &Shell, flags: &str) -> knok_run::Tensor {
    shell.read_as("f32[n,3,h,w]", &format!("ramp.png{flags}"))
}

fn write_processor(shell: &Shell, class: &str, mut config: Value) {
    config["image_processor_type"] = format!("{class}ImageProcessor").into();
    shell.write(PREPROCESSOR, config.to_string());
}

/// The figures are those of transformers 5.27: the height and width, then red near the left edge,
/// green near the top, blue in the middle, and green in the last corner.
#[test]
fn each_class_gives_the_pixels_of_transformers() {
    let shell = shell();
    #[rustfmt::skip]
    let cases = [
        ("ViT", json!({"size": 8}), [8, 8], [-0.655, -0.671, 1.0, 0.765]),
        ("DeiT", json!({"size": 16, "crop_size": 8}), [8, 8], [-0.349, -0.365, 1.0, 0.365]),
        ("CLIP", json!({"size": 16, "crop_size": 8}), [8, 8], [-0.435, -0.536, 2.146, 0.859]),
        ("Levit", json!({"size": 14, "crop_size": 14}), [14, 14], [-1.039, -1.423, 2.64, 1.833]),
        ("ConvNext", json!({"size": 14}), [14, 14], [-0.506, -0.725, 1.0, 0.733]),
        ("PoolFormer", json!({"size": 18, "crop_size": 18}), [18, 18], [-1.022, -1.563, 2.64, 1.921]),
        ("MobileViT", json!({"size": 8, "crop_size": 12}), [12, 12], [1.0, 0.0, 0.522, 0.0]),
        ("EfficientNet", json!({"size": 8, "resample": 0}), [8, 8], [-1.294, -1.373, 2.0, 1.639]),
        ("Janus", json!({"size": 24}), [24, 24], [-1.602, -0.011, 2.146, -0.011]),
        ("Yolos", json!({"size": 40, "max_size": 60}), [32, 48], [-2.032, -1.896, 2.64, 2.166]),
        ("Detr", json!({"size": 20, "pad_size": 40}), [40, 40], [0.0, -1.773, 0.0, 0.0]),
        ("RTDetr", json!({"size": [6, 8]}), [6, 8], [0.173, 0.227, 1.0, 0.859]),
        ("Owlv2", json!({"size": 10}), [10, 10], [-1.301, -0.912, 2.008, -1.752]),
        ("Sam", json!({"size": {"longest_edge": 20}, "pad_size": 20}), [20, 20], [-1.844, -1.563, 2.64, 0.0]),
        ("DPT", json!({"size": 28, "keep_aspect_ratio": true, "ensure_multiple_of": 14}), [28, 42], [-0.953, -0.929, 1.0, 0.882]),
        ("Donut", json!({"size": [20, 30]}), [30, 20], [-0.875, -1.0, 1.0, -1.0]),
        ("Swin2SR", json!({}), [32, 56], [0.02, 0.031, 1.0, 0.941]),
    ];
    for (class, config, [height, width], expected) in cases {
        write_processor(&shell, class, config);
        let tensor = read(&shell, "");
        assert_eq!(tensor.shape(), [1, 3, height, width], "{class}");
        let (values, [y, x]) = (tensor.to_floats(), [height / 2, width / 2]);
        let found = [[0, y, 1], [1, 1, x], [2, y, x], [1, height - 1, width - 1]]
            .map(|[channel, y, x]| values[(channel * height + y) * width + x]);
        // One level of 255, in units of ImageNet's deviation.
        let is_close = |(found, expected): (&f64, f64)| (found - expected).abs() < 0.0185;
        assert!(found.iter().zip(expected).all(is_close), "{class}: {found:?}");
    }
}

#[test]
fn a_class_is_found_under_each_of_its_names() {
    let shell = shell();
    let sizes = json!({ "size": 14, "crop_size": 14 });
    write_processor(&shell, "Levit", sizes.clone());
    let expected = read(&shell, "");
    let with = |key: &str, name: &str| {
        let mut config = sizes.clone();
        config[key] = name.into();
        config
    };
    for (key, name) in [
        ("image_processor_type", "LevitImageProcessorFast"),
        ("feature_extractor_type", "LevitFeatureExtractor"),
        ("processor_class", "LevitProcessor"),
    ] {
        shell.write(PREPROCESSOR, with(key, name).to_string());
        assert_eq!(read(&shell, ""), expected, "{name}");
    }
    shell.write(PREPROCESSOR, sizes.to_string());
    shell.fails("open.onnx --input ramp.png", 2, &["names no class", "--preset"]);
    shell.write("config.json", r#"{"model_type": "levit"}"#);
    assert_eq!(read(&shell, ""), expected);

    write_processor(&shell, "ViT", json!({}));
    shell.write("processor_config.json", r#"{"processor_class": "CLIPProcessor"}"#);
    assert_eq!(read(&shell, "").shape(), [1, 3, 224, 224]);
    let nested = json!({ "image_processor": with("image_processor_type", "LevitImageProcessor") });
    shell.write("processor_config.json", nested.to_string());
    assert_eq!(read(&shell, ""), expected);
}

#[test]
fn what_is_unknown_is_refused_until_flags_say_everything() {
    let shell = shell();
    let expected = read(&shell, " --preset inception --resize 4x3");
    for (class, config, cause) in [
        ("Qwen2VL", json!({}), "Qwen2VLImageProcessor"),
        ("ViT", json!({ "do_sharpen": true }), "do_sharpen"),
        ("ViT", json!({ "antialias": false }), "antialias"),
        ("ViT", json!({ "crop_pct": 0.9 }), "crop_pct"),
        ("ViT", json!({ "resample": 5 }), "resample cannot be 5"),
        ("ViT", json!({ "size": { "longest_edge": 9 } }), "cannot resize"),
        ("CLIP", json!({ "auto_map": { "AutoImageProcessor": "own.Own" } }), "own.Own"),
        ("Donut", json!({ "do_align_long_axis": true }), "do_align_long_axis"),
    ] {
        write_processor(&shell, class, config);
        for flags in ["", " --resize 4x3", " --mean 0.5 --std 0.5"] {
            let advice = [PREPROCESSOR, cause, "--preset", "--resize", "--mean"];
            shell.fails(&format!("open.onnx --input ramp.png{flags}"), 2, &advice);
        }
        assert_eq!(read(&shell, " --resize 4x3 --mean 0.5 --std 0.5"), expected);
    }
    assert_eq!(read(&shell, " --preset inception --resize 4x3"), expected);
    shell.write("processor_config.json", "{");
    shell.fails("open.onnx --input ramp.png", 2, &["processor_config.json", "truncated"]);
}

#[test]
fn a_float_rgb_input_needs_a_recipe_and_labels_are_none() {
    let shell = shell();
    shell.write("labels.txt", "a class\n".repeat(1000));
    for (ty, likely) in [
        ("f32[1,3,224,224]", "--preset imagenet"),
        ("f32[n,299,299,3]", "--preset inception"),
        ("f16[1,3,640,640]", "--preset unit"),
        ("f32[n,h,w,4]", "1 or 3 channels"),
    ] {
        shell.write("model.onnx", Onnx::new(17).input("x", ty).output("x").bytes());
        shell.fails("model.onnx --input ramp.png --labels labels.txt", 2, &[likely]);
    }
    assert_eq!(shell.read_as("f32[1,1,h,w]", "ramp.png").shape(), [1, 1, 31, 50]);
    assert_eq!(shell.read_as("u8[1,h,w,3]", "ramp.png").as_bytes()[..6], [0, 0, 255, 5, 0, 255]);
}

#[test]
fn a_recipe_is_never_cropped_to_fit_a_smaller_input() {
    let shell = shell();
    write_processor(&shell, "ViT", json!({ "size": 8 }));
    let expected = read(&shell, "");
    write_processor(&shell, "ViT", json!({ "size": 12 }));
    assert_eq!(shell.read_as("f32[1,3,8,8]", "ramp.png --resize 8x8"), expected);
    shell.fails("identity.onnx --input ramp.png", 2, &["would be 12x12", "--resize 8x8"]);
}

#[test]
fn timm_s_border_keeps_the_whole_picture() {
    let shell = shell();
    let timm = json!({
        "input_size": [3, 50, 50], "crop_pct": 1.0, "crop_mode": "border", "mean": [0.2, 0.2, 0.2],
    });
    shell.write("config.json", json!({ "pretrained_cfg": timm }).to_string());
    let tensor = shell.read_as("u8[1,h,w,3]", "ramp.png");
    let pixel = |x: usize, y: usize| &tensor.as_bytes()[3 * (50 * y + x)..][..3];
    assert_eq!([pixel(1, 8), pixel(1, 9), pixel(49, 39)], [[51; 3], [5, 0, 255], [245, 240, 255]]);
}

#[test]
fn a_pixel_mask_covers_the_picture_and_not_its_padding() {
    let shell = shell();
    let mask = |ty: &str| {
        let model = Onnx::new(17).input("pixel_values", "f32[n,3,h,w]").input("pixel_mask", ty);
        shell.write("model.onnx", model.output("pixel_mask").bytes());
        shell.run("model.onnx --input ramp.png --output-dir out --output-format json")
    };
    let saved = || {
        serde_json::from_slice::<Value>(&std::fs::read(shell.path("out/output_0.json")).unwrap())
            .unwrap()
    };
    write_processor(&shell, "Detr", json!({ "size": [1, 2], "pad_size": [2, 3] }));
    mask("i64[n,h,w]");
    assert_eq!(saved(), json!([[[1, 1, 0], [0, 0, 0]]]));
    assert_mentions(mask("i64[n,2,2]").err, &["error", "its mask is 2x2"]);
    write_processor(&shell, "Detr", json!({ "size": [1, 2] }));
    mask("i64[n,2,2]");
    assert_eq!(saved(), json!([[[1, 1], [1, 1]]]));
}
