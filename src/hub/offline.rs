//! The files of a commit that is in the cache.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::Progress;
use super::address::Address;
use super::store::{Cached, Fetched, Store};
use super::{Snapshot, gather};

struct Offline<'a> {
    store: &'a Store,
    commit: &'a str,
    /// What the model was last seen to have. It is missing unless the cache knows better.
    expected: &'a [String],
    /// What no client has asked the hub for.
    unknown: Vec<String>,
}

/// The commits that may hold the model, the latest first.
pub fn candidates(address: &Address, store: &Store) -> Vec<String> {
    let complete = store.last_complete(address).map(|fetched| fetched.commit);
    let mut commits =
        Vec::from_iter(store.commit_of(&address.revision).into_iter().chain(complete));
    commits.dedup();
    commits
}

/// The latest commit that is complete. `unfinished` is one whose files the hub has just failed to give.
pub fn fetch(
    address: &Address,
    store: &Store,
    unfinished: Option<&str>,
    progress: &dyn Progress,
) -> Result<Fetched> {
    let (complete, mut failure) = (store.last_complete(address), None);
    for commit in candidates(address, store) {
        let own = complete.as_ref().filter(|complete| complete.commit == commit);
        if own.is_none() && unfinished == Some(&commit) {
            continue;
        }
        let expected = complete.as_ref().map_or(&[][..], |complete| &complete.files);
        let mut snapshot = Offline { store, commit: &commit, expected, unknown: Vec::new() };
        let model = own.map(|own| &own.files[0]).or(address.file.as_ref());
        match gather(&mut snapshot, model.map(String::as_str)) {
            Ok(files) => {
                if own.is_none() && !snapshot.unknown.is_empty() {
                    let unknown = &snapshot.unknown;
                    progress.note(&format!("the cache does not say whether there are {unknown:?}"));
                }
                return Ok(Fetched { commit, files });
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or_else(|| bail!("the cache has no complete copy of {:?}", address.revision), Err)
}

impl Snapshot for Offline<'_> {
    fn get(&mut self, file: &str) -> Result<Option<PathBuf>> {
        match self.store.look_up(self.commit, file) {
            Cached::Intact | Cached::Unchecked => Ok(Some(self.store.path(self.commit, file))),
            Cached::Damaged => bail!("the cached {file:?} is damaged"),
            Cached::Absent => Ok(None),
            Cached::Unknown if self.expected.iter().any(|own| own == file) => {
                bail!(self.lacks(file))
            }
            Cached::Unknown => {
                self.unknown.push(file.to_owned());
                Ok(None)
            }
        }
    }

    fn lacks(&self, file: &str) -> String {
        format!("the cache has no {file:?}")
    }

    fn other_model(&mut self, missing: &str, _: bool) -> Result<String> {
        bail!(self.lacks(missing))
    }
}
