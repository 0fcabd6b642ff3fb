//! A model's side files as parts of an archive: a bundle, or the weights of a `.kir` file.

use std::collections::BTreeMap;

use knok_run_ir::archive::{Archive, ArchiveError, Blob};
use serde::{Deserialize, Serialize};

/// The files by name.
pub type Carried = BTreeMap<String, Blob>;

/// Their hashes by name, as the JSON in an archive's first part has them.
#[derive(Default, Serialize, Deserialize)]
pub struct SideFileList {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    side_files: BTreeMap<String, String>,
}

impl SideFileList {
    pub fn of(files: &Carried) -> Self {
        Self {
            side_files: files.iter().map(|(name, blob)| (name.clone(), blob.digest())).collect(),
        }
    }

    /// Empty if the part is a tensor.
    pub fn from_part(part: &Blob) -> Self {
        serde_json::from_slice(part.bytes()).unwrap_or_default()
    }

    pub fn to_part(&self) -> std::io::Result<Blob> {
        Ok(Blob::new(serde_json::to_vec(self)?))
    }

    pub fn resolve(&self, archive: &Archive) -> Result<Carried, ArchiveError> {
        self.side_files.iter().map(|(name, hash)| Ok((name.clone(), archive.get(hash)?))).collect()
    }
}
