//! Compiles the variants, and stores their bundle where `include_bytes!` can read it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use knok_run_compiler::{Cache, Computation, DEFAULT_TIME_LIMIT, Machine, Target};
use knok_run_ir::archive::Blob;
use knok_run_ir::{Node, Op};
use knok_run_runtime::{Backend, CpuTarget, bundle, cache};
use quote::ToTokens;

use crate::cargo_target::Cpu;
use crate::error;
use crate::settings::Variant;

/// `subject` is what an error is shown at.
pub fn build(
    computation: &Computation,
    variants: &[Variant],
    cpu: Cpu,
    subject: &dyn ToTokens,
) -> syn::Result<PathBuf> {
    let (folder, mut programs) = (cache::folder(), Vec::new());
    for variant in variants {
        let at = variant.target.as_ref().map_or(subject, |target| target);
        for machine in
            machines(computation, variant, variants, cpu).map_err(|reason| error(at, reason))?
        {
            let target = Target {
                winograd: !variant.is_direct,
                demotes_f64: variant.demotes_f64,
                flags: variant.flags.clone(),
                ..Target::new(machine)
            };
            let program = match &folder {
                Some(folder) => {
                    Cache::new(folder.clone()).compile(computation, &target, DEFAULT_TIME_LIMIT)
                }
                None => computation.compile(&target, DEFAULT_TIME_LIMIT),
            };
            let failure =
                |cause| error(subject, format!("cannot compile for {}: {cause}", variant.backend));
            programs.push(program.map_err(failure)?);
        }
    }
    let mut bytes = Vec::new();
    let path =
        bundle::write(&mut bytes, None, &programs, &[], &bundle::Carried::new()).and_then(|()| {
            let bundle = Blob::new(bytes);
            // Like any other part of the cache, this one is skipped if it cannot be written.
            let cached =
                folder.and_then(|folder| store(&folder.join(cache::EMBEDDED), &bundle).ok());
            cached.map_or_else(|| store(&tempfile::tempdir()?.keep(), &bundle), Ok)
        });
    path.map_err(|cause| error(subject, format!("cannot store the compiled code: {cause}")))
}

fn machines(
    computation: &Computation,
    variant: &Variant,
    all: &[Variant],
    cpu: Cpu,
) -> Result<Vec<Machine>, String> {
    let names = variant.target.as_ref().map(|names| names.value());
    Machine::check_list(&Vec::from_iter(all.iter().map(|own| own.backend)), names.as_deref())?;
    let mut named = Machine::listed(variant.backend, names.as_deref())?;
    if variant.backend != Backend::LlvmCpu {
        return Ok(Vec::from_iter(named.pop().or_else(|| Machine::usual(variant.backend))));
    }
    let least =
        cpu.ok_or("llvm-cpu has code only for x86-64 and aarch64: choose the backend vmvx")?;
    let is_related = |cpu: &CpuTarget| cpu.architecture == least.architecture;
    named.retain(|machine| matches!(machine, Machine::Cpu(cpu) if is_related(cpu)));
    if !named.is_empty() {
        return Ok(named);
    }
    // A target that only adds integer instructions gives a float model the same code.
    let mut cpus = vec![least];
    for cpu in CpuTarget::ALL.iter().filter(|cpu| *cpu != least && cpu.includes(least)) {
        let has_twin = cpus.iter().any(|lesser| cpu.includes(lesser) && lesser.lanes == cpu.lanes);
        if !has_twin || multiplies_integers(computation) {
            cpus.push(cpu);
        }
    }
    Ok(cpus.into_iter().map(Machine::Cpu).collect())
}

fn multiplies_integers(computation: &Computation) -> bool {
    let Computation::Graph(graph) = computation else { return false };
    let does = |node: &&Node| {
        matches!(node.op, Op::MatMul | Op::Conv { .. })
            && graph.ty(node.results[0]).element.is_integer()
    };
    graph.walk(graph.body()).iter().any(does)
}

fn store(folder: &Path, bundle: &Blob) -> io::Result<PathBuf> {
    let path = std::path::absolute(folder.join(bundle.digest()))?;
    if std::fs::read(&path).is_ok_and(|stored| stored == *bundle.bytes()) {
        return Ok(path);
    }
    cache::store(&path, bundle.bytes())?;
    // Cargo builds a crate again if a file that it read is younger than the start of its last build.
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
    File::options().write(true).open(&path)?.set_modified(long_ago)?;
    Ok(path)
}
