//! An MLIR context that collects its diagnostics.

use std::cell::RefCell;

use melior::Context;
use melior::dialect::DialectRegistry;
use melior::ir::Location;

/// Runs `work` in a new context. It can read the diagnostics so far.
pub fn in_context<T>(work: impl FnOnce(&Context, &RefCell<Vec<Diagnostic>>) -> T) -> T {
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    let context = Context::new_with_registry(&registry, false);
    // A dialect that a type loads later would misread its operations that were made before.
    for dialect in [
        "arith", "cf", "func", "gpu", "linalg", "llvm", "math", "memref", "scf", "tensor", "vector",
    ] {
        context.get_or_load_dialect(dialect);
    }
    // IREE's own `flow` and `stream`.
    context.set_allow_unregistered_dialects(true);
    let diagnostics = RefCell::new(Vec::new());
    let handler = context.attach_diagnostic_handler(|diagnostic| {
        let (location, message) = (diagnostic.location(), diagnostic.to_string());
        let place = line_and_column(location);
        diagnostics.borrow_mut().push(Diagnostic {
            location: location.to_string(),
            place,
            message,
        });
        true
    });
    let result = work(&context, &diagnostics);
    context.detach_diagnostic_handler(handler);
    result
}

pub struct Diagnostic {
    pub location: String,
    pub place: Option<[usize; 2]>,
    pub message: String,
}

pub fn line_and_column(location: Location) -> Option<[usize; 2]> {
    if location.is_call_site() {
        return line_and_column(location.call_site_callee());
    }
    location.is_file_line_col_range().then(|| {
        [location.file_line_col_range_start_line(), location.file_line_col_range_start_column()]
    })
}
