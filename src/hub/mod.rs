//! Models on Hugging Face, kept in the cache that its own clients use.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! let model = knok_run::import_onnx(knok_run::hub::fetch("Xenova/all-MiniLM-L6-v2")?)?;
//! # Ok(())
//! # }
//! ```

mod address;
mod checksum;
mod client;
mod offline;
mod online;
mod settings;
mod store;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::SideFiles;
use anyhow::{Context, Result, anyhow, ensure};
use knok_run_importer::onnx;

use crate::Error;
use crate::documents;
use crate::side_files::VOICE_CONFIG;
use address::{Address, is_inside};
use client::{Client, Unavailable};
use online::Online;
use store::{Fetched, Store};

const USUAL_MODELS: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// How long a question to the hub may take if the cache could answer too.
const BRIEF_WAIT: Duration = Duration::from_secs(3);
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

/// The files of one commit, each checked against its hash.
trait Snapshot {
    /// Nothing if the commit has no such file.
    fn get(&mut self, file: &str) -> Result<Option<PathBuf>>;

    fn lacks(&self, file: &str) -> String;

    /// The only ONNX file, if one `may_choose`. Otherwise an error that says which there are.
    fn other_model(&mut self, missing: &str, may_choose: bool) -> Result<String>;
}

/// Follows a download. By default each method does nothing.
pub trait Progress {
    /// So many bytes of `file` have come, of `total` if the hub has told it.
    fn downloading(&self, _file: &str, _bytes: u64, _total: Option<u64>) {}

    /// The download of `file` has ended, or has failed.
    fn finished(&self, _file: &str) {}

    /// Something that the user should know, such as that the cache stands in for the hub.
    fn note(&self, _message: &str) {}
}

impl Progress for () {}

/// Downloads `OWNER/REPO[@REVISION][/FILE]` with its external data and side files, and returns the
/// model's path. All files are of one commit, and are checked against their hashes.
pub fn fetch(address: &str) -> crate::Result<PathBuf> {
    fetch_with(address, &())
}

/// [`fetch`] that reports to `progress`.
pub fn fetch_with(address: &str, progress: &dyn Progress) -> crate::Result<PathBuf> {
    locate(address, progress).map_err(|cause| Error::Hub(format!("{cause:#}")))
}

fn locate(address: &str, progress: &dyn Progress) -> Result<PathBuf> {
    let address = Address::parse(address)?;
    let cache = settings::cache().context("this user has no home folder: set HF_HOME")?;
    let store = Store::new(&cache, &address.repository);
    let fetched = if settings::is_offline() {
        offline::fetch(&address, &store, None, progress).context("HF_HUB_OFFLINE is set")?
    } else {
        from_hub_or_cache(&address, &store, progress)?
    };
    Ok(store.path(&fetched.commit, &fetched.files[0]))
}

fn from_hub_or_cache(address: &Address, store: &Store, progress: &dyn Progress) -> Result<Fetched> {
    let mut patience = settings::timeout();
    if !offline::candidates(address, store).is_empty() {
        patience = patience.min(BRIEF_WAIT);
    }
    let (mut pauses, mut pinned) = (PAUSES_BEFORE_RETRIES.into_iter(), None);
    let start = Instant::now();
    loop {
        let client = Client::new(&address.repository, patience);
        let mut online = Online::new(&client, store, &address.revision, progress);
        let error = match gather(&mut online, address.file.as_deref()) {
            Ok(files) => {
                let fetched = Fetched { commit: online.finish()?, files };
                // A cache that is complete serves even if it cannot be written.
                let _ = store.mark_complete(address, &fetched);
                return Ok(fetched);
            }
            Err(error) => error,
        };
        pinned = online.answered_commit().or(pinned);
        let is_down = match error.downcast_ref() {
            Some(Unavailable::Down) => true,
            // Once the hub has named a commit, an older one is no answer to a refusal.
            Some(Unavailable::Denied) if pinned.is_none() => false,
            _ => return Err(error),
        };
        let lack = match offline::fetch(address, store, pinned.as_deref(), progress) {
            Ok(fetched) => {
                progress
                    .note(&format!("using commit {} from the cache: {error:#}", fetched.commit));
                return Ok(fetched);
            }
            Err(lack) => lack,
        };
        let Some(pause) =
            pauses.next().filter(|_| is_down && start.elapsed() < settings::timeout())
        else {
            return Err(anyhow!("{error:#}, and {lack:#}"));
        };
        std::thread::sleep(pause);
        patience = settings::timeout();
    }
}

/// The names of the model and of all files that come with it.
fn gather(snapshot: &mut impl Snapshot, wanted: Option<&str>) -> Result<Vec<String>> {
    let (model, path) = find_model(snapshot, wanted)?;
    let folder = model.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
    let (extension, mut names) = (documents::extension(model.as_ref()), vec![model.clone()]);

    // Repositories keep their ONNX files in `onnx/`, and the rest above it.
    let above = folder.strip_suffix("onnx/").filter(|own| own.is_empty() || own.ends_with('/'));
    let folders = [&*folder].into_iter().chain(above);
    let shared = || SideFiles::NAMES.iter().filter(|&&side| side != VOICE_CONFIG);
    let side_files = folders.flat_map(|folder| shared().map(move |side| format!("{folder}{side}")));
    let side_files = side_files.chain([format!("{model}.json")]);
    for name in side_files.chain((extension == "kir").then(|| format!("{model}.weights"))) {
        if snapshot.get(&name)?.is_some() {
            names.push(name);
        }
    }
    let data = match &*extension {
        "onnx" => onnx::outline(&path)?.external_files,
        _ => Vec::new(),
    };
    for location in data.iter().map(|location| location.trim_start_matches("./")) {
        ensure!(is_inside(location), "its external data {location:?} lies outside its folder");
        let name = format!("{folder}{location}");
        snapshot.get(&name)?.with_context(|| snapshot.lacks(&name))?;
        names.push(name);
    }
    Ok(names)
}

/// Its name in the repository, and its path here.
fn find_model(snapshot: &mut impl Snapshot, wanted: Option<&str>) -> Result<(String, PathBuf)> {
    let candidates = wanted.as_ref().map_or(&USUAL_MODELS[..], std::slice::from_ref);
    for &candidate in candidates {
        if let Some(path) = snapshot.get(candidate)? {
            return Ok((candidate.to_owned(), path));
        }
    }
    let only = snapshot.other_model(candidates[0], wanted.is_none())?;
    find_model(snapshot, Some(&only))
}
