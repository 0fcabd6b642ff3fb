//! Bytes named by their hash, and the file that holds a set of them.
//!
//! Bundles and the weights beside a `.kir` file are archives. `docs/formats.md` has the layout.

use std::collections::{BTreeMap, TryReserveError};
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};

use crate::mapped::{Mapped, Stamp, map_range};

const MAGIC: &[u8; 8] = b"\x89KNOK\r\n\x1a";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 16;
const ENTRY_BYTES: usize = 48;
const CHECKED_TOGETHER: usize = 4 << 20;

/// What IREE needs in order to use mapped memory without a copy.
const ALIGNMENT: usize = 64;

/// Shared bytes whose hash is computed at most once.
#[derive(Clone)]
pub struct Blob {
    bytes: Bytes,
    digest: Arc<OnceLock<blake3::Hash>>,
    /// The file that the bytes lie in, and where they start.
    place: Option<(Arc<Stamp>, usize)>,
}

impl Blob {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self::placed(bytes.into(), None)
    }

    pub(crate) fn placed(bytes: Bytes, place: Option<(Arc<Stamp>, usize)>) -> Self {
        Self { bytes, digest: Arc::default(), place }
    }

    pub fn place(&self) -> Option<(&Stamp, usize)> {
        self.place.as_ref().map(|(stamp, start)| (&**stamp, *start))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same bytes where IREE can use them in place: these, or else a copy.
    pub fn aligned(&self) -> Result<Self, TryReserveError> {
        if is_aligned(&self.bytes) {
            return Ok(self.clone());
        }
        let (mut copy, start) = aligned_room(self.bytes.len())?;
        copy.extend_from_slice(&self.bytes);
        Ok(Self { bytes: Bytes::from(copy).slice(start..), ..self.clone() })
    }

    /// The BLAKE3 hash, in hexadecimal.
    pub fn digest(&self) -> String {
        self.hash().to_string()
    }

    /// The hash, if that takes no reading.
    pub fn known_digest(&self) -> Option<String> {
        self.digest.get().map(ToString::to_string)
    }

    /// Takes `digest` for the hash of the bytes, and returns whether it is a hash at all.
    pub fn assume_digest(&self, digest: &str) -> bool {
        digest.parse().map(|hash| self.digest.get_or_init(|| hash)).is_ok()
    }

    /// Whether the bytes still have their hash. Those of a mapped file change with the file.
    pub fn is_unchanged(&self) -> bool {
        blake3::hash(&self.bytes) == *self.hash()
    }

    fn hash(&self) -> &blake3::Hash {
        self.digest.get_or_init(|| blake3::hash(&self.bytes))
    }
}

/// Whether IREE can use them in place.
pub fn is_aligned(bytes: &[u8]) -> bool {
    bytes.as_ptr().addr().is_multiple_of(ALIGNMENT)
}

/// A buffer that ends at an aligned place and has room for `length` more bytes, and that place.
pub fn aligned_room(length: usize) -> Result<(Vec<u8>, usize), TryReserveError> {
    let mut bytes = Vec::<u8>::new();
    bytes.try_reserve_exact(length.saturating_add(ALIGNMENT))?;
    let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    bytes.resize(start, 0);
    Ok((bytes, start))
}

/// Why an archive cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it was not written by knok-run")]
    Foreign,
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("it is truncated")]
    Truncated,
    #[error("it is damaged: a part is missing or does not match its checksum")]
    Damaged,
    #[error("it cannot be read: {0}")]
    Unreadable(io::Error),
}

/// An opened archive. Each part is checked against its hash when it is first asked for.
pub struct Archive {
    /// With the place in the file where each starts.
    parts: BTreeMap<String, (Blob, u64)>,
    first: Option<String>,
}

impl Archive {
    /// Whether `bytes` start like an archive.
    pub fn recognises(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    pub fn open(mapped: &Mapped) -> Result<Self, ArchiveError> {
        let file = &mapped.bytes;
        let mut table = file.strip_prefix(MAGIC).ok_or(ArchiveError::Foreign)?;
        let truncated = |_| ArchiveError::Truncated;
        let version = table.try_get_u32_le().map_err(truncated)?;
        if version != VERSION {
            return Err(ArchiveError::Version(version));
        }
        let mut archive = Self { parts: BTreeMap::new(), first: None };
        for _ in 0..table.try_get_u32_le().map_err(truncated)? {
            let mut hash = [0; 32];
            table.try_copy_to_slice(&mut hash).map_err(truncated)?;
            let start = table.try_get_u64_le().map_err(truncated)?;
            let end = start.saturating_add(table.try_get_u64_le().map_err(truncated)?);
            if end > file.len() as u64 {
                return Err(ArchiveError::Truncated);
            }
            let digest = blake3::Hash::from(hash).to_string();
            archive.first.get_or_insert_with(|| digest.clone());
            archive
                .parts
                .insert(digest, (mapped.blob(file.slice(start as usize..end as usize)), start));
        }
        Ok(archive)
    }

    pub fn get(&self, digest: &str) -> Result<Blob, ArchiveError> {
        let (blob, _) = self.parts.get(digest).ok_or(ArchiveError::Damaged)?;
        (blob.digest() == digest).then(|| blob.clone()).ok_or(ArchiveError::Damaged)
    }

    /// [`Self::get`] that reads through short-lived maps of the archive's `file`, so that the part does
    /// not become resident. Most rows of an embedding are never needed.
    pub fn get_apart(&self, digest: &str, file: &File) -> Result<Blob, ArchiveError> {
        let (blob, start) = self.parts.get(digest).ok_or(ArchiveError::Damaged)?;
        if blob.digest.get().is_none() {
            let (mut hasher, length) = (blake3::Hasher::new(), blob.bytes.len());
            for offset in (0..length).step_by(CHECKED_TOGETHER) {
                let window =
                    map_range(file, start + offset as u64, CHECKED_TOGETHER.min(length - offset));
                hasher.update(&window.map_err(ArchiveError::Unreadable)?);
            }
            blob.digest.get_or_init(|| hasher.finalize());
        }
        self.get(digest)
    }

    /// Takes the hash of each part as it is stated.
    pub fn trust(&self) {
        for (digest, (blob, _)) in &self.parts {
            blob.assume_digest(digest);
        }
    }

    /// All parts, unchecked.
    pub fn parts(&self) -> impl Iterator<Item = &Blob> {
        self.parts.values().map(|(blob, _)| blob)
    }

    /// The part that was written first.
    pub fn first(&self) -> Result<Blob, ArchiveError> {
        self.get(self.first.as_deref().ok_or(ArchiveError::Damaged)?)
    }

    /// Writes `parts` in order. Equal parts are stored once.
    pub fn write(out: &mut dyn Write, parts: &[Blob]) -> io::Result<()> {
        let mut seen = std::collections::HashSet::new();
        let parts: Vec<&Blob> = parts.iter().filter(|blob| seen.insert(*blob.hash())).collect();
        out.write_all(MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        out.write_all(&u32::try_from(parts.len()).map_err(io::Error::other)?.to_le_bytes())?;
        let mut end = HEADER_BYTES + ENTRY_BYTES * parts.len();
        let mut gaps = Vec::new();
        for blob in &parts {
            let start = end.next_multiple_of(ALIGNMENT);
            gaps.push(start - end);
            end = start + blob.bytes.len();
            out.write_all(blob.hash().as_bytes())?;
            out.write_all(&(start as u64).to_le_bytes())?;
            out.write_all(&(blob.bytes.len() as u64).to_le_bytes())?;
        }
        for (blob, gap) in parts.iter().zip(gaps) {
            out.write_all(&[0; ALIGNMENT][..gap])?;
            out.write_all(&blob.bytes)?;
        }
        Ok(())
    }
}
