//! Epilogue fusion: a kernel applies the elementwise nodes that follow it before it stores.

use std::collections::{BTreeSet, HashMap};

use knok_run_ir::{BinaryOp, Dim, Node, NodeId, Op, ValueId};

use super::Candidate;
use crate::cpu::{codes_and_zero, is_depthwise};
use crate::kernel::{Epilogue, Term, is_vectorisable};

/// Bounds the code size of an epilogue, and its share of a dispatch's bindings.
const MAX_EPILOGUE_NODES: usize = 20;

/// The nodes of one kernel call.
#[derive(Clone)]
pub(crate) struct Fusion {
    /// The node that the kernel was chosen for.
    pub anchor: NodeId,
    /// In program order. No other kernel may take them.
    pub members: Vec<NodeId>,
    /// The only value that leaves the group.
    pub result: ValueId,
    pub epilogue: Epilogue,
    /// What the epilogue reads, such as a bias or a residual.
    pub side_inputs: Vec<ValueId>,
}

impl Candidate<'_, '_> {
    pub fn alone(&self) -> Fusion {
        Fusion {
            anchor: self.id,
            members: vec![self.id],
            result: self.node.results[0],
            epilogue: Epilogue::default(),
            side_inputs: Vec::new(),
        }
    }

    /// Takes readers in program order, and keeps the longest run that has one result and that the
    /// kernel `accepts`.
    pub fn with_epilogue(&self, accepts: impl Fn(&Fusion) -> bool) -> Fusion {
        let (mut fusion, mut best) = (self.alone(), self.alone());
        let columns = self.graph.ty(fusion.result).shape.last();
        let mut inside = HashMap::from([(fusion.result, Term::Result(0))]);
        let mut waiting = BTreeSet::from_iter(self.uses.readers(fusion.result));
        while let Some(&id) = waiting.pop_first() {
            let node = self.graph.node(id);
            let fits = self.is_free(id)
                && !self.is_load_of_codes(node)
                && fusion.members.len() <= MAX_EPILOGUE_NODES
                && !self.uses.is_region_result(fusion.result);
            let Some(term) =
                fits.then(|| self.add_step(&mut fusion, node, &inside, columns)).flatten()
            else {
                break;
            };
            fusion.result = node.results[0];
            fusion.members.push(id);
            inside.insert(fusion.result, term);
            if waiting.is_empty() && accepts(&fusion) {
                best = fusion.clone();
            }
            waiting.extend(self.uses.readers(fusion.result));
        }
        best
    }

    /// Whether `node` converts the bytes that a depthwise convolution reads as they are.
    fn is_load_of_codes(&self, node: &Node) -> bool {
        let graph = self.graph;
        let next = |node: &Node| {
            let readers = node.results.first().map_or(&[][..], |&x| self.uses.readers(x));
            readers.iter().map(|&id| graph.node(id))
        };
        matches!(node.op, Op::Convert(_)) && next(node).flat_map(|own| next(own).chain([own])).any(|reader| {
            matches!(reader.op, Op::Conv { groups, .. } if is_depthwise(&graph.ty(reader.operands[1]).shape, groups))
                && codes_and_zero(graph, reader.operands[0]).is_some_and(|(codes, _)| node.operands == [codes])
        })
    }

    /// Appends `node` to the epilogue if it can be part of one, and returns its result.
    fn add_step(
        &self,
        fusion: &mut Fusion,
        node: &Node,
        inside: &HashMap<ValueId, Term>,
        columns: Option<&Dim>,
    ) -> Option<Term> {
        let (graph, element) = (self.graph, self.graph.ty(*node.results.first()?).element);
        match node.op {
            Op::Reshape(_) => return inside.get(&node.operands[0]).cloned(),
            // The check for a zero divisor needs the divisor in a buffer.
            Op::Binary(BinaryOp::Div | BinaryOp::Rem) if element.is_integer() => return None,
            _ if node.op.is_elementwise() && is_vectorisable(element) => {}
            _ => return None,
        }
        let mut term = |&value: &ValueId| {
            let source = graph.before_broadcast(value);
            let (ty, small) = (graph.ty(value), graph.ty(source));
            let is_row = small.shape.last() == columns
                && ty.shape.last() == columns
                && Some(&small.count()) == columns;
            let kind = match graph.constant(source).filter(|constant| constant.len() == 1) {
                _ if inside.contains_key(&value) => return inside.get(&value).cloned(),
                _ if !is_vectorisable(ty.element) => return None,
                Some(constant) => return Some(Term::Constant(constant.clone())),
                None if small.count().is(1) => Term::Scalar,
                None if small.count() == ty.count() => Term::Whole,
                None if is_row => Term::Column,
                None => return None,
            };
            fusion.side_inputs.push(source);
            Some(kind(fusion.side_inputs.len() - 1))
        };
        let terms = node.operands.iter().map(&mut term).collect::<Option<_>>()?;
        fusion.epilogue.steps.push((node.op.clone(), terms));
        fusion.epilogue.side_inputs = fusion.side_inputs.len();
        Some(Term::Result(fusion.epilogue.steps.len()))
    }
}
