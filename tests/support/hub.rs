//! A Hugging Face hub on the loopback, with one repository, and with storage on another port.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use percent_encoding::percent_decode_str;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

use super::shell::Shell;

pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct Request {
    pub is_to_storage: bool,
    pub is_download: bool,
    pub path: String,
    pub has_token: bool,
}

pub struct Response {
    /// 0 never answers, and 1 hangs up.
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: BTreeMap::new(), body: body.into() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }
}

type Fault = Box<dyn Fn(&Request, &mut Response) + Send>;

#[derive(Default)]
pub struct State {
    commits: BTreeMap<String, Files>,
    pub refs: BTreeMap<String, String>,
    /// Where `main` moves after the next request.
    pub lands: Option<String>,
    pub requests: Vec<Request>,
    fault: Option<Fault>,
}

pub struct Hub {
    pub shell: Shell,
    state: Arc<Mutex<State>>,
}

/// As on the real hub, small text is in git and the rest in storage.
fn is_large(name: &str) -> bool {
    !name.ends_with(".json")
}

pub fn etag(name: &str, content: &[u8]) -> String {
    let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    const_hex::encode(match is_large(name) {
        true => digest(&SHA256, content),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &object),
    })
}

impl Hub {
    /// Its shell knows no other hub, and has a token and a cache of its own.
    pub fn new() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [hub, storage] =
            listeners.each_ref().map(|own| format!("http://{}", own.local_addr().unwrap()));
        let (mut shell, state) = (Shell::new(), Arc::<Mutex<State>>::default());
        shell.variables.extend([
            ("HF_ENDPOINT", hub.into()),
            ("NO_PROXY", "127.0.0.1".into()),
            ("HF_HUB_OFFLINE", "0".into()),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0".into()),
            ("HF_HUB_DOWNLOAD_TIMEOUT", "60".into()),
            ("HF_TOKEN", "made-up".into()),
        ]);
        shell.set("HF_HUB_CACHE", "hub");
        for (listener, is_storage) in listeners.into_iter().zip([false, true]) {
            let (state, storage) = (state.clone(), storage.clone());
            std::thread::spawn(move || {
                let streams = listener.incoming().flatten();
                let _held = Vec::from_iter(streams.filter_map(|stream| {
                    state.lock().unwrap().serve(stream, is_storage, &storage)
                }));
            });
        }
        Self { shell, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Points `revision` at a new commit, and returns that.
    pub fn commit(&self, revision: &str, files: Files) -> String {
        let mut state = self.state();
        let commit = format!("{:040x}", 0xc0 + state.commits.len());
        state.commits.insert(commit.clone(), files);
        state.refs.insert(revision.to_owned(), commit.clone());
        commit
    }

    /// From now on `fault` may change each response.
    pub fn spoil(&self, fault: impl Fn(&Request, &mut Response) + Send + 'static) {
        self.state().fault = Some(Box::new(fault));
    }

    pub fn mend(&self) {
        self.state().fault = None;
    }
}

impl State {
    /// Returns a connection that is to be left hanging.
    fn serve(
        &mut self,
        mut stream: TcpStream,
        is_storage: bool,
        storage: &str,
    ) -> Option<TcpStream> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
        let request = Request {
            is_to_storage: is_storage,
            is_download: head.starts_with("GET"),
            path: head.split(' ').nth(1)?.to_owned(),
            has_token: head.contains("made-up"),
        };
        let mut response = self.answer(&request, storage).unwrap_or(Response::new(404, "none"));
        self.fault.iter().for_each(|fault| fault(&request, &mut response));
        self.refs.extend(self.lands.take().map(|commit| ("main".to_owned(), commit)));
        self.requests.push(request.clone());
        let Response { status, mut headers, body } = response;
        if status < 2 {
            return (status == 0).then_some(stream);
        }
        // A response may also end where its connection does.
        headers.entry("Content-Length").or_insert(body.len().to_string());
        headers.retain(|_, value| !value.is_empty());
        let headers = String::from_iter(headers.iter().map(|(a, b)| format!("{a}: {b}\r\n")));
        let head = format!("HTTP/1.1 {status} -\r\n{headers}Connection: close\r\n\r\n");
        let body = if request.is_download { &body[..] } else { &[] };
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        None
    }

    fn answer(&self, request: &Request, storage: &str) -> Option<Response> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let at = |revision: &str| {
            let revision = decoded(revision);
            self.commits.get_key_value(self.refs.get(&revision).unwrap_or(&revision))
        };
        if let Some(revision) = request.path.strip_prefix("/api/models/owner/repo/revision/") {
            let names = at(revision)?.1.keys().map(|name| json!({ "rfilename": name }));
            return Some(Response::new(
                200,
                json!({ "siblings": Vec::from_iter(names) }).to_string(),
            ));
        }
        if let Some(rest) = request.path.strip_prefix("/owner/old-name/") {
            return Some(Response::new(307, "").with("Location", format!("/owner/repo/{rest}")));
        }
        let (revision, file) =
            request.path.strip_prefix("/owner/repo/resolve/")?.split_once('/')?;
        let Some((commit, files)) = at(revision) else {
            return Some(Response::new(404, "").with("X-Error-Code", "RevisionNotFound"));
        };
        let name = decoded(file);
        let response = match files.get(&name) {
            None => Response::new(404, "").with("X-Error-Code", "EntryNotFound"),
            Some(content) if request.is_to_storage => {
                return Some(Response::new(200, &**content).with("ETag", "\"of the storage\""));
            }
            Some(content) if is_large(&name) => Response::new(302, "moved")
                .with("Location", format!("{storage}/owner/repo/resolve/{commit}/{file}"))
                .with("X-Linked-Etag", format!("\"{}\"", etag(&name, content)))
                .with("X-Linked-Size", content.len()),
            Some(content) => {
                Response::new(200, &**content).with("ETag", format!("\"{}\"", etag(&name, content)))
            }
        };
        Some(response.with("X-Repo-Commit", commit))
    }
}
