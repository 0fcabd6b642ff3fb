//! A model's outline in the DOT language of Graphviz.

use std::collections::{BTreeSet, HashMap};

use knok_run_importer::outline::Outline;

/// Constants are left out, and the operators in `unsupported` are red.
pub fn draw(outline: &Outline, unsupported: &[String]) -> String {
    let mut text = "digraph model {\n  node [shape=box, fontname=\"sans-serif\"];\n".to_owned();
    let mut givers: HashMap<&str, String> = HashMap::new();
    for (position, port) in outline.inputs.iter().enumerate() {
        let label = label(&[&port.name, &port.ty.to_string()]);
        text += &format!("  input{position} [shape=ellipse, label={label}];\n");
        givers.insert(&port.name, format!("input{position}"));
    }
    for (position, step) in outline.steps.iter().enumerate() {
        let colour = if unsupported.contains(&step.operator) { ", color=red" } else { "" };
        text += &format!(
            "  node{position} [label={}{colour}];\n",
            label(&[&step.operator, &step.name])
        );
        let given = step.gives.iter().filter(|name| !name.is_empty());
        givers.extend(given.map(|name| (name.as_str(), format!("node{position}"))));
    }
    let mut edges = BTreeSet::new();
    for (position, step) in outline.steps.iter().enumerate() {
        let sources = step.reads.iter().filter_map(|name| givers.get(name.as_str()));
        edges.extend(sources.map(|from| (from, format!("node{position}"))));
    }
    for (position, (name, value)) in outline.outputs.iter().enumerate() {
        text += &format!("  output{position} [shape=ellipse, label={}];\n", label(&[name]));
        edges.extend(givers.get(value.as_str()).map(|from| (from, format!("output{position}"))));
    }
    text.extend(
        edges
            .iter()
            .filter(|(from, to)| *from != to)
            .map(|(from, to)| format!("  {from} -> {to};\n")),
    );
    text + "}\n"
}

fn label(lines: &[&String]) -> String {
    let escaped = |line: &&String| {
        let line = line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        line.replace(char::is_control, " ")
    };
    let lines = Vec::from_iter(lines.iter().filter(|line| !line.is_empty()).map(escaped));
    format!("\"{}\"", lines.join("\\n"))
}
