//! Operators on strings. The host applies their functions to a call's strings, and the graph looks up the results.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, concat, iota, v};
use knok_run_ir::{Dim, Reduction, StringFunction, StringRule, ValueId};

use super::search::true_positions;
use crate::ImportError;
use crate::onnx::item::Item;
use crate::onnx::node::{Items, Node, Outputs, label};
use crate::onnx::{Result, order, proto, strings};

/// The function of each node of the main graph that needs one, in order, with the node's first output.
pub fn host_functions(graph: &proto::Graph) -> Result<Vec<(String, StringFunction)>> {
    let mut functions = Vec::new();
    for node in order::sorted(&graph.node)? {
        let invalid =
            |reason: String| ImportError::Invalid(format!("node {:?}: {reason}", label(node)));
        if let Some(((rule, texts, number), output)) =
            rule_of(node).map_err(invalid)?.zip(node.output.first())
        {
            let reads_vocabulary = strings::reads_vocabulary(graph, node);
            functions
                .push((output.clone(), StringFunction { rule, texts, number, reads_vocabulary }));
        }
    }
    Ok(functions)
}

fn rule_of(node: &proto::Node) -> Result<Option<(StringRule, Vec<String>, usize)>, String> {
    let attribute = |name: &str| node.attribute.iter().find(|own| own.name == name);
    let list = |name: &str| strings::decoded(attribute(name).map_or(&[][..], |own| &own.strings));
    let text = |name: &str| {
        strings::decoded(
            attribute(name).map(|own| own.s.clone()).filter(|own| !own.is_empty()).as_slice(),
        )
    };
    let number = |name: &str| attribute(name).and_then(|own| usize::try_from(own.i).ok());
    Ok(Some(match &*node.op_type {
        "RegexFullMatch" => (StringRule::Match, vec![text("pattern")?.concat()], 0),
        "StringSplit" => (
            StringRule::Split,
            text("delimiter")?,
            number("maxsplit").map_or(0, |splits| splits + 1),
        ),
        "StringNormalizer" => {
            let rule = StringRule::from_word(&text("case_change_action")?.concat().to_lowercase());
            (
                rule.unwrap_or(StringRule::Keep),
                list("stopwords")?,
                number("is_case_sensitive").unwrap_or(0),
            )
        }
        "Tokenizer" => {
            let (separators, pattern, least) =
                (list("separators")?, text("tokenexp")?, number("mincharnum").unwrap_or(1));
            match (&separators[..], &pattern[..]) {
                ([], []) => return Err("it needs separators or a tokenexp".to_owned()),
                _ if separators == [""] || (separators.is_empty() && pattern == ["."]) => {
                    (StringRule::Characters, Vec::new(), 0)
                }
                ([], _) => (StringRule::Find, pattern, least),
                _ => (StringRule::Separate, separators, least),
            }
        }
        _ => return Ok(None),
    }))
}

/// The results of the node's function for each string of its first input.
struct Results {
    starts: ValueId,
    counts: ValueId,
    items: ValueId,
}

impl Results {
    /// `attributes` are those that [`rule_of`] has read.
    fn of(n: &mut Node, attributes: &[&str]) -> Result<Self> {
        attributes.iter().for_each(|name| n.ignore(name));
        let (ids, model) = (n.strings(0)?, n.translation.model);
        let is_in_main_graph =
            model.graph.node.as_ptr_range().contains(&std::ptr::from_ref(n.proto));
        let position =
            model.function_outputs.iter().position(|name| n.proto.output.first() == Some(name));
        let refusal = || n.error("it is supported only in the main graph").unsupported();
        let [spans, items] =
            n.translation.tables[position.filter(|_| is_in_main_graph).ok_or_else(refusal)?];
        let [starts, counts] =
            [0, 1].map(|column| n.make(v(spans).pick(1, column).gather(ids, 0).convert(I64)));
        Ok(Self { starts: starts?, counts: counts?, items })
    }

    fn most(&self) -> Expr {
        v(self.counts).flat().reduce(Reduction::Max, [0], false).maximum(0)
    }

    /// The results at `places`, along a new last axis. Past its end, a list has `padding`.
    fn at(&self, n: &mut Node, places: ValueId, padding: Expr) -> Result<ValueId> {
        let is_inside =
            n.make(v(places).greater_or_equal(0) & v(places).less(v(self.counts).insert_axis(-1)))?;
        let items = v(self.items)
            .gather(v(is_inside).select(v(self.starts).insert_axis(-1) + places, 0), 0);
        n.make(v(is_inside).select(items, padding))
    }
}

pub fn regex_full_match(n: &mut Node) -> Outputs {
    let results = Results::of(n, &["pattern"])?;
    n.give(v(results.counts).greater(0))
}

pub fn split(n: &mut Node) -> Items {
    let results = Results::of(n, &["delimiter", "maxsplit"])?;
    let (width, padding) = (n.measure(results.most())?, n.id("")?);
    let places = n.make(iota(width))?;
    Ok(vec![Item::Strings(results.at(n, places, v(padding))?), Item::Tensor(results.counts)])
}

pub fn tokenizer(n: &mut Node) -> Items {
    let results = Results::of(n, &["separators", "tokenexp", "mincharnum"])?;
    let (padding, has_marks) =
        (n.text("pad_value").and_then(|text| n.id(&text))?, n.flag("mark", false)?);
    // With no token at all, there are no marks either.
    let width =
        n.measure(results.most() + results.most().minimum(1) * (2 * usize::from(has_marks)))?;
    let places = n.make(iota(width) - usize::from(has_marks))?;
    let mut padding = v(padding);
    if has_marks {
        let is_end = v(places).equal(v(results.counts).insert_axis(-1));
        padding = v(places).less(0).select(n.id("\u{2}")?, is_end.select(n.id("\u{3}")?, padding));
    }
    Ok(vec![Item::Strings(results.at(n, places, padding)?)])
}

pub fn normalizer(n: &mut Node) -> Items {
    n.choice("case_change_action", &["NONE", "LOWER", "UPPER"])?;
    // Unicode's default case mapping serves all but Turkic languages.
    let locale = n.optional_text("locale")?.unwrap_or_default();
    if ["tr", "az"].iter().any(|language| locale.to_lowercase().starts_with(language)) {
        n.refuse(format!("the locale {locale:?} is not supported"))?;
    }
    let (results, has_stopwords) =
        (Results::of(n, &["is_case_sensitive"])?, !n.texts("stopwords")?.is_empty());
    let words = n.make(v(results.items).gather(v(results.starts) * results.counts, 0))?;
    if !has_stopwords {
        return Ok(vec![Item::Strings(words)]);
    }
    let (kept, mut shape) = (true_positions(n, results.counts)?, n.shape(words));
    shape.pop();
    // If no word is left, there is one empty string.
    let count: Dim = n.ty(kept).count().maximum(1);
    let words =
        concat([v(words).flat().gather(kept, 0), v(n.id("")?).flat()], 0).slice(0, 0, &count);
    Ok(vec![Item::Strings(n.make(words.reshape(shape.into_iter().chain([count])))?)])
}

pub fn concatenate(n: &mut Node) -> Items {
    let mut parts = Vec::new();
    for position in 0..2 {
        match n.item(position) {
            Item::Joined(own) => parts.extend(own),
            _ => parts.push(n.strings(position)?),
        }
    }
    let shape = parts
        .iter()
        .try_fold(Vec::new(), |shape, &part| n.b.common_shape(&shape, &n.shape(part)))?;
    Ok(vec![Item::Joined(
        parts.into_iter().map(|part| n.make(v(part).broadcast(&shape))).collect::<Outputs>()?,
    )])
}
