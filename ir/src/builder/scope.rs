//! What holds at the builder's current place: the symbols that have sizes, and the conditions.

use std::collections::{HashMap, HashSet};

use crate::{Condition, Dim, Graph, GraphBuilder, Op, Region, Result, TensorType, ValueId};

type Relation = (Dim, Dim, bool);

#[derive(Default)]
pub(super) struct Scope {
    /// The symbols that get their sizes while the graph runs, in order.
    measured_in_order: Vec<String>,
    measured: HashSet<String>,
    input_names: HashSet<String>,
    input_symbols: HashSet<String>,
    assumed: HashSet<Relation>,
    assumed_in_order: Vec<Relation>,
    /// By the name of their node.
    symbols_made: HashMap<String, usize>,
}

impl Scope {
    /// False if there is an input of this name already.
    pub fn add_input(&mut self, name: &str, ty: &TensorType) -> bool {
        let is_new = self.input_names.insert(name.to_owned());
        let symbols = ty.symbolic_axes().filter(|_| is_new);
        self.input_symbols.extend(symbols.map(|(_, symbol)| symbol.to_owned()));
        is_new
    }
}

/// A state of the builder that it can return to.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    depth: usize,
    nodes: usize,
    values: usize,
    conditions: usize,
    measured: usize,
    assumed: usize,
}

#[doc(hidden)]
impl GraphBuilder {
    /// Requires `left == right`, or `left <= right`: now, or else in each call.
    pub fn assume(&mut self, left: &Dim, right: &Dim, equal: bool) -> Result<()> {
        self.verified(|verifier| {
            let relation = if equal { "equal" } else { "be at most" };
            let possible = verifier.assume(left, right, equal);
            possible.then_some(()).ok_or_else(|| format!("the size {left} must {relation} {right}"))
        })
    }

    /// The value of an `i64` scalar as a size.
    pub fn measure(&mut self, scalar: ValueId) -> Result<Dim> {
        let size = self.new_symbol();
        self.op(Op::Measure(size.as_symbol().unwrap_or_default().to_owned()), &[scalar])?;
        Ok(size)
    }

    /// A symbol that has not been used yet. It is named after the current node, since messages show it.
    pub fn new_symbol(&mut self) -> Dim {
        let stem = self.source.name().map_or("size".to_owned(), |node| format!("{node}.size"));
        loop {
            let made = self.scope.symbols_made.entry(stem.clone()).or_default();
            *made += 1;
            let name = if *made == 1 { stem.clone() } else { format!("{stem}{made}") };
            if self.is_new(&name) {
                return Dim::symbol(&name);
            }
        }
    }

    /// Whether each symbol in `size` has a size here.
    pub fn knows(&self, size: &Dim) -> bool {
        !size.symbols().iter().any(|name| self.is_new(name))
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        Checkpoint {
            depth: self.open.len(),
            nodes: self.current_region().nodes.len(),
            values: self.visible.len(),
            conditions: self.graph.signature.conditions.len(),
            measured: self.scope.measured_in_order.len(),
            assumed: self.scope.assumed_in_order.len(),
        }
    }

    /// Forgets what was added since `to`, whose region must still be open.
    pub fn roll_back(&mut self, to: Checkpoint) {
        self.open.truncate(to.depth);
        self.current_region().nodes.truncate(to.nodes);
        self.visible[to.values..].fill(false);
        self.graph.signature.conditions.truncate(to.conditions);
        let kept = to.measured.min(self.scope.measured_in_order.len());
        for name in self.scope.measured_in_order.drain(kept..) {
            self.scope.measured.remove(&name);
        }
        for relation in self.scope.assumed_in_order.drain(to.assumed..) {
            self.scope.assumed.remove(&relation);
        }
    }
}

impl GraphBuilder {
    pub(super) fn is_new(&self, name: &str) -> bool {
        !self.scope.measured.contains(name) && !self.scope.input_symbols.contains(name)
    }

    /// Brings those of `names` that are new into scope, and returns them.
    pub(super) fn introduce<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Vec<String> {
        let known = self.scope.measured_in_order.len();
        for name in names {
            if self.is_new(name) {
                self.scope.measured.insert(name.to_owned());
                self.scope.measured_in_order.push(name.to_owned());
            }
        }
        self.scope.measured_in_order[known..].to_vec()
    }

    /// A condition is checked before the call, unless it is data-dependent or inside a region.
    pub(super) fn remember(&mut self, conditions: Vec<Condition>) {
        for condition in conditions {
            let Condition { left, right, equal, .. } = condition.clone();
            let relation = (left.clone(), right.clone(), equal);
            if !self.scope.assumed.insert(relation.clone()) {
                continue;
            }
            self.scope.assumed_in_order.push(relation);
            let symbols = &left.symbols() | &right.symbols();
            if self.open.is_empty()
                && !symbols.iter().any(|name| self.scope.measured.contains(name))
            {
                self.graph.signature.conditions.push(condition);
            } else {
                self.append(Op::Require { left, right, equal }, &[], Vec::new(), Vec::new());
            }
        }
    }
}

pub(super) fn bare_symbols(types: &[TensorType]) -> impl Iterator<Item = &str> {
    types.iter().flat_map(TensorType::symbolic_axes).map(|(_, name)| name)
}

/// A symbol that is used where nothing has given it a size.
pub(super) fn unbound_symbol(graph: &Graph) -> Option<String> {
    let mut bound: HashSet<String> =
        graph.signature.symbols().into_iter().map(Into::into).collect();
    let conditions = graph.signature.conditions.iter().flat_map(|c| [&c.left, &c.right]);
    let mut symbols = conditions.flat_map(Dim::symbols);
    symbols
        .find(|name| !bound.contains(name))
        .or_else(|| unbound_in(graph, &graph.body, &mut bound))
}

/// What the region adds to `bound` is taken out again.
fn unbound_in(graph: &Graph, region: &Region, bound: &mut HashSet<String>) -> Option<String> {
    let parameters = graph.types(&region.parameters);
    let mut added =
        Vec::from_iter(bare_symbols(&parameters).filter(|&name| bound.insert(name.into())));
    let mut used = parameters.iter().flat_map(|ty| &ty.shape).flat_map(Dim::symbols);
    let unbound = used.find(|name| !bound.contains(name)).or_else(|| {
        region.nodes.iter().map(|&id| graph.node(id)).find_map(|node| {
            let inside = node.regions.iter().find_map(|r| unbound_in(graph, r, bound));
            added.extend(
                node.binds.iter().filter(|&name| bound.insert(name.clone())).map(String::as_str),
            );
            inside.or_else(|| node.op.symbols().into_iter().find(|name| !bound.contains(name)))
        })
    });
    for name in added {
        bound.remove(name);
    }
    unbound
}
