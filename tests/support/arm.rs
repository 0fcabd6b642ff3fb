//! Runs code for Arm under qemu, in the `iree-run-module` that `scripts/test` names.

use std::process::Command;

use knok_run::{ElementType, Tensor, TensorType};
use knok_run_runtime::{CpuTarget, ENTRY_POINT, MAX_SCRATCH_BYTES, Program};

const RUNNER: &str = "KNOK_ARM_RUNNER";

pub fn emulates(cpu: &CpuTarget) -> bool {
    cpu.architecture == "aarch64"
        && !cpu.missing_on_host().is_empty()
        && std::env::var_os(RUNNER).is_some()
}

pub fn run(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let (folder, signature) = (tempfile::tempdir().unwrap(), &program.signature);
    let file = |name: &str| folder.path().join(name);
    std::fs::write(file("code"), program.code.bytes()).unwrap();
    let mut qemu = Command::new("qemu-aarch64");
    qemu.current_dir(&folder).args(["-L", "/usr/aarch64-linux-gnu"]);
    qemu.arg(std::env::var_os(RUNNER).unwrap());
    qemu.args(["--device=local-task", "--task_topology_group_count=2", "--module=code"]);
    qemu.arg(format!("--task_worker_stack_size={}", 2 * MAX_SCRATCH_BYTES));
    qemu.arg(format!("--function={ENTRY_POINT}"));

    let given = inputs.iter().zip(&signature.inputs).filter(|(_, port)| Program::takes(&port.ty));
    let call = program.counts_calls.then(|| Tensor::scalar(0_u64));
    let arguments = given.map(|(tensor, _)| tensor).chain(&call).chain(&program.weights);
    for (position, tensor) in arguments.enumerate() {
        std::fs::write(file(&format!("in{position}.bin")), tensor.as_bytes()).unwrap();
        let sizes = String::from_iter(tensor.shape().iter().map(|size| format!("{size}x")));
        qemu.arg(format!("--input={sizes}{}=@in{position}.bin", stored(tensor.element_type())));
    }
    let returns = |ty: &TensorType| Program::returns(ty, signature);
    let count = signature.outputs.iter().filter(|port| returns(&port.ty)).count();
    let results = 0..count + usize::from(!program.checks.is_empty());
    qemu.args(results.clone().map(|position| format!("--output=@out{position}.bin")));
    let done = qemu.output().map_err(|error| format!("cannot start qemu-aarch64: {error}"))?;
    if !done.status.success() {
        return Err(String::from_utf8_lossy(&done.stderr).into_owned());
    }

    let mut results = results.map(|at| std::fs::read(file(&format!("out{at}.bin"))).unwrap());
    let sizes = signature.bind(&Vec::from_iter(inputs.iter().map(Tensor::ty))).unwrap();
    let outputs = Vec::from_iter(signature.outputs.iter().map(|port| {
        let bytes = if returns(&port.ty) { results.next().unwrap() } else { Vec::new() };
        let shape = port.ty.substitute(&sizes).static_shape().unwrap();
        Tensor::from_bytes(port.ty.element, shape, bytes).unwrap()
    }));
    match results.flatten().all(|byte| byte == 0) {
        true => Ok(outputs),
        false => Err("a check in the code failed".to_owned()),
    }
}

/// To compiled code, all but IEEE's floats are integers of a width.
fn stored(element: ElementType) -> String {
    let is_ieee = [ElementType::F16, ElementType::F32, ElementType::F64].contains(&element);
    format!("{}{}", if is_ieee { 'f' } else { 'i' }, element.bits())
}
