//! Runs the `knok-run` binary in a folder of its own.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use knok_run::Tensor;
use knok_run_importer::onnx::files::decode_tensor;
use protobuf::Message;
use serde_json::Value;

use super::onnx::{Onnx, tensor_proto};
use super::{assert_mentions, cache_dir, repository};

/// A folder to work in, with the quick-start model and its picture.
pub struct Shell {
    pub program: PathBuf,
    pub folder: tempfile::TempDir,
    pub variables: Vec<(&'static str, PathBuf)>,
}

pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }
}

impl Shell {
    pub fn new() -> Self {
        let shell = Self {
            program: env!("CARGO_BIN_EXE_knok-run").into(),
            folder: tempfile::tempdir().unwrap(),
            variables: vec![("KNOK_CACHE_DIR", cache_dir())],
        };
        for name in ["digits.onnx", "seven.png"] {
            shell.write(name, std::fs::read(repository().join("models").join(name)).unwrap());
        }
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn write_pb(&self, name: &str, tensor: &Tensor) {
        self.write(name, tensor_proto("", tensor).write_to_bytes().unwrap());
    }

    /// Writes the format by hand, so that the reader is not checked against its own library.
    pub fn write_npy(&self, name: &str, header: &str, data: &[u8]) {
        let header = format!("{{{header}}}\n");
        self.write(
            name,
            [
                b"\x93NUMPY\x01\x00",
                &(header.len() as u16).to_le_bytes()[..],
                header.as_bytes(),
                data,
            ]
            .concat(),
        );
    }

    /// Points a variable at a place in the folder.
    pub fn set(&mut self, variable: &'static str, name: &str) {
        self.variables.push((variable, self.path(name)));
    }

    pub fn use_compiler(&mut self, script: &str) {
        self.write("compiler", format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(self.path("compiler"), PermissionsExt::from_mode(0o755)).unwrap();
        self.set("KNOK_IREE_COMPILE", "compiler");
    }

    /// Words are split at spaces, and `␣` is a space within one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ').map(|word| word.replace('␣', " ")));
        command.current_dir(&self.folder).envs(self.variables.clone());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs a script of `sh`, in which `$knok` is the program.
    pub fn script(&self, script: &str) -> Finished {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(&self.folder).envs(self.variables.clone());
        command.env("knok", &self.program).output().unwrap().into()
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten();
        let mut names =
            Vec::from_iter(entries.map(|own| own.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Finished {
        let finished = self.run(arguments);
        assert_eq!(finished.code, Some(0), "{}{}", finished.out, finished.err);
        finished
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.succeeds(&format!("{arguments} --json")).out).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, arguments: &str, code: i32, parts: &[&str]) {
        let finished = self.run(arguments);
        assert_eq!(finished.code, Some(code), "{}{}", finished.out, finished.err);
        assert_mentions(finished.out + &finished.err, parts);
    }

    pub fn class(&self, model: &str, picture: &str) -> Value {
        self.json(&format!("{model} --input {picture}"))["outputs"][0]["top"][0]["class"].clone()
    }

    /// What a model that returns its input of type `ty` makes of a file.
    pub fn read_as(&self, ty: &str, file: &str) -> Tensor {
        self.write("identity.onnx", Onnx::new(17).input("x", ty).output("x").bytes());
        self.succeeds(&format!("identity.onnx --input {file} --output-dir out --output-format pb"));
        read_pb(&self.path("out/output_0.pb"))
    }
}

pub fn read_pb(path: &Path) -> Tensor {
    decode_tensor(std::fs::read(path).unwrap().into()).unwrap()
}

/// The standard output of one of the examples.
pub fn example(name: &str, arguments: &[&str]) -> String {
    let program = Path::new(env!("CARGO_BIN_EXE_knok-run")).with_file_name("examples").join(name);
    let done =
        Command::new(program).args(arguments).env("KNOK_CACHE_DIR", cache_dir()).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}
