//! Graphs to text.

use std::collections::HashMap;

use super::{VERSION, list};
use crate::schedule::{Processor, Schedule};
use crate::{
    AttentionGuard, Dim, ElementType, Graph, Op, Region, Source, Tensor, ValueId, WindowAxis,
};
use crate::{MapKeys, OutputForm, StringPorts};

/// Larger constants are named by their hash, and stored apart from the text.
const MAX_INLINE_ELEMENTS: usize = 16;

/// The constants that the text of `graph` names by hash.
pub fn named_constants(graph: &Graph) -> Vec<&Tensor> {
    let constants = graph
        .walk(graph.body())
        .into_iter()
        .filter_map(|node| graph.constant(*node.results.first()?));
    constants.filter(|tensor| !is_inline(tensor)).collect()
}

/// The word that the text has for `op`.
pub fn mnemonic(op: &Op) -> &'static str {
    operation(op).0
}

/// The text has one spelling for all NaNs, but a total order and a bitcast tell them apart.
fn is_inline(tensor: &Tensor) -> bool {
    let survives = || {
        let usual = |value: f64| if value.is_nan() { f64::NAN } else { value };
        let values = tensor.to_floats();
        !values.iter().any(|value| value.is_nan())
            || Tensor::from_floats(
                tensor.element_type(),
                tensor.shape(),
                values.into_iter().map(usual),
            )
            .is_ok_and(|parsed| parsed == *tensor)
    };
    tensor.len() <= MAX_INLINE_ELEMENTS && survives()
}

pub(crate) fn constant(tensor: &Tensor) -> String {
    if !is_inline(tensor) {
        return format!("blake3 \"{}\"", tensor.blob().digest());
    }
    match tensor.ty().in_parts().element {
        ElementType::F64 => list(tensor.to_floats().iter().map(|value| format!("{value:?}"))),
        element if element.is_float() => {
            list(tensor.to_floats().iter().map(|&value| format!("{:?}", value as f32)))
        }
        _ => list(tensor.to_integers()),
    }
}

pub(crate) fn print(graph: &Graph) -> String {
    let mut printer = Printer { graph, numbers: HashMap::new(), text: String::new() };
    printer.line(0, format!("kir {VERSION}"));
    for (port, &value) in graph.inputs().iter().zip(&graph.body().parameters) {
        let definition = printer.define(&[value]);
        printer.line(0, format!("input {:?} {definition}", port.name));
    }
    for condition in &graph.signature().conditions {
        printer.line(
            0,
            require(&condition.left, &condition.right, condition.equal, &condition.source),
        );
    }
    printer.nodes(graph.body(), 0);
    for (port, &value) in graph.outputs().iter().zip(&graph.body().results) {
        printer.line(0, format!("output {:?} {}", port.name, printer.uses(&[value])));
    }
    if graph.signature().has_strings() {
        let StringPorts { inputs, outputs, vocabulary, functions } =
            graph.signature().string_ports();
        let (inputs, outputs) = (list(inputs), list(outputs));
        printer.line(
            0,
            format!("strings inputs={inputs} outputs={outputs} vocabulary={vocabulary:?}"),
        );
        for crate::StringFunction { rule, texts, number, reads_vocabulary } in functions {
            let (rule, reach) =
                (rule.word(), if reads_vocabulary { " reads_vocabulary" } else { "" });
            printer.line(0, format!("function {rule} texts={texts:?} {number}{reach}"));
        }
    }
    for group in &graph.signature().groups {
        let word = |word, applies: bool| if applies { word } else { "" };
        let words = [word(" optional", group.optional), word(" sequence", group.sequence)].concat();
        let form = match &group.form {
            None => String::new(),
            Some(OutputForm::Ragged) => " ragged".to_owned(),
            Some(OutputForm::Joined) => " joined".to_owned(),
            Some(OutputForm::AnyRank) => " any_rank".to_owned(),
            Some(OutputForm::Maps(MapKeys::Integers(keys))) => format!(" keys={}", list(keys)),
            Some(OutputForm::Maps(MapKeys::Strings(keys))) => format!(" names={keys:?}"),
        };
        printer.line(0, format!("group {:?}{words}{form} {}", group.name, group.length));
    }
    for node in graph.walk(graph.body()).iter().filter(|node| node.op.is_gemm()) {
        for &processor in Processor::ALL {
            let hint = node.source.schedule(processor);
            if hint != Schedule::default() {
                let value = printer.uses(&node.results);
                printer.line(0, format!("schedule {} {value} {hint}", processor.word()));
            }
        }
    }
    printer.text
}

struct Printer<'a> {
    graph: &'a Graph,
    numbers: HashMap<ValueId, usize>,
    text: String,
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, line: String) {
        self.text.extend(["  ".repeat(depth).as_str(), &line, "\n"]);
    }

    fn define(&mut self, values: &[ValueId]) -> String {
        let definitions = values.iter().map(|&value| {
            let number = self.numbers.len();
            self.numbers.insert(value, number);
            format!("%{number}: {}", self.graph.ty(value))
        });
        definitions.collect::<Vec<_>>().join(", ")
    }

    fn uses(&self, values: &[ValueId]) -> String {
        values
            .iter()
            .map(|value| format!("%{}", self.numbers[value]))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn nodes(&mut self, region: &Region, depth: usize) {
        for node in region.nodes.iter().map(|&id| self.graph.node(id)) {
            if let Op::Require { left, right, equal } = &node.op {
                self.line(depth, require(left, right, *equal, &node.source));
                continue;
            }
            let (name, attributes) = operation(&node.op);
            let (operands, results) = (self.uses(&node.operands), self.define(&node.results));
            let source = source(&node.source);
            self.line(depth, format!("{results} = {name}({operands}){attributes}{source}"));
            for inner in &node.regions {
                let parameters = self.define(&inner.parameters);
                self.line(depth + 1, format!("region({parameters})"));
                self.nodes(inner, depth + 2);
                self.line(depth + 2, format!("yield({})", self.uses(&inner.results)));
            }
        }
    }
}

fn source(source: &Source) -> String {
    source.name().map(|name| format!(" @{name:?}")).unwrap_or_default()
}

fn require(left: &Dim, right: &Dim, equal: bool, node: &Source) -> String {
    format!("require {left} {} {right}{}", if equal { "==" } else { "<=" }, source(node))
}

fn window(axes: &[WindowAxis]) -> String {
    format!(
        " sizes={} strides={} dilations={} before={} after={}",
        list(axes.iter().map(|axis| &axis.size)),
        list(axes.iter().map(|axis| axis.stride)),
        list(axes.iter().map(|axis| axis.dilation)),
        list(axes.iter().map(|axis| &axis.before)),
        list(axes.iter().map(|axis| &axis.after)),
    )
}

/// The name, and the attributes that the result's type does not already give.
fn operation(op: &Op) -> (&'static str, String) {
    let bare = |name| (name, String::new());
    match op {
        Op::Constant(tensor) => ("constant", format!(" {}", constant(tensor))),
        Op::Size(size) => ("size", format!(" of={size}")),
        Op::Iota { axis, .. } => ("iota", format!(" axis={axis}")),
        Op::Unary(op) => bare(op.word()),
        Op::Binary(op) => bare(op.word()),
        Op::Compare(comparison) => bare(comparison.word()),
        Op::Select => bare("select"),
        Op::Guard => bare("guard"),
        Op::Convert(_) => bare("convert"),
        Op::Broadcast(_) => bare("broadcast"),
        Op::Reshape(_) => bare("reshape"),
        Op::Transpose(permutation) => ("transpose", format!(" axes={}", list(permutation))),
        Op::Slice(axes) => {
            let starts = list(axes.iter().map(|axis| &axis.start));
            ("slice", format!(" starts={starts} steps={}", list(axes.iter().map(|axis| axis.step))))
        }
        Op::Pad(padding) => {
            let before = list(padding.iter().map(|pair| &pair.0));
            ("pad", format!(" before={before} after={}", list(padding.iter().map(|pair| &pair.1))))
        }
        Op::Concat { axis } => ("concat", format!(" axis={axis}")),
        Op::Gather { axis } => ("gather", format!(" axis={axis}")),
        Op::Reduce { reduction, axes } => {
            ("reduce", format!(" {} axes={}", reduction.word(), list(axes)))
        }
        Op::Pool { reduction, window: axes, layout } => {
            ("pool", format!(" {} {}{}", reduction.word(), layout.word(), window(axes)))
        }
        Op::MatMul => bare("matmul"),
        Op::QuantisedMatMul { bits, rounds_data } => (
            "quantised_matmul",
            format!(" bits={bits}{}", if *rounds_data { " rounds_data" } else { "" }),
        ),
        Op::Conv { window: axes, groups, layout } => {
            ("conv", format!(" {}{} groups={groups}", layout.word(), window(axes)))
        }
        Op::Softmax { axis } => ("softmax", format!(" axis={axis}")),
        Op::LayerNorm { epsilon } => ("layer_norm", format!(" epsilon={epsilon:?}")),
        Op::RmsNorm { epsilon } => ("rms_norm", format!(" epsilon={epsilon:?}")),
        Op::Attention { scale, guard } => {
            let guard = match guard {
                AttentionGuard::None => "",
                AttentionGuard::MaskedRows => " zero_if_masked",
                AttentionGuard::NanWeights => " guarded",
            };
            ("attention", format!(" scale={scale:?}{guard}"))
        }
        Op::If(_) => bare("if"),
        Op::While(_) => bare("while"),
        Op::Measure(name) => ("measure", format!(" as={name:?}")),
        Op::Require { .. } => bare("require"),
        Op::CallNumber => bare("call_number"),
        Op::Bitcast(_) => bare("bitcast"),
        Op::Quantize { rounds_last } => {
            ("quantize", ["", " rounds_last"][usize::from(*rounds_last)].to_owned())
        }
        Op::Dequantize => bare("dequantize"),
        Op::IntegerGemm { window: axes } if axes.is_empty() => bare("integer_gemm"),
        Op::IntegerGemm { window: axes } => ("integer_gemm", window(axes)),
        Op::Parts => bare("parts"),
        Op::Complex => bare("complex"),
        Op::Scatter(combiner) => {
            ("scatter", format!(" {}", combiner.map_or("replace", |op| op.word())))
        }
        Op::Suppress { .. } => bare("suppress"),
        Op::Interpolate(reduction) => ("interpolate", format!(" {}", reduction.word())),
        Op::Forest { depth } => ("forest", format!(" depth={depth}")),
        Op::Sort { descending, .. } => {
            ("sort", [" ascending", " descending"][usize::from(*descending)].to_owned())
        }
        Op::Cumulate { combiner, axis } => {
            ("cumulate", format!(" {} axis={axis}", combiner.word()))
        }
    }
}
