//! The requests to the hub.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::address::is_commit;
use super::checksum::Checksum;
use super::settings;

const MOST_REDIRECTS: usize = 10;
/// For an answer that has to be held in memory.
const MOST_BYTES: u64 = 256 << 20;

const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const IN_A_PATH: &AsciiSet = &IN_A_SEGMENT.remove(b'/');

/// The context of an error after which the cache may stand in for the hub.
#[derive(Debug)]
pub enum Unavailable {
    /// It may pass soon.
    Down,
    Denied,
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Down => "the hub is not available",
            Self::Denied => "access is denied (a private or gated repository needs HF_TOKEN)",
        })
    }
}

/// What the hub says of a file.
pub struct Answer {
    /// A mirror may leave it out where there is no such file.
    pub commit: Option<String>,
    pub file: Option<Remote>,
}

pub struct Remote {
    pub checksum: Checksum,
    size: Option<u64>,
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    /// As it stands in a URL.
    pub repository: String,
    token: Option<String>,
    /// How long any answer but a download may take.
    patience: Duration,
}

impl Client {
    pub fn new(repository: &str, patience: Duration) -> Self {
        // The provider that rustls prefers has post-quantum key exchange, and takes minutes to build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider.into());
        let timeout = Some(settings::timeout());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("knok-run/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout);
        Self {
            agent: config.build().new_agent(),
            endpoint: settings::endpoint(),
            repository: utf8_percent_encode(repository, IN_A_PATH).to_string(),
            token: settings::token(),
            patience,
        }
    }

    pub fn ask(&self, revision: &str, file: &str) -> Result<Answer> {
        // The redirect to a large file's storage describes the file.
        let describes = |response: &Response<Body>| {
            header(response, "x-repo-commit").is_some()
                && (header(response, "x-linked-etag").is_some()
                    || header(response, "etag").and_then(Checksum::parse).is_some())
        };
        let url = self.file_url(revision, file);
        let trail = self.follow(Method::HEAD, url, Some(self.patience), describes)?;
        let first = |name: &str| trail.responses().find_map(|response| header(response, name));
        let commit = first("x-repo-commit").map(str::to_owned);
        ensure!(commit.as_deref().is_none_or(is_commit), "the hub names the commit {commit:?}");

        let (last, code) = (&trail.last, first("x-error-code"));
        // Storage that lacks a file which the hub has sent there is a failure.
        let is_the_hub_s = !trail.left_the_hub || header(last, "x-repo-commit").is_some();
        if last.status() == 404 && is_the_hub_s && code.is_none_or(|code| code == "EntryNotFound") {
            return Ok(Answer { commit, file: None });
        }
        let is_redirect = last.status().is_redirection();
        if !is_redirect {
            check_status(last)?;
        }
        if commit.is_none() {
            let cause = anyhow!("{} answers, but names no commit", self.endpoint);
            return Err(cause.context(Unavailable::Down));
        }
        let etag = first("x-linked-etag").or(header(last, "etag")).unwrap_or_default();
        let checksum = Checksum::parse(etag)
            .with_context(|| format!("its ETag {etag:?} is no hash to check it against"))?;
        let size =
            first("x-linked-size").or(header(last, "content-length").filter(|_| !is_redirect));
        let size = size.and_then(|size| size.parse().ok());
        Ok(Answer { commit, file: Some(Remote { checksum, size }) })
    }

    /// Fails, perhaps after it has written some, unless all that came is the file.
    pub fn download(
        &self,
        (commit, file): (&str, &str),
        remote: &Remote,
        out: &mut dyn Write,
        progress: &dyn super::Progress,
    ) -> Result<()> {
        let body = self.get(self.file_url(commit, file), None)?;
        let (size, mut content): (_, Box<dyn Read>) = match remote.size.or(body.content_length()) {
            None if remote.checksum.needs_size() => {
                let bytes = read_whole(body)?;
                (Some(bytes.len() as u64), Box::new(io::Cursor::new(bytes)))
            }
            size => (size, Box::new(body.into_reader())),
        };
        let report = &|bytes| progress.downloading(file, bytes, size);
        let content = (&mut content).take(size.map_or(u64::MAX, |size| size.saturating_add(1)));
        let mut copy = Tee { content, out, report, length: 0, failure: None };
        let hash = remote.checksum.compute(size.unwrap_or_default(), &mut copy);
        if let Some(failure) = copy.failure {
            return Err(failure.into());
        }
        let (hash, length) = (hash.context(Unavailable::Down)?, copy.length);
        if let Some(size) = size.filter(|&size| size != length) {
            let came = if length > size { "more".to_owned() } else { length.to_string() };
            bail!("it has {size} bytes, but {came} came");
        }
        let wanted = remote.checksum.name();
        ensure!(hash == wanted, "it has the hash {wanted}, but what came has {hash}");
        Ok(())
    }

    /// The names of all files.
    pub fn list(&self, revision: &str) -> Result<Vec<String>> {
        let Self { endpoint, repository, .. } = self;
        let revision = utf8_percent_encode(revision, IN_A_SEGMENT);
        let url = format!("{endpoint}/api/models/{repository}/revision/{revision}");
        let listing = read_whole(self.get(url, Some(self.patience))?)?;
        let listing: serde_json::Value = serde_json::from_slice(&listing)?;
        let files = listing["siblings"].as_array().into_iter().flatten();
        Ok(files.filter_map(|file| Some(file["rfilename"].as_str()?.to_owned())).collect())
    }

    fn file_url(&self, revision: &str, file: &str) -> String {
        let revision = utf8_percent_encode(revision, IN_A_SEGMENT);
        let file = utf8_percent_encode(file, IN_A_PATH);
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.repository)
    }

    fn get(&self, url: String, limit: Option<Duration>) -> Result<Body> {
        let response = self.follow(Method::GET, url, limit, |_| false)?.last;
        check_status(&response)?;
        Ok(response.into_body())
    }

    /// Follows redirects up to one that `suffices`. The token goes only to the endpoint itself.
    fn follow(
        &self,
        method: Method,
        url: String,
        limit: Option<Duration>,
        suffices: impl Fn(&Response<Body>) -> bool,
    ) -> Result<Trail> {
        let no_url = || format!("HF_ENDPOINT is {:?}, which is no URL", self.endpoint);
        let mut uri: Uri = url.parse().with_context(no_url)?;
        let (hub, mut redirects) = (origin(&uri).with_context(no_url)?, Vec::new());
        while redirects.len() <= MOST_REDIRECTS {
            let left_the_hub = origin(&uri).as_ref() != Some(&hub);
            let request = Request::builder().method(&method).uri(&uri);
            let mut request = request.header("accept-encoding", "identity");
            if let Some(token) = self.token.as_ref().filter(|_| !left_the_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let request = request.body(()).context("the token cannot be sent in a header")?;
            let request = self.agent.configure_request(request).timeout_global(limit).build();
            let last = self.agent.run(request).context(Unavailable::Down)?;
            let is_followed = last.status().is_redirection() && !suffices(&last);
            let Some(location) = header(&last, "location").filter(|_| is_followed) else {
                return Ok(Trail { redirects, last, left_the_hub });
            };
            uri = join(&uri, location).context("the hub redirects to something that is no URL")?;
            redirects.push(last);
        }
        bail!("the hub redirects more than {MOST_REDIRECTS} times")
    }
}

/// The responses to one request.
struct Trail {
    redirects: Vec<Response<Body>>,
    last: Response<Body>,
    left_the_hub: bool,
}

impl Trail {
    fn responses(&self) -> impl Iterator<Item = &Response<Body>> {
        self.redirects.iter().chain([&self.last])
    }
}

/// Writes what is read through it.
struct Tee<'a, R> {
    content: R,
    out: &'a mut dyn Write,
    report: &'a dyn Fn(u64),
    length: u64,
    /// That of a write, which is no fault of the hub.
    failure: Option<io::Error>,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.length += count as u64;
        (self.report)(self.length);
        self.failure = self.out.write_all(&buffer[..count]).err();
        Ok(if self.failure.is_some() { 0 } else { count })
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn check_status(response: &Response<Body>) -> Result<()> {
    let status = response.status();
    let cause = match header(response, "x-error-message") {
        Some(message) => anyhow!("the server answers {status}, {message:?}"),
        None => anyhow!("the server answers {status}"),
    };
    Err(match status.as_u16() {
        200 => return Ok(()),
        401 | 403 => cause.context(Unavailable::Denied),
        404 => cause.context("not found"),
        408 | 429 | 500.. => cause.context(Unavailable::Down),
        _ => cause,
    })
}

fn read_whole(body: Body) -> Result<Vec<u8>> {
    body.into_with_config().limit(MOST_BYTES).read_to_vec().context(Unavailable::Down)
}

/// The scheme, the host and the port.
fn origin(uri: &Uri) -> Option<String> {
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?).to_ascii_lowercase())
}

fn join(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme()?, base.authority()?);
    let has_scheme =
        location.split_once("://").is_some_and(|(start, _)| !start.contains(['/', '?']));
    let start = match location {
        _ if has_scheme => String::new(),
        _ if location.starts_with("//") => format!("{scheme}:"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}"),
        _ => format!("{scheme}://{authority}{}/", base.path().rsplit_once('/')?.0),
    };
    (start + location).parse().ok()
}
