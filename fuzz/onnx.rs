#![no_main]

mod onnx_mutations;

use knok_run_importer::onnx::{Given, OnnxModel};
use knok_run_ir::Port;

libfuzzer_sys::fuzz_target!(init: knok_run_fuzz::lower_limits(), |bytes: &[u8]| {
    let Ok(model) = OnnxModel::parse(bytes.to_vec()) else { return };
    let sizes = Port::symbols(model.inputs()).into_iter().map(|name| (name.to_owned(), 2)).collect();
    for given in [Given::default(), Given { sizes, measures: true, ..Given::default() }] {
        model.import(&given).iter().for_each(knok_run_fuzz::check);
    }
});

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let changed = (seed % 4 > 0).then(|| onnx_mutations::mutate(&bytes[..size], seed)).flatten();
    match changed.filter(|changed| changed.len() <= most) {
        Some(changed) => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(bytes, size, most),
    }
});
