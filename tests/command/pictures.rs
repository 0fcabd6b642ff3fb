//! From a picture to a label, and from an output to a picture.

use image::{ImageEncoder, Rgb, RgbImage};
use serde_json::{Value, json};

use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_close, assert_mentions, floats, row};

const DIGITS: [&str; 10] =
    ["zéro", "one", "two", "three", "four", "five", "six", "se ven", "eight", "nine"];

#[test]
fn pictures_are_read_as_a_viewer_shows_them() {
    let shell = Shell::new();
    let grey = image::open(shell.path("seven.png")).unwrap();
    grey.to_rgb8().save(shell.path("colour.JPG")).unwrap();
    grey.to_luma16().save(shell.path("deep.png")).unwrap();
    let ink = |x, y| image::Rgba([0, 0, 0, 255 - grey.as_luma8().unwrap()[(x, y)][0]]);
    image::RgbaImage::from_fn(grey.width(), grey.height(), ink)
        .save(shell.path("clear.webp"))
        .unwrap();
    for picture in ["colour.JPG", "deep.png", "clear.webp"] {
        assert_eq!(shell.class("digits.onnx", picture), 7, "{picture}");
    }

    image::RgbImage::from_raw(2, 1, vec![255, 0, 0, 0, 51, 255])
        .unwrap()
        .save(shell.path("two.png"))
        .unwrap();
    assert_eq!(
        shell.read_as("f32[n,3,h,w]", "two.png --preset unit"),
        floats(&[1, 3, 1, 2], &[1.0, 0.0, 0.0, 0.2, 0.0, 1.0])
    );
    assert_eq!(shell.read_as("u8[1,h,w,3]", "two.png").as_bytes(), [255, 0, 0, 0, 51, 255]);
}

/// Red counts the columns and green the rows.
fn grid(shell: &Shell, width: u32, height: u32) {
    let picture = RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 255]));
    picture.save(shell.path("grid.png")).unwrap();
}

#[test]
fn a_photo_is_turned_as_its_exif_says() {
    let shell = Shell::new();
    let lying = image::open(shell.path("seven.png")).unwrap().rotate270().to_rgb8();
    let turn_right = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut bytes = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new_with_quality(&mut bytes, 95);
    encoder.set_exif_metadata(turn_right.to_vec()).unwrap();
    encoder.encode_image(&lying).unwrap();
    shell.write("turned.jpg", &bytes);
    lying.save(shell.path("lying.jpg")).unwrap();
    assert_eq!(shell.class("digits.onnx", "turned.jpg"), 7);
    assert_ne!(shell.class("digits.onnx", "lying.jpg"), 7);

    shell.write("misnamed.png", [&bytes[..], b"what a phone appends"].concat());
    assert_eq!(shell.class("digits.onnx", "misnamed.png"), 7);
    shell.write("cut.jpg", &bytes[..bytes.len() - 40]);
    shell.fails("digits.onnx --input cut.jpg", 2, &["cut.jpg", "truncated"]);
}

#[test]
fn flags_resize_crop_and_normalise_and_that_is_said() {
    let shell = Shell::new();
    grid(&shell, 7, 4);
    let flags = "grid.png --crop 2x1 --scale 255 --mean 1,0,55 --std 2,1,100";
    assert_close(
        &shell.read_as("f32[1,3,h,w]", flags),
        &floats(&[1, 3, 1, 2], &[0.5, 1.0, 2.0, 2.0, 2.0, 2.0]),
    );
    assert_mentions(
        shell.succeeds(&format!("identity.onnx --input {flags}")).err,
        &[
            "a 7x4 picture, cropped to 2x1, RGB from 0 to 255",
            "[1.0, 0.0, 55.0]",
            "[2.0, 1.0, 100.0]",
        ],
    );
    assert_eq!(shell.read_as("u8[1,h,w,3]", "grid.png --crop 1 --bgr").as_bytes(), [255, 2, 3]);
    assert_eq!(shell.read_as("f32[n,c,h,w]", "grid.png --resize 8").shape(), [1, 3, 8, 14]);
    assert_eq!(shell.read_as("f32[n,c,h,w]", "grid.png --resize 5x9").shape(), [1, 3, 9, 5]);
    let blue = shell.read_as("f32[n,c,h,w]", "grid.png --preset imagenet");
    assert_eq!(blue.shape(), [1, 3, 224, 224]);
    assert!((blue.to_floats().last().unwrap() - (1.0 - 0.406) / 0.225).abs() < 1e-6);

    shell.fails("identity.onnx --input grid.png --crop 5", 2, &["5x5 cannot be cropped from 7x4"]);
    shell.fails("identity.onnx --input grid.png --std 0", 2, &["cannot be zero"]);
    shell.fails("identity.onnx --input grid.png --resize 99999", 2, &["(pixels)"]);
    shell.fails(
        "identity.onnx --input grid.png --limit pixels=27",
        2,
        &["7x4 is past the limit of 27"],
    );
    shell.fails("digits.onnx --input grid.png --preset clip", 2, &["a grey input takes one"]);
    shell.fails("digits.onnx --input grid.png --resize 20 --crop 8", 2, &["the input takes 16x16"]);
}

#[test]
fn the_model_s_own_files_say_how_and_flags_override_them() {
    let shell = Shell::new();
    grid(&shell, 7, 4);
    let read = |flags: &str| shell.read_as("f32[n,3,h,w]", &format!("grid.png{flags}"));
    let timm =
        json!({ "input_size": [3, 2, 2], "crop_pct": 0.5, "mean": [0, 0, 0], "std": [1, 1, 0.25] });
    shell.write("config.json", json!({ "pretrained_cfg": timm }).to_string());
    assert_eq!(read(""), read(" --preset unit --crop 2 --std 1,1,0.25"));

    let own = json!({
        "size": { "shortest_edge": 4 }, "crop_size": { "height": 1, "width": 2 },
        "do_rescale": false, "image_mean": [0, 0, 5], "image_std": 0.5,
    });
    shell.write("preprocessor_config.json", format!("\u{feff}{own:#}").replace('\n', "\r\n"));
    assert_close(&read(""), &floats(&[1, 3, 1, 2], &[4.0, 6.0, 2.0, 2.0, 500.0, 500.0]));
    assert_close(&read(" --std 1"), &floats(&[1, 3, 1, 2], &[2.0, 3.0, 1.0, 1.0, 250.0, 250.0]));
    assert_eq!(read(" --preset unit").shape(), [1, 3, 4, 7]);

    shell.write("onnx/model.onnx", std::fs::read(shell.path("identity.onnx")).unwrap());
    shell.write("preprocessor_config.json", r#"{"size": 3, "do_normalize": false}"#);
    assert_mentions(
        shell.succeeds("onnx/model.onnx --input grid.png").err,
        &["resized to 3x3", "by \"preprocessor_config.json\""],
    );
    shell.write("preprocessor_config.json", r#"{"size": "large"}"#);
    shell.fails(
        "identity.onnx --input grid.png",
        2,
        &["preprocessor_config.json", "size cannot be"],
    );
}

#[test]
fn labels_are_read_in_each_form_that_people_keep() {
    let shell = Shell::new();
    let by = |entry: fn(usize, &str) -> (String, Value)| {
        Value::from_iter(DIGITS.iter().enumerate().rev().map(|(class, name)| entry(class, name)))
    };
    let numbered = by(|class, name| (class.to_string(), name.into()));
    let wide = format!("\u{feff}{}", DIGITS.join("\r\n"));
    let files: [(&str, Vec<u8>); 7] = [
        ("plain.txt", DIGITS.join("\n").into()),
        ("windows.txt", format!("{wide}\r\n\r\n").into()),
        ("wide.txt", wide.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("list.json", json!(DIGITS).to_string().into()),
        (
            "keras.json",
            by(|class, name| (class.to_string(), json!(["n0", name]))).to_string().into(),
        ),
        ("inverse.json", by(|class, name| (name.to_owned(), class.into())).to_string().into()),
        ("config.json", json!({ "id2label": numbered }).to_string().into()),
    ];
    let best = |flags: &str| {
        let report = shell.json(&format!("digits.onnx --input seven.png {flags}"));
        let top = report["outputs"][0]["top"].as_array().unwrap();
        Value::from_iter(top.iter().map(|best| best["label"].clone()))
    };
    assert_eq!(best("--top 2"), json!([null, null]));
    for (name, bytes) in files {
        shell.write(name, bytes);
        assert_eq!(best(&format!("--labels {name} --top 2")), json!(["se ven", "nine"]), "{name}");
    }
    assert_eq!(best("--top 99").as_array().unwrap().iter().filter(|own| *own == "zéro").count(), 1);

    for (name, bytes, cause) in [
        (
            "more.txt",
            format!("background\n{}", DIGITS.join("\n")).as_bytes(),
            "there are 11 labels",
        ),
        ("latin.txt", b"z\xe9ro", "not UTF-8"),
        ("gap.json", br#"{"0": "a", "2": "c"}"#, "class 1 has no label"),
        ("cut.json", br#"["a", "#, "truncated"),
        ("none.txt", b"", "empty"),
    ] {
        shell.write(name, bytes);
        shell.fails(&format!("digits.onnx --input seven.png --labels {name}"), 2, &[cause]);
    }
}

#[test]
fn each_row_of_a_batch_is_ranked_and_a_label_stays_text() {
    let shell = Shell::new();
    shell.write("model.onnx", Onnx::new(17).input("x", "f32[n,2]").output("x").bytes());
    shell.write("x.json", "[[1, 2], [4, 3]]");
    shell.write("labels.txt", "no\n\u{1b}[2Jहाँ");
    let arguments = "model.onnx --input x.json --labels labels.txt --top 1";
    let rows = &shell.json(arguments)["outputs"][0]["top_by_row"];
    assert_eq!([&rows[0][0]["class"], &rows[1][0]["class"]], [1, 0]);
    assert_mentions(shell.succeeds(arguments).out, &["class 1 \"\\u{1b}[2Jहाँ\" (2)"]);
}

#[test]
fn a_row_inside_a_sequence_is_ranked_too() {
    let shell = Shell::new();
    let model = Onnx::new(17).input("x", "f32[1,2]").nodes("y = SequenceConstruct(x)");
    shell.write("model.onnx", model.output("y").bytes());
    shell.write("x.json", "[[1, 2]]");
    let report = shell.json("model.onnx --input x.json");
    assert_eq!(report["outputs"][0]["sequence"][0]["top"][0]["class"], 1);
}

#[test]
fn a_folder_gives_a_line_for_each_file_and_goes_on_past_a_bad_one() {
    let shell = Shell::new();
    let picture = std::fs::read(shell.path("seven.png")).unwrap();
    for name in ["a é.png", "inner/c.PNG", ".hidden.png", "notes.txt"] {
        shell.write(&format!("in/{name}"), &picture);
    }
    shell.write("in/b.png", &picture[..picture.len() / 2]);
    let finished = shell.run("digits.onnx --input in --output-dir out");
    let lines: Vec<Value> = finished.out.lines().map(|line| line.parse().unwrap()).collect();
    let seen =
        lines.iter().map(|line| json!([line["input"], line["outputs"][0]["top"][0]["class"]]));
    assert_eq!(
        Value::from_iter(seen),
        json!([["in/a é.png", 7], ["in/b.png", null], ["in/inner/c.PNG", 7]])
    );
    assert_mentions(&lines[1]["error"], &["cannot decode"]);
    assert_mentions(finished.err, &["notes.txt", "error: \"b.png\"", "1 of 3 files failed"]);
    assert_eq!(finished.code, Some(2));
    assert!(shell.path("out/inner/c.PNG/output_0.npy").is_file());

    assert_eq!(
        shell.json("digits.onnx --input picture=in/inner")["results"][0]["input"],
        "in/inner/c.PNG"
    );
    std::fs::create_dir(shell.path("none")).unwrap();
    shell.fails("digits.onnx --input none", 2, &["has no file"]);
}

#[test]
fn an_output_is_saved_as_the_picture_that_it_holds() {
    let shell = Shell::new();
    RgbImage::from_fn(5, 4, |x, y| Rgb([60 * x as u8, 80 * y as u8, 9]))
        .save(shell.path("in.png"))
        .unwrap();
    for (ty, flags) in [
        ("f32[1,3,h,w]", " --preset unit"),
        ("f32[1,3,h,w]", " --preset inception"),
        ("f32[1,3,h,w]", " --scale 255"),
        ("u8[1,h,w,3]", ""),
    ] {
        shell.write("model.onnx", Onnx::new(17).input("x", ty).output("x").bytes());
        shell.succeeds(&format!(
            "model.onnx --input in.png --output-dir out --output-format png{flags}"
        ));
        let [found, expected] =
            ["out/output_0.png", "in.png"].map(|own| image::open(shell.path(own)).unwrap());
        assert_eq!(found, expected, "{ty}{flags}");
    }
    shell.write("row.onnx", Onnx::new(17).constant("y", row(&[1.0])).output("y").bytes());
    shell.fails("row.onnx --output-dir out --output-format png", 2, &["f32[1] is no picture"]);
}
