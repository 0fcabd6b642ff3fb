//! `knok-run inspect`.

use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use knok_run::{Error, Graph, ImportError, Port, UnsupportedOperator};
use knok_run_importer::onnx;
use knok_run_importer::outline::Outline;
use knok_run_ir::Bindings;
use knok_run_ir::mapped::Mapped;
use knok_run_runtime::bundle::Bundle;
use serde_json::{Value, json};

use super::compile::open_model;
use super::dot;
use crate::arguments::Inspect;
use crate::console::{Console, Report};
use crate::inputs::seeded::usual_sizes;

/// What could be learned of a model.
#[derive(Default)]
struct Findings {
    outline: Outline,
    /// Nothing if their types are known only with a call, or the model cannot be imported.
    outputs: Option<Vec<Port>>,
    flops: Option<u64>,
    backends: Vec<&'static str>,
    operators: Vec<UnsupportedOperator>,
    /// The attributes, types, inputs and outputs that are not supported.
    features: Vec<String>,
    /// Why calls would compile. Nothing for a model that cannot be imported.
    recompiles: Option<Vec<String>>,
}

pub fn inspect(inspect: &Inspect, console: &Console) -> Result<Report> {
    let path = super::locate(&inspect.model, console)?;
    let findings = console.during("importing", || find(&path, inspect, console))?;
    if inspect.dot {
        let unsupported = Vec::from_iter(findings.operators.iter().map(full_name));
        let picture = dot::draw(&findings.outline, &unsupported);
        return Ok(Report::done(picture.clone(), json!({ "dot": picture })));
    }
    let (_, notes) = usual_sizes(&findings.outline.inputs, &inspect.compilation.dims);
    notes
        .iter()
        .filter(|_| findings.flops.is_some())
        .for_each(|note| console.note(&format!("for the FLOPs, {note}")));
    Ok(Report::done(findings.text(), findings.json(&inspect.model)))
}

fn find(path: &Path, inspect: &Inspect, console: &Console) -> Result<Findings> {
    let is_other =
        |own: &std::ffi::OsStr| ["mlir", "mlirbc", "kir", "knok"].iter().any(|other| own == *other);
    let written =
        if path.extension().is_some_and(is_other) { None } else { onnx::outline(path).ok() };
    let has_outline = written.is_some();
    let mut findings = Findings { outline: written.unwrap_or_default(), ..Findings::default() };
    let model = match open_model(path, &inspect.compilation, console) {
        Ok(model) => model,
        Err(error) => {
            match error.downcast_ref() {
                Some(Error::Import(ImportError::UnsupportedOperators(all))) => {
                    findings.operators.clone_from(all)
                }
                Some(Error::Import(own)) if own.is_unsupported() => {
                    findings.features.push(own.to_string());
                }
                _ => return Err(error),
            }
            if let Some(all) = has_outline.then(|| onnx::unsupported_features(path).ok()).flatten()
                && !all.is_empty()
            {
                findings.features = all;
            }
            return Ok(findings);
        }
    };
    if super::is_bundle(path) {
        let (mapped, file) =
            Mapped::with_file(path).with_context(|| format!("cannot read {path:?}"))?;
        findings.backends =
            Bundle::open(file, &mapped)?.backends().iter().map(|own| own.name()).collect();
        findings.backends.dedup();
    } else {
        findings.recompiles = Some(model.reasons_to_recompile(&inspect.compilation.options())?);
    }
    let pinned = &inspect.compilation.dims;
    let graph = match model.outputs_and_graph(&inspect.compilation.options()) {
        Ok((outputs, graph)) => {
            findings.outputs = Some(outputs);
            graph
        }
        Err(Error::Import(ImportError::Undecided { .. })) => None,
        Err(error) => return Err(error.into()),
    };
    if let Some(graph) = &graph {
        findings.flops = flops(graph, &usual_sizes(model.inputs(), pinned).0);
        if !has_outline {
            findings.outline = Outline::of_graph(graph);
        }
    }
    let sizes = pinned.iter().map(|(name, size)| (name.clone(), *size as i64)).collect();
    findings.outline.inputs = model.inputs().to_vec();
    findings.outline.inputs.iter_mut().for_each(|port| port.ty = port.ty.substitute(&sizes));
    Ok(findings)
}

/// A loop's body and both sides of a branch count once. Nothing if the model cannot take `sizes`.
fn flops(graph: &Graph, sizes: &Bindings) -> Option<u64> {
    let mut products = graph.walk(graph.body()).into_iter().filter_map(|node| graph.products(node));
    products.try_fold(0_u64, |total, factors| {
        let mut factors = factors.iter().map(|size| u64::try_from(size.evaluate(sizes)?).ok());
        total.checked_add(factors.try_fold(2_u64, |product, size| product.checked_mul(size?))?)
    })
}

fn full_name(operator: &UnsupportedOperator) -> String {
    match &*operator.domain {
        "" => operator.name.clone(),
        domain => format!("{domain}.{}", operator.name),
    }
}

fn domain_name(domain: &str) -> &str {
    if domain.is_empty() { "ai.onnx" } else { domain }
}

impl Findings {
    fn text(&self) -> String {
        let outline = &self.outline;
        let port = |port: &Port| {
            let kinds = [(port.is_optional(), "optional "), (port.is_sequence(), "sequence of ")];
            let kind = String::from_iter(kinds.iter().filter(|own| own.0).map(|own| own.1));
            format!("{:?} {kind}{}", port.name, port.spelled_type())
        };
        let outputs = match &self.outputs {
            Some(ports) => ports.iter().map(port).collect(),
            None => outline.outputs.iter().map(|(name, _)| format!("{name:?}")).collect(),
        };
        let opset = |(domain, version): (&String, &i64)| {
            format!("{} {version}", domain_name(domain).escape_debug())
        };
        let mut operators = Vec::from_iter(&outline.operators);
        operators.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let operator =
            |(name, count): &(&String, &usize)| format!("{} {count}", name.escape_debug());
        let operators =
            operators.chunks(6).map(|some| Vec::from_iter(some.iter().map(operator)).join(", "));
        let size = ByteSize(outline.parameter_bytes).display().si();
        let parameters =
            (!outline.operators.is_empty()).then(|| format!("{} ({size})", outline.parameters));
        let flops = self.flops.map(|count| format!("{count} ({:.3} G)", count as f64 / 1e9));
        let unsupported =
            self.operators.iter().map(ToString::to_string).chain(self.features.clone());
        let rows: [(&str, Vec<String>); 10] = [
            ("inputs", outline.inputs.iter().map(port).collect()),
            ("outputs", outputs),
            ("opsets", outline.opsets.iter().map(opset).collect()),
            ("operators", operators.collect()),
            ("parameters", Vec::from_iter(parameters)),
            ("data files", outline.external_files.iter().map(|name| format!("{name:?}")).collect()),
            ("FLOPs", Vec::from_iter(flops)),
            (
                "compiles",
                match &self.recompiles {
                    Some(reasons) if reasons.is_empty() => vec!["once".to_owned()],
                    reasons => reasons.clone().unwrap_or_default(),
                },
            ),
            ("code for", self.backends.iter().map(ToString::to_string).collect()),
            (
                "unsupported",
                Some(Vec::from_iter(unsupported))
                    .filter(|own| !own.is_empty())
                    .unwrap_or(vec!["nothing".to_owned()]),
            ),
        ];
        let rows = rows.iter().filter(|(_, lines)| !lines.is_empty());
        rows.map(|(title, lines)| format!("{title:13}{}\n", lines.join(&format!("\n{:13}", ""))))
            .collect()
    }

    fn json(&self, model: &Path) -> Value {
        let outline = &self.outline;
        let port = |port: &Port| {
            let size = |size: &knok_run::Dim| match (size.as_constant(), size.as_symbol()) {
                (Some(size), _) => json!(size),
                (_, Some(name)) => json!(name),
                _ => json!(size.to_string()),
            };
            json!({
                "name": port.name,
                "element_type": if port.is_strings() { "string" } else { port.ty.element.name() },
                "shape": Value::from_iter(port.ty.shape.iter().map(size)),
                "is_sequence": port.is_sequence(),
                "is_optional": port.is_optional(),
            })
        };
        let outputs: Value = match &self.outputs {
            Some(ports) => ports.iter().map(port).collect(),
            None => outline.outputs.iter().map(|(name, _)| json!({ "name": name })).collect(),
        };
        let operator = |own: &UnsupportedOperator| json!({ "operator": full_name(own), "opset": own.opset, "count": own.count, "message": own.to_string() });
        let feature = self.features.iter().map(|message| json!({ "message": message }));
        json!({
            "model": model.to_string_lossy(),
            "inputs": Value::from_iter(outline.inputs.iter().map(port)),
            "outputs": outputs,
            "opsets": Value::from_iter(outline.opsets.iter().map(|(domain, version)| (domain_name(domain), *version))),
            "operators": outline.operators,
            "parameters": outline.parameters,
            "parameter_bytes": outline.parameter_bytes,
            "external_data": outline.external_files,
            "flops": self.flops,
            "backends": self.backends,
            "recompiles": self.recompiles,
            "unsupported": Value::from_iter(self.operators.iter().map(operator).chain(feature)),
        })
    }
}
