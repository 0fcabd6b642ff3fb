//! The files of the commit that the hub has at a revision.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Progress;
use super::Snapshot;
use super::address::{is_commit, is_inside};
use super::checksum::Checksum;
use super::client::{Client, Remote};
use super::store::{self, Cached, Store};

pub struct Online<'a> {
    client: &'a Client,
    store: &'a Store,
    progress: &'a dyn Progress,
    revision: &'a str,
    /// The first answer pins it.
    commit: Option<String>,
    has_answered: bool,
    /// The blobs that are not linked yet.
    unlinked: Vec<(String, Checksum)>,
}

impl<'a> Online<'a> {
    pub fn new(
        client: &'a Client,
        store: &'a Store,
        revision: &'a str,
        progress: &'a dyn Progress,
    ) -> Self {
        let commit = is_commit(revision).then(|| revision.to_owned());
        Self {
            client,
            store,
            progress,
            revision,
            commit,
            has_answered: false,
            unlinked: Vec::new(),
        }
    }

    /// The commit, if the hub has spoken of it.
    pub fn answered_commit(&self) -> Option<String> {
        self.commit.clone().filter(|_| self.has_answered)
    }

    /// Links the files only when all are there, and the model last. So no part of a model passes
    /// for the whole when the hub is down.
    pub fn finish(&self) -> Result<String> {
        let commit = self.commit.clone().context("the hub names no commit")?;
        for (file, checksum) in self.unlinked.iter().rev() {
            let path = self.store.path(&commit, file);
            let linked = self.store.link(&commit, file, checksum);
            linked.with_context(|| format!("cannot write {path:?}"))?;
        }
        Ok(commit)
    }

    fn fetch(&mut self, file: &str) -> Result<Option<PathBuf>> {
        if let Some(commit) = &self.commit {
            match self.store.look_up(commit, file) {
                Cached::Intact => return Ok(Some(self.store.path(commit, file))),
                Cached::Absent => return Ok(None),
                Cached::Unchecked | Cached::Damaged | Cached::Unknown => {}
            }
        }
        let answer = self.client.ask(self.commit.as_deref().unwrap_or(self.revision), file)?;
        // Without a commit, a 404 may be a proxy's, and is not remembered.
        let Some(commit) = answer.commit else { return Ok(None) };
        self.has_answered = true;
        let pinned = self.commit.get_or_insert_with(|| commit.clone());
        ensure!(*pinned == commit, "the hub was asked for commit {pinned}, and gave {commit}");
        let Some(remote) = answer.file else {
            let _ = self.store.mark_absent(&commit, file);
            return Ok(None);
        };
        let (path, blob) = (self.store.path(&commit, file), self.store.blob(&remote.checksum));
        if remote.checksum.matches(&path) {
            return Ok(Some(path));
        }
        if !remote.checksum.matches(&blob) {
            if blob.exists() {
                self.progress
                    .note(&format!("the cached {file:?} is damaged, and is fetched again"));
            }
            self.download(&commit, file, &remote)?;
        }
        self.unlinked.push((file.to_owned(), remote.checksum));
        Ok(Some(blob))
    }

    fn download(&self, commit: &str, file: &str, remote: &Remote) -> Result<()> {
        let blob = self.store.blob(&remote.checksum);
        let mut outcome = Ok(());
        let written = store::write(&blob, |out| {
            outcome = self.client.download((commit, file), remote, out, self.progress);
            if outcome.is_ok() { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
        });
        self.progress.finished(file);
        outcome?;
        written.with_context(|| format!("cannot write {blob:?}"))
    }
}

impl Snapshot for Online<'_> {
    fn get(&mut self, file: &str) -> Result<Option<PathBuf>> {
        self.fetch(file).with_context(|| format!("cannot download {file:?}"))
    }

    fn lacks(&self, file: &str) -> String {
        format!("the repository has no {file:?}")
    }

    fn other_model(&mut self, missing: &str, may_choose: bool) -> Result<String> {
        let lacks = self.lacks(missing);
        let names = self.client.list(self.commit.as_deref().unwrap_or(self.revision));
        let export = format!(
            "export one with `pip install 'optimum[onnx]' && optimum-cli export onnx --model {} exported`",
            self.client.repository
        );
        let mut names = names.map_err(|cause| match may_choose {
            true => anyhow!(
                "{lacks}, and cannot be listed ({cause:#}). If it has no ONNX file, {export}"
            ),
            false => cause.context(format!("{lacks}, and cannot be listed")),
        })?;
        names.retain(|name| name.ends_with(".onnx") && is_inside(name));
        match &names[..] {
            [only] if may_choose => Ok(only.clone()),
            [] => bail!("{lacks}, and no other ONNX file: {export}"),
            others => bail!("{lacks}: name one of {:?}", &others[..others.len().min(20)]),
        }
    }
}
