//! The functions that a model defines. A call is translated as the nodes of its function.

use std::collections::{BTreeMap, HashMap, HashSet};

use knok_run_ir::Limit;

use super::item::Item;
use super::node::{Items, Node};
use super::translate::Frame;
use super::{Result, order, proto, table};
use crate::{ImportError, UnsupportedOperator};

/// The version of each domain.
pub(super) type Opsets = HashMap<String, i64>;

pub(super) fn opsets(imports: &[proto::Opset]) -> Opsets {
    imports.iter().map(|opset| (table::domain(&opset.domain).to_owned(), opset.version)).collect()
}

pub(super) struct Function {
    proto: proto::Function,
    /// Its own, and the model's for domains that it does not name.
    opsets: Opsets,
}

/// By domain, name and overload. A function replaces an operator of its name.
pub(super) struct Functions(HashMap<[String; 3], Function>);

fn key(domain: &str, name: &str, overload: &str) -> [String; 3] {
    [table::domain(domain), name, overload].map(str::to_owned)
}

impl Functions {
    pub fn new(functions: Vec<proto::Function>, of_model: &Opsets) -> Self {
        let entry = |proto: proto::Function| {
            let opsets = of_model.clone().into_iter().chain(opsets(&proto.opset_import)).collect();
            (key(&proto.domain, &proto.name, &proto.overload), Function { proto, opsets })
        };
        Self(functions.into_iter().map(entry).collect())
    }

    pub fn called_by(&self, node: &proto::Node) -> Option<&Function> {
        self.0.get(&key(&node.domain, &node.op_type, &node.overload))
    }

    /// Lists at once all unsupported operators that `graph` can reach.
    pub fn check_operators(&self, graph: &proto::Graph, opsets: &Opsets) -> Result<()> {
        let (mut counts, mut visited) = (BTreeMap::new(), HashSet::new());
        let mut bodies = vec![(&graph.node, opsets)];
        while let Some((nodes, opsets)) = bodies.pop() {
            for node in nodes {
                bodies.extend(node.subgraphs().map(|graph| (&graph.node, opsets)));
                let domain = table::domain(&node.domain);
                let opset = opsets.get(domain).copied();
                if let Some(function) = self.called_by(node) {
                    let is_first = visited.insert(std::ptr::from_ref(function));
                    bodies.extend(is_first.then_some((&function.proto.node, &function.opsets)));
                } else if opset
                    .and_then(|opset| table::find(domain, &node.op_type, opset))
                    .is_none()
                {
                    *counts.entry((domain, &node.op_type, opset)).or_insert(0) += 1;
                }
            }
        }
        let unsupported = counts.into_iter().map(|((domain, name, opset), count)| {
            let (domain, name) = (domain.to_owned(), name.clone());
            UnsupportedOperator { domain, name, opset, count, first_use: None }
        });
        match unsupported.collect::<Vec<_>>() {
            none if none.is_empty() => Ok(()),
            unsupported => Err(ImportError::UnsupportedOperators(unsupported)),
        }
    }
}

pub(super) fn call<'m>(n: &mut Node<'_, 'm>, function: &'m Function) -> Items {
    let (proto, depth) = (&function.proto, n.translation.frame.depth + 1);
    if depth > Limit::Nesting.get() {
        return Err(n.error(format!("functions call themselves, or nest past {}", Limit::Nesting)));
    }
    let mut attributes: HashMap<_, _> =
        proto.default_attribute.iter().map(|a| (a.name.as_str(), a)).collect();
    attributes.extend(n.all_attributes());
    let arguments = proto.input.iter().enumerate().map(|(i, name)| (name.as_str(), n.item(i)));
    let scope: HashMap<&str, Item> = arguments.collect();
    let path = format!("{}/", n.source.name().unwrap_or_default());
    let frame = Frame { opsets: &function.opsets, attributes, scopes: Vec::new(), path, depth };
    let outputs: Vec<&str> = proto.output.iter().map(String::as_str).collect();
    let nodes = order::sorted(&proto.node)?;
    let caller = std::mem::replace(&mut n.translation.frame, frame);
    let results = n.translation.block(n.b, scope, &nodes, &outputs);
    n.translation.frame = caller;
    results
}
