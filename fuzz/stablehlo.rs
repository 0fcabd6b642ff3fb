#![no_main]

use knok_run_importer::stablehlo::StableHloModel;
use knok_run_ir::Bindings;
use knok_run_ir::mapped::Mapped;

libfuzzer_sys::fuzz_target!(init: knok_run_fuzz::lower_limits(), |bytes: &[u8]| {
    let file = Mapped::in_memory(bytes.to_vec());
    if let Ok(Some(model)) = StableHloModel::read("model", &file, None) {
        model.import(&Bindings::new(), true).iter().for_each(knok_run_fuzz::check);
    }
});
