//! `knok-run compile`, and all else that needs the compiler.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use knok_run::{KernelPlan, Model, Options, PlanStep, Session, Sources, StepKind};
use knok_run_runtime::write_atomically;
use serde_json::{Value, json};

use crate::arguments::{Compilation, Compile, Execution, Stage};
use crate::console::{Console, Report};
use crate::weights;

pub fn compile(compile: &Compile, console: &Console) -> Result<Report> {
    ensure!(
        compile.emit == Stage::Bundle || compile.backend.len() == 1,
        "only a bundle holds more than one backend"
    );
    let options = compile.compilation.options().backend(compile.backend[0]);
    let source = super::locate(&compile.model, console)?;
    let model =
        console.during("importing", || open_model(&source, &compile.compilation, console))?;
    if compile.emit == Stage::Mlir && compile.output.is_none() {
        let mlir = console.during("compiling", || model.to_mlir(&options))?;
        return Ok(Report::done(mlir.clone(), json!({ "mlir": mlir })));
    }
    if compile.emit == Stage::Plan && compile.output.is_none() {
        let plan = console.during("planning", || model.plan(&options))?;
        return Ok(Report::done(plan.to_string(), plan_json(&plan)));
    }

    let path = compile.output.clone().unwrap_or_else(|| default_path(&source, compile.emit));
    // What the library saves, it keeps off the model's files. It lets a bundle replace itself, which
    // here takes an explicit -o.
    let mut sources = match (compile.emit, &compile.output) {
        (Stage::Bundle, Some(_)) | (Stage::Ir | Stage::Schedule, _) => Sources::default(),
        _ => Sources::of_model(&source),
    };
    compile.compilation.weights.iter().for_each(|file| sources.add(file, "a file of weights"));
    match compile.emit {
        Stage::Ir | Stage::Schedule => sources.spare_from_graph(&path)?,
        _ => sources.spare(&path)?,
    }
    console.during("compiling", || write(compile, &model, &options, &path))?;
    let carried = Vec::from_iter(model.side_files().names());
    if !carried.is_empty() && !matches!(compile.emit, Stage::Plan | Stage::Mlir | Stage::Vmfb) {
        console.note(&format!("it carries the model's {}", carried.join(", ")));
    }
    let backends: Vec<&str> = compile.backend.iter().map(|backend| backend.name()).collect();
    Ok(Report::done(
        format!("wrote {path:?}\n"),
        json!({ "file": path.to_string_lossy(), "backends": backends }),
    ))
}

fn plan_json(plan: &KernelPlan) -> Value {
    let step = |step: &PlanStep| {
        let mut fields = match &step.kind {
            StepKind::Kernels { names, schedule, flushes_subnormals, traffic, .. } => json!({
                "kind": "kernels", "kernels": names, "schedule": schedule,
                "flushes_subnormals": flushes_subnormals, "traffic": traffic,
            }),
            StepKind::Linalg { reason, .. } => json!({ "kind": "linalg", "reason": reason }),
            StepKind::Region(keyword) => json!({ "kind": keyword }),
            _ => json!({}),
        };
        fields["depth"] = json!(step.depth);
        fields["results"] = json!(step.results);
        fields["operations"] = json!(step.operations);
        fields["nodes"] = json!(step.nodes);
        fields
    };
    json!({ "target": plan.target, "steps": Vec::from_iter(plan.steps.iter().map(step)) })
}

pub fn setup(console: &Console) -> Result<Report> {
    let path = console.during("installing the IREE compiler", knok_run::install_compiler)?;
    Ok(Report::done(
        format!("the IREE compiler is {}\n", path.display()),
        json!({ "compiler": path.to_string_lossy() }),
    ))
}

pub fn open_model(path: &Path, compilation: &Compilation, console: &Console) -> Result<Model> {
    let model = match &compilation.function {
        Some(function) => {
            let is_other = path.extension().is_some_and(|own| {
                ["onnx", "kir", "knok"].map(Into::into).contains(&own.to_owned())
            });
            ensure!(!is_other, "only an MLIR module has functions to choose from");
            Model::open_function(path, function)
        }
        None => Model::open(path),
    };
    let model = model.with_context(|| format!("cannot import {path:?}"))?;
    if !compilation.kept_inputs.is_empty() {
        return Ok(model.with_inputs(&compilation.kept_inputs)?);
    }
    if compilation.weights.is_empty() {
        return Ok(model);
    }
    weights::bind(&model, &compilation.weights, console)
}

pub fn compile_session(
    path: &Path,
    execution: &Execution,
    inner: &[String],
    console: &Console,
) -> Result<Session> {
    let model = open_model(path, &execution.compilation, console)?;
    let model = if inner.is_empty() { model } else { model.with_outputs(inner)? };
    Ok(model.compile_with(&execution.options())?)
}

fn default_path(model: &Path, stage: Stage) -> PathBuf {
    Path::new(model.file_name().unwrap_or_default()).with_extension(match stage {
        Stage::Bundle => "knok",
        Stage::Ir | Stage::Schedule => "kir",
        Stage::Plan => "plan",
        Stage::Mlir => "mlir",
        Stage::Vmfb => "vmfb",
    })
}

fn write(compile: &Compile, model: &Model, options: &Options, path: &Path) -> Result<()> {
    let bytes = match compile.emit {
        Stage::Bundle => return Ok(model.save_bundle(path, &compile.backend, options)?),
        Stage::Ir => return Ok(model.save_ir(path, options)?),
        Stage::Schedule => return Ok(model.save_schedule(path, options)?),
        Stage::Plan => model.plan(options)?.to_string().into_bytes(),
        Stage::Mlir => model.to_mlir(options)?.into_bytes(),
        Stage::Vmfb => model.to_vmfb(options)?,
    };
    write_atomically(path, |out| out.write_all(&bytes))
        .with_context(|| format!("cannot write {path:?}"))
}
