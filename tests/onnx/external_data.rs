//! Weights in files beside the model.

use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use knok_run::Tensor;
use onnx_protobuf::tensor_proto::DataLocation;
use onnx_protobuf::{StringStringEntryProto, TensorProto};

use crate::support::onnx::{Onnx, run, tensor_proto};
use crate::support::{assert_mentions, counting, list, options, row};

/// A model that looks up `f32` elements in external weights.
pub fn look_up(length: i64, location: &str, offset: u64) -> Onnx {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
        ..Default::default()
    };
    let weights = TensorProto {
        dims: vec![length],
        data_location: DataLocation::EXTERNAL.into(),
        external_data: [("location", location), ("offset", &offset.to_string())].map(entry).into(),
        ..tensor_proto("w", &row(&[]))
    };
    Onnx::new(17).input("at", "i64[2]").initializer(weights).nodes("y = Gather(w, at)").output("y")
}

fn first_and_last(model: &Path) -> Vec<Tensor> {
    let session = knok_run::import_onnx(model).unwrap().compile_with(&options()).unwrap();
    run(&session, &[list(&[0, -1])])
}

#[test]
fn data_may_be_at_any_offset_of_a_file_in_a_subfolder() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("data")).unwrap();
    let bytes = [&[9; 3], counting(&[50]).as_bytes()].concat();
    std::fs::write(folder.path().join("data/w"), bytes).unwrap();
    let save = |offset| look_up(50, "./data/w", offset).save(folder.path());
    assert_eq!(first_and_last(&save(3)), [row(&[0.0, 49.0])]);
    assert_mentions(knok_run::import_onnx(save(4)).unwrap_err(), &["truncated"]);
    assert_mentions(look_up(50, "data/w", 3).import().unwrap_err(), &["from its path"]);
}

#[test]
fn a_location_outside_the_model_s_folder_is_refused_and_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let (inner, weights) = (folder.path().join("model"), folder.path().join("w"));
    std::fs::write(&weights, counting(&[2]).as_bytes()).unwrap();
    for location in ["../w", "a/../../w", weights.to_str().unwrap()] {
        let error = knok_run::import_onnx(look_up(2, location, 0).save(&inner)).unwrap_err();
        assert_mentions(error, &[&format!("{location:?} is outside")]);
    }
}

#[test]
fn the_links_of_hugging_face_s_cache_are_followed() {
    let folder = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (folder.path().join("blobs"), folder.path().join("snapshots/main"));
    look_up(50, "model.onnx_data", 0).save(&blobs);
    std::fs::write(blobs.join("5f2a"), counting(&[50]).as_bytes()).unwrap();
    std::fs::create_dir_all(&snapshot).unwrap();
    symlink("../../blobs/model.onnx", snapshot.join("model.onnx")).unwrap();
    symlink("../../blobs/5f2a", snapshot.join("model.onnx_data")).unwrap();
    assert_eq!(first_and_last(&snapshot.join("model.onnx")), [row(&[0.0, 49.0])]);
}

/// Under this limit on its heap, a process that copied the weights would fail.
#[test]
#[cfg(target_os = "linux")]
fn weights_past_two_gigabytes_are_mapped_and_not_copied() {
    const LENGTH: u64 = 600_000_000;
    let folder = tempfile::tempdir().unwrap();
    let file = std::fs::File::create(folder.path().join("w")).unwrap();
    file.write_all_at(&7.0_f32.to_le_bytes(), 4 * (LENGTH - 1)).unwrap();
    look_up(LENGTH as i64, "w", 0).save(folder.path());
    let at = protobuf::Message::write_to_bytes(&tensor_proto("", &list(&[0, -1]))).unwrap();
    std::fs::write(folder.path().join("at.pb"), at).unwrap();

    let output = std::process::Command::new("sh")
        .args(["-c", "ulimit -d 1500000 && exec \"$0\" model.onnx --input at.pb"])
        .arg(env!("CARGO_BIN_EXE_knok-run"))
        .current_dir(&folder)
        // A cache that cannot be written spares the disk a copy.
        .env("KNOK_CACHE_DIR", folder.path().join("w"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_mentions(String::from_utf8_lossy(&output.stdout), &["values  0 7\n"]);
}

#[test]
#[cfg(target_os = "linux")]
fn weights_are_hashed_again_only_when_their_file_has_changed() {
    // The usual folder may be on tmpfs, where no file is recorded.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (weights, model) = (folder.path().join("w"), look_up(5000, "w", 0).save(folder.path()));
    let options = options().cache_dir(folder.path());
    let last = || {
        let model = knok_run::import_onnx(&model).unwrap();
        let graph = model.graph().unwrap();
        let blob = knok_run_ir::text::named_constants(&graph)[0].blob();
        let was_known = knok_run_runtime::with_known_hashes(folder.path(), [blob], || {
            blob.known_digest().is_some()
        });
        (was_known, run(&model.compile_with(&options).unwrap(), &[list(&[-1, -1])]).remove(0))
    };
    // A file is remembered only once a further write would give it a later time.
    let settle = || std::thread::sleep(std::time::Duration::from_millis(2100));
    std::fs::write(&weights, counting(&[5000]).as_bytes()).unwrap();
    settle();
    assert_eq!([last(), last()], [false, true].map(|known| (known, row(&[4999.0; 2]))));

    // The size, the inode and the time of modification stay.
    let file = std::fs::File::options().write(true).open(&weights).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&7_f32.to_le_bytes(), 4 * 4999).unwrap();
    file.set_modified(modified).unwrap();
    assert_eq!(last(), (false, row(&[7.0; 2])));
    settle();
    assert_eq!([last(), last()], [false; 2].map(|known| (known, row(&[7.0; 2]))));
    drop(file);
    settle();
    assert_eq!([last(), last()], [false, true].map(|known| (known, row(&[7.0; 2]))));

    for record in folder.path().join("hashes").read_dir().unwrap() {
        let path = record.unwrap().path();
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace('1', "2")).unwrap();
    }
    assert_eq!(last(), (false, row(&[7.0; 2])));
}
