//! Arrays, pictures, sentences and labels through the library, without the command.

use knok_run::picture::{self, PictureOptions, Preset};
use knok_run::text::Tokenizer;
use knok_run::{Error, Model, SideFiles, Tensor, arrays, labels};

use crate::support::{graph, integers, options, repository};

fn taking(ty: &str) -> Model {
    graph(&[ty], |_, x| Ok(x[0])).unwrap().into()
}

#[test]
fn a_picture_is_classified() {
    let model = knok_run::import_onnx(repository().join("models/digits.onnx")).unwrap();
    let (path, port) = (repository().join("models/seven.png"), &model.inputs()[0]);
    let seven = picture::read(&path, port, model.side_files(), &PictureOptions::default()).unwrap();
    let outputs = model.compile_with(&options()).unwrap().run_in_order([&seven.tensor]).unwrap();
    assert!(outputs[0].as_slice::<f32>().unwrap()[7] > 0.99);

    let png = picture::to_png(&seven.tensor).unwrap();
    let again = picture::from_bytes(&png.bytes, port, model.side_files(), &Default::default());
    assert!(
        again
            .unwrap()
            .tensor
            .to_floats()
            .iter()
            .zip(seven.tensor.to_floats())
            .all(|(a, b)| (a - b).abs() < 0.003)
    );

    let (colour, mut chosen) = (taking("f32[1,3,8,8]"), PictureOptions::default());
    let read = |chosen: &PictureOptions| {
        picture::read(&path, &colour.inputs()[0], &SideFiles::default(), chosen)
    };
    assert!(matches!(read(&chosen), Err(Error::Picture(_))));
    chosen.preset = Some(Preset::Inception);
    assert!(read(&chosen).unwrap().description.contains("the preset inception"));
}

#[test]
fn arrays_and_labels_are_read_and_written() {
    let (folder, wide) = (tempfile::tempdir().unwrap(), integers(&[2], &[3, 300]));
    assert_eq!(arrays::from_npy(&arrays::to_npy(&wide).unwrap()).unwrap(), wide);
    let convert = |ty| arrays::convert_for(wide.clone(), &taking(ty).inputs()[0]);
    assert_eq!(convert("i16[2]").unwrap(), Tensor::new([2], [3_i16, 300]).unwrap());
    assert!(matches!(convert("u8[2]"), Err(Error::Array(_))));

    let path = folder.path().join("file");
    std::fs::write(&path, arrays::to_json(&wide.clone().into()).unwrap()).unwrap();
    let (_, lists) = arrays::JsonArray::read(&path).unwrap().remove(0);
    assert_eq!(lists.to_value(&taking("i64[n]").inputs()[0]).unwrap().to_tensor().unwrap(), wide);
    assert!(matches!(labels::read(&path), Err(Error::Labels(_))));
    std::fs::write(&path, "cat\r\ndog\r\n").unwrap();
    assert_eq!(labels::read(&path).unwrap(), ["cat", "dog"]);
}

#[test]
fn sentences_become_padded_rows() {
    let folder = tempfile::tempdir().unwrap();
    let file = serde_json::json!({
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "unk_token": "?", "vocab": { "?": 0, "a": 1, "cat": 300, "[PAD]": 7 } },
    });
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    let tokenizer =
        Tokenizer::of_model(&SideFiles::of(folder.path().join("m.onnx")).unwrap()).unwrap();
    let encode = |ty| tokenizer.encode(&["a cat", "a"], &[], taking(ty).inputs());
    assert_eq!(
        encode("i64[n,m]").unwrap(),
        [("x0".to_owned(), integers(&[2, 2], &[1, 300, 1, 7]))]
    );
    assert_eq!(encode("i64[n,3]").unwrap()[0].1, integers(&[2, 3], &[1, 300, 7, 1, 7, 7]));
    for unfit in ["i64[n,1]", "u8[n,m]", "f32[n,m]"] {
        assert!(matches!(encode(unfit), Err(Error::Text(_))), "{unfit}");
    }
}
