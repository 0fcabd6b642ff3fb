//! `hf:` addresses, against a server of the test's own.

use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use knok_run::Tensor;
use onnx_protobuf::tensor_proto::DataLocation;
use onnx_protobuf::{StringStringEntryProto, TensorProto};
use serde_json::json;

use crate::support::hub::{Files, Hub, Request, Response, etag};
use crate::support::onnx::{Onnx, tensor_proto};
use crate::support::{assert_mentions, row};

const FOLDER: &str = "hub/models--owner--repo";
const DATA: &str = "onnx/table of #1.bin";

/// It looks each token up in a table of six scores, which lies in `location`, and adds `term`.
fn model(location: &str, term: f32) -> Vec<u8> {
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
    let model = model.constant("term", Tensor::scalar(term));
    model.nodes("found = Gather(table, input_ids); y = Add(found, term)").output("y").bytes()
}

/// The graph, the data and the labels each tell their version.
fn files([graph, data, labels]: [u8; 3]) -> Files {
    let table = row(&[0.0, 1.0, 2.0, 3.0, 10.0 * f32::from(data), 5.0]);
    let config = json!({ "id2label": { "0": "start", "1": format!("v{labels}"), "2": "end" } });
    let files = [
        ("onnx/model.onnx", model("table of #1.bin", 100.0 * f32::from(graph))),
        (DATA, table.as_bytes().into()),
        ("tokenizer.json", crate::command::sentences::tokenizer().into()),
        ("config.json", config.to_string().into()),
    ];
    files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect()
}

fn serving(versions: [u8; 3]) -> Hub {
    let hub = Hub::new();
    hub.commit("main", files(versions));
    hub
}

/// Returns what it wrote to standard error.
#[track_caller]
fn assert_runs(hub: &Hub, address: &str, [graph, data, labels]: [u8; 3]) -> String {
    let done = hub.shell.succeeds(&format!("hf:owner/{address} --text hello --json"));
    let report: serde_json::Value = serde_json::from_str(&done.out).unwrap();
    let score = 100.0 * f64::from(graph) + 10.0 * f64::from(data);
    let expected = json!({ "class": 1, "label": format!("v{labels}"), "score": score });
    assert_eq!(report["outputs"][0]["top"][0], expected, "{}", done.err);
    done.err
}

fn answer_all(hub: &Hub, status: u16) {
    hub.spoil(move |_, response| *response = Response::new(status, "<html>"));
}

/// The cache as other clients write it.
fn write_snapshot(hub: &Hub, commit: &str, files: &Files) {
    for (name, content) in files {
        let (blob, up) = (etag(name, content), "../".repeat(2 + name.matches('/').count()));
        hub.shell.write(&format!("{FOLDER}/blobs/{blob}"), content);
        let link = hub.shell.path(&format!("{FOLDER}/snapshots/{commit}/{name}"));
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(format!("{up}blobs/{blob}"), link).unwrap();
    }
    hub.shell.write(&format!("{FOLDER}/refs/main"), commit);
}

#[test]
fn a_model_comes_with_its_data_and_side_files_and_then_works_offline() {
    let (mut hub, mut all) = (Hub::new(), files([1, 1, 1]));
    all.insert("processor_config.json".into(), "{}".into());
    let commit = hub.commit("main", all.clone());
    assert_runs(&hub, "repo", [1, 1, 1]);
    assert_eq!(
        std::fs::read(hub.shell.path(&format!("{FOLDER}/refs/main"))).unwrap(),
        commit.as_bytes()
    );
    for (name, content) in &all {
        let link = hub.shell.path(&format!("{FOLDER}/snapshots/{commit}/{name}"));
        assert!(link.read_link().unwrap().ends_with(format!("blobs/{}", etag(name, content))));
        assert_eq!(std::fs::read(link).unwrap(), *content);
    }
    let requests = std::mem::take(&mut hub.state().requests);
    assert!(requests.iter().any(|request| request.is_to_storage));
    assert!(requests.iter().all(|request| request.has_token != request.is_to_storage));

    assert_runs(&hub, "repo", [1, 1, 1]);
    assert_runs(&hub, &format!("repo@{commit}"), [1, 1, 1]);
    hub.shell.variables.push(("HF_HUB_OFFLINE", "1".into()));
    assert_runs(&hub, "repo/onnx/model.onnx", [1, 1, 1]);
    hub.shell.fails("hf:owner/other", 2, &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.state().requests.len(), 1);
}

#[test]
fn a_body_that_is_not_the_file_is_neither_run_nor_kept() {
    type Fault = fn(&mut Response);
    let faults: [(Fault, &str); 7] = [
        (|own| *own = Response::new(403, vec![b'x'; own.body.len()]), "403"),
        (|own| *own = Response::new(404, "gone"), "404"),
        (|own| *own = Response::new(503, "busy"), "503"),
        (|own| own.body[17] ^= 1, "hash"),
        (|own| own.body.truncate(20), "but 20 came"),
        (|own| own.body.push(0), "but more came"),
        (|own| *own = Response::new(200, "cut").with("Content-Length", 24), "not available"),
    ];
    for (name, content) in files([1, 1, 1]) {
        let hub = serving([1, 1, 1]);
        for (fault, words) in faults {
            let ending = name[name.len() - 9..].replace("#", "%23").replace(' ', "%20");
            hub.spoil(move |request, response| {
                if request.is_download && response.status == 200 && request.path.ends_with(&ending)
                {
                    fault(response);
                }
            });
            hub.shell.fails("hf:owner/repo --text hello", 2, &[&format!("{name:?}"), words]);
            let blobs = hub.shell.list(&format!("{FOLDER}/blobs"));
            assert!(!blobs.contains(&etag(&name, &content)) && blobs.len() < 4, "{blobs:?}");
        }
        answer_all(&hub, 403);
        hub.shell.fails("hf:owner/repo --text hello", 2, &["HF_TOKEN", "no complete copy"]);
        hub.mend();
        assert_runs(&hub, "repo", [1, 1, 1]);
    }
}

#[test]
fn a_side_file_that_fails_is_not_taken_for_absent() {
    let (hub, mut all) = (Hub::new(), files([1, 1, 1]));
    let commit = hub.commit("main", all.clone());
    all.remove("config.json");
    write_snapshot(&hub, &commit, &all);
    for status in [1, 401, 403, 429, 500] {
        hub.spoil(move |request, response| {
            if request.path.ends_with("/config.json") && response.status == 200 {
                *response = Response::new(status, "");
            }
        });
        hub.shell.fails("hf:owner/repo --text hello", 2, &["cannot download \"config.json\""]);
    }
    hub.mend();
    assert_runs(&hub, "repo", [1, 1, 1]);
}

#[test]
fn a_cache_that_holds_a_wrong_body_is_refused_and_healed() {
    let (hub, all) = (Hub::new(), files([1, 1, 1]));
    write_snapshot(&hub, &hub.commit("main", all.clone()), &all);
    answer_all(&hub, 503);
    assert_runs(&hub, "repo", [1, 1, 1]);
    for (name, content) in &all {
        // The file is now old enough for its hash to be recorded.
        assert_runs(&hub, "repo", [1, 1, 1]);
        let blob = format!("{FOLDER}/blobs/{}", etag(name, content));
        hub.shell.write(&blob, vec![b'x'; content.len()]);
        answer_all(&hub, 403);
        hub.shell.fails("hf:owner/repo --text hello", 2, &[&format!("{name:?} is damaged")]);
        hub.mend();
        assert_mentions(assert_runs(&hub, "repo", [1, 1, 1]), &["fetched again"]);
    }
}

#[test]
fn all_files_come_from_one_commit() {
    let hub = serving([1, 1, 1]);
    assert_runs(&hub, "repo", [1, 1, 1]);
    for versions in [[1, 2, 1], [2, 2, 1], [2, 2, 2]] {
        hub.commit("main", files(versions));
        assert_runs(&hub, "repo", versions);
    }
    hub.commit("main", files([3, 3, 3]));
    let landing = hub.commit("next", files([4, 4, 4]));
    hub.state().lands = Some(landing);
    assert_runs(&hub, "repo", [3, 3, 3]);
    assert_runs(&hub, "repo", [4, 4, 4]);

    hub.commit("main", files([5, 5, 5]));
    hub.spoil(|request, response| {
        if !request.path.contains("/main/") {
            response.headers.insert("X-Repo-Commit", "f".repeat(40));
        }
    });
    hub.shell.fails("hf:owner/repo", 2, &["was asked for commit"]);
}

#[test]
fn the_last_complete_commit_serves_while_the_hub_is_down() {
    let mut hub = Hub::new();
    let first = hub.commit("main", files([1, 1, 1]));
    assert_runs(&hub, "repo", [1, 1, 1]);
    hub.commit("refs/pr/1", files([9, 9, 9]));
    assert_runs(&hub, "repo@refs/pr/1", [9, 9, 9]);
    let second = hub.commit("main", files([2, 2, 2]));
    let is_data = |request: &Request| request.is_to_storage && request.path.ends_with(".bin");
    hub.spoil(move |request, response| {
        response.status = if is_data(request) { 502 } else { response.status }
    });
    assert_mentions(assert_runs(&hub, "repo", [1, 1, 1]), &[&first, "502"]);
    hub.spoil(move |request, response| {
        response.status = if is_data(request) { 403 } else { response.status }
    });
    hub.shell.fails("hf:owner/repo", 2, &["403"]);

    // Another client has moved the ref, and has all of the new commit but its labels.
    let mut part = files([2, 2, 2]);
    part.remove("config.json");
    write_snapshot(&hub, &second, &part);
    for status in [0, 1, 200, 403, 429, 503] {
        answer_all(&hub, status);
        let start = Instant::now();
        assert_mentions(assert_runs(&hub, "repo", [1, 1, 1]), &[&first]);
        assert!(start.elapsed() < Duration::from_secs(30), "{status}");
    }
    // The port of a connection's own end is taken, and has no listener.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let end = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let refusing = format!("http://{}", end.local_addr().unwrap());
    hub.shell.variables.push(("HF_ENDPOINT", refusing.into()));
    assert_runs(&hub, "repo", [1, 1, 1]);
}

#[test]
fn a_revision_is_a_branch_a_tag_a_commit_or_a_pull_request() {
    let hub = serving([1, 1, 1]);
    let commit = hub.commit("v1.0", files([2, 2, 2]));
    hub.commit("refs/pr/7", files([3, 3, 3]));
    hub.commit("team/wip", files([4, 4, 4]));
    let addresses = [
        ("repo@main", 1),
        ("old-name", 1),
        ("repo@v1.0", 2),
        ("repo@v1.0/onnx/model.onnx", 2),
        (&format!("repo@{commit}/onnx/model.onnx"), 2),
        ("repo@refs/pr/7", 3),
        ("repo@refs/pr/7/onnx/model.onnx", 3),
        ("repo@team/wip", 4),
        ("repo@team%2Fwip/onnx/model.onnx", 4),
        ("repo/onnx/model.onnx@team/wip", 4),
    ];
    for _ in ["up", "down"] {
        for (address, version) in addresses {
            assert_runs(&hub, address, [version; 3]);
        }
        answer_all(&hub, 503);
    }
    hub.mend();
    hub.shell.fails("hf:owner/repo@v2", 2, &["@v2", "not found"]);
}

#[test]
fn the_only_onnx_file_is_found_also_where_the_hub_tells_no_sizes() {
    let (hub, mut all) = (Hub::new(), files([1, 1, 1]));
    let graph = all.remove("onnx/model.onnx").unwrap();
    all.insert("onnx/net@2x.onnx".into(), graph);
    hub.commit("main", all);
    hub.spoil(|_, response| {
        response
            .headers
            .extend(["Content-Length", "X-Linked-Size"].map(|own| (own, String::new())));
    });
    assert_runs(&hub, "repo", [1, 1, 1]);
    assert_runs(&hub, "repo/onnx/net@2x.onnx", [1, 1, 1]);
    answer_all(&hub, 503);
    assert_runs(&hub, "repo", [1, 1, 1]);
}

#[test]
fn what_cannot_be_fetched_is_named() {
    let hub = Hub::new();
    let models = [("a.onnx", "absent.bin"), ("b.onnx", "../../outside"), ("../c.onnx", "")];
    hub.commit("main", models.map(|(name, data)| (name.to_owned(), model(data, 0.0))).into());
    let shell = &hub.shell;
    shell.fails("hf:owner/repo", 2, &["name one of [\"a.onnx\", \"b.onnx\"]"]);
    shell.fails("hf:owner/repo/a.onnx", 2, &["has no \"absent.bin\""]);
    shell.fails("hf:owner/repo/b.onnx", 2, &["outside its folder"]);
    shell.fails("hf:owner/repo/c.knok", 2, &["native code"]);
    shell.fails("hf:owner/absent", 2, &["hf:owner/absent", "not found"]);
    for address in ["owner", "owner/", "owner/repo/../x", "owner/repo@", "owner/repo@..%2Fx"] {
        assert_mentions(shell.run(&format!("hf:{address}")).err, &["expected hf:OWNER/REPO"]);
    }
    for (header, words) in [("X-Repo-Commit", "names the commit"), ("X-Linked-Etag", "no hash")] {
        hub.spoil(move |_, response| drop(response.headers.insert(header, "../../../x".into())));
        shell.fails("hf:owner/repo/a.onnx", 2, &[words]);
    }
    assert_eq!(shell.list("."), ["digits.onnx", "hub", "seven.png"]);
}
