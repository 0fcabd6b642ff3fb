#![no_main]

use knok_run_ir::archive::Archive;
use knok_run_ir::mapped::Mapped;
use knok_run_runtime::bundle::{Bundle, Original};

libfuzzer_sys::fuzz_target!(init: knok_run_fuzz::lower_limits(), |bytes: &[u8]| {
    drop(Archive::open(&Mapped::in_memory(bytes.to_vec())).and_then(|archive| archive.first()));
    // Checksums would stop nearly every mutation. An embedded bundle has only its first one checked.
    let Some(Ok(bundle)) = sealed(bytes).map(Bundle::embedded) else { return };
    if let Ok(Original::Graph(graph)) = bundle.original() {
        drop(graph.to_string());
    }
    drop(bundle.side_files());
    for backend in bundle.backends() {
        drop(bundle.program(Some(backend), None));
    }
});

/// With the right hash in the first entry of the table.
fn sealed(bytes: &[u8]) -> Option<Vec<u8>> {
    let number = |at: usize| Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let first = bytes.get(number(48)?..)?.get(..number(56)?)?;
    Some([&bytes[..16], blake3::hash(first).as_bytes(), &bytes[48..]].concat())
}
