//! `knok-run cache`.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use knok_run_runtime::cache;
use serde_json::json;

use crate::arguments::Cache;
use crate::console::Report;

pub fn cache(request: &Cache) -> Result<Report> {
    let folder = cache::folder().context("this user has no cache folder: set KNOK_CACHE_DIR")?;
    let unchanged = || format!("cannot change the cache in {folder:?}");
    if let Some(ByteSize(limit)) = request.limit {
        let outcome = cache::set_limit(&folder, limit).and_then(|()| cache::trim(&folder, limit));
        outcome.with_context(unchanged)?;
    }
    if request.clear || request.action.is_some() {
        cache::trim(&folder, 0).with_context(unchanged)?;
    }
    let (files, limit) = (cache::files(&folder), cache::limit(&folder));
    let programs = files.iter().filter(|file| file.is_program()).count();
    let bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let [size, most] = [bytes, limit].map(|bytes| ByteSize(bytes).display().si());
    Ok(Report::done(
        format!(
            "folder    {}\nprograms  {programs}\nsize      {size}\nlimit     {most}\n",
            folder.display()
        ),
        json!({ "folder": folder.to_string_lossy(), "programs": programs, "bytes": bytes, "limit_bytes": limit }),
    ))
}
