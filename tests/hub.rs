//! `hf:` addresses, against a server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use knok_run_ir::archive::Blob;
use onnx_protobuf::tensor_proto::DataLocation;
use onnx_protobuf::{StringStringEntryProto, TensorProto};
use serde_json::json;

use crate::support::onnx::{Onnx, tensor_proto};
use crate::support::shell::Shell;
use crate::support::{assert_mentions, row};

/// Serves the repository `owner/repo`, and returns a shell that knows no other hub.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> Shell {
    let (listener, mut shell) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shell::new());
    shell.variables.extend([
        ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap()).into()),
        ("NO_PROXY", "127.0.0.1".into()),
        ("HF_HUB_OFFLINE", "0".into()),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1".into()),
    ]);
    shell.set("HF_HUB_CACHE", "hub");
    let names = Vec::from_iter(files.iter().map(|(name, _)| json!({ "rfilename": name })));
    let listing = json!({ "id": "owner/repo", "siblings": names }).to_string().into_bytes();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).concat();
            let path = request.split(' ').nth(1).unwrap_or_default();
            let file = files.iter().find(|(name, _)| {
                path.starts_with("/owner/repo/resolve/") && path.splitn(6, '/').nth(5) == Some(name)
            });
            let listed = path.starts_with("/api/models/owner/repo").then_some(&listing);
            let (status, body) =
                file.map(|own| &own.1).or(listed).map_or((404, &[][..]), |own| (200, own));
            let (tag, commit, length) =
                (Blob::new(body.to_vec()).digest(), "a".repeat(40), body.len());
            let head = format!(
                "HTTP/1.1 {status} -\r\nETag: \"{tag}\"\r\nX-Repo-Commit: {commit}\r\n\
                 Content-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            let body = if request.starts_with("HEAD") { &[] } else { body };
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    shell
}

/// It looks each token up in a table of six scores, which lies in `location`.
fn model(location: &str) -> Vec<u8> {
    let entry = StringStringEntryProto {
        key: "location".into(),
        value: location.into(),
        ..Default::default()
    };
    let table = TensorProto {
        raw_data: Vec::new(),
        data_location: DataLocation::EXTERNAL.into(),
        external_data: vec![entry],
        ..tensor_proto("table", &row(&[0.0; 6]))
    };
    let model = Onnx::new(17).input("input_ids", "i64[1,n]").initializer(table);
    model.nodes("y = Gather(table, input_ids)").output("y").bytes()
}

#[test]
fn a_model_comes_with_its_data_and_side_files_and_then_works_offline() {
    let mut shell = serve(vec![
        ("onnx/model.onnx", model("table.bin")),
        ("onnx/table.bin", row(&[0.0, 1.0, 2.0, 3.0, 40.0, 5.0]).as_bytes().into()),
        ("tokenizer.json", crate::sentences::tokenizer().into()),
        ("config.json", br#"{"id2label": {"0": "start", "1": "word", "2": "end"}}"#.into()),
    ]);
    let expected = json!({ "class": 1, "label": "word", "score": 40.0 });
    assert_eq!(shell.json("hf:owner/repo --text hello")["outputs"][0]["top"][0], expected);
    shell.variables.extend([("HF_HUB_OFFLINE", "1".into())]);
    assert_eq!(
        shell.json("hf:owner/repo/onnx/model.onnx --text hello")["outputs"][0]["top"][0],
        expected
    );
    shell.fails("hf:owner/other", 2, &["HF_HUB_OFFLINE"]);
}

#[test]
fn what_cannot_be_fetched_is_named() {
    let shell = serve(vec![("a.onnx", model("absent.bin")), ("b.onnx", model("../../outside"))]);
    shell.fails("hf:owner/repo", 2, &["name one of [\"a.onnx\", \"b.onnx\"]"]);
    shell.fails("hf:owner/repo/a.onnx", 2, &["has no \"absent.bin\""]);
    shell.fails("hf:owner/repo/b.onnx", 2, &["outside its folder"]);
    shell.fails("hf:owner/repo/c.knok", 2, &["native code"]);
    shell.fails("hf:owner/absent", 2, &["hf:owner/absent", "not found"]);
    for address in ["hf:owner", "hf:owner/", "hf:owner/repo/../x"] {
        assert_mentions(shell.run(address).err, &["expected hf:OWNER/REPO"]);
    }
}
