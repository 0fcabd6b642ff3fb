#![no_main]

use knok_run_ir::archive::Blob;

libfuzzer_sys::fuzz_target!(init: knok_run_fuzz::lower_limits(), |bytes: &[u8]| {
    let Ok(source) = knok_run_importer::as_text(bytes) else { return };
    let graph = knok_run_ir::text::parse(&source, &|_| Ok(Blob::new(vec![1; 256])));
    graph.iter().for_each(knok_run_fuzz::check);
});
