//! Tells the forms in which a module is saved, and reads each.

use bytes::Bytes;
use knok_run_ir::mapped::Mapped;

use super::syntax::Module;
use super::{Result, bytecode, text};
use crate::ImportError;

/// Where the table of `jax.export`'s FlatBuffer lists the bytecode.
const EXPORTED_MODULE_FIELD: usize = 30;

/// Nothing for bytecode that is not portable.
pub(super) fn read(name: &str, file: &Mapped) -> Result<Option<Module>> {
    let refuse =
        |reason: &str| ImportError::Invalid(format!("{name:?} is no usable StableHLO: {reason}"));
    if let Some(bytes) = find_bytecode(&file.bytes) {
        return bytecode::parse(file, bytes).map_err(|reason| refuse(&reason));
    }
    let source = crate::as_text(&file.bytes).map_err(refuse)?;
    text::parse(name, &source).map(Some)
}

/// The file itself, or the module in what `Exported.serialize()` gives.
pub fn find_bytecode(file: &Bytes) -> Option<Bytes> {
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let follow = |at: usize| at.checked_add(word(at)? as usize);
    let exported = || {
        let table = follow(0)?;
        let fields = table.checked_add_signed(-(word(table)? as i32 as isize))?;
        let vector = follow(table + word(fields + EXPORTED_MODULE_FIELD)? as u16 as usize)?;
        let (start, length) = (vector + size_of::<u32>(), word(vector)? as usize);
        file.get(start..start + length).map(|module| file.slice_ref(module))
    };
    [file.clone()].into_iter().chain(exported()).find(|bytes| bytes.starts_with(bytecode::MAGIC))
}
