//! What the fuzzed readers share.

use knok_run_ir::archive::Blob;
use knok_run_ir::{Graph, Limit, text};

/// With low limits, whatever is slow or large has escaped them.
pub fn lower_limits() {
    Limit::FoldedElements.set(1 << 16);
    Limit::Nodes.set(1000);
}

/// A graph that a reader accepts must also survive as text.
pub fn check(graph: &Graph) {
    let constants = text::named_constants(graph);
    let weight = |digest: &str| {
        let mut blobs = constants.iter().map(|tensor| tensor.blob());
        blobs.find(|blob| blob.digest() == digest).map(Blob::clone).ok_or_else(String::new)
    };
    let printed = graph.to_string();
    if let Err(error) = text::parse(&printed, &weight) {
        panic!("{error}\n{printed}");
    }
}
