//! The variables that Hugging Face's own clients read.

use std::path::PathBuf;
use std::time::Duration;

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn home() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

pub fn cache() -> Option<PathBuf> {
    let named = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    named.or_else(|| Some(home()?.join("hub")))
}

pub fn endpoint() -> String {
    let endpoint = text("HF_ENDPOINT");
    endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

pub fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

pub fn token() -> Option<String> {
    let stored = || {
        let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
        Some(crate::documents::read_text(&file).ok()?.trim().to_owned())
    };
    let is_wanted = |token: &String| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    text("HF_TOKEN").or_else(stored).filter(is_wanted)
}

/// How long the hub may stay silent.
pub fn timeout() -> Duration {
    let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok());
    seconds.filter(|&own| own > 0).map_or(USUAL_TIMEOUT, |own| Duration::from_secs(own.into()))
}
