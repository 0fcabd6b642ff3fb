//! Which launches share a kernel, and what the kernel may assume of them all.

use std::collections::HashMap;

use knok_run_ir::{Dim, ElementType, Graph};

use crate::kernel::{self, Code, VectorKernel};
use crate::mlir::{Emitter, Symbols};
use crate::plan::Plan;

/// Starts the names of the symbols that stand for a kernel's open sizes.
const OPEN: char = '#';

pub(super) struct Sharing {
    /// By description.
    groups: HashMap<String, Common>,
    /// Not if a symbol of the model could be taken for an open size.
    may_open: bool,
}

/// What the launches of one kernel have in common.
struct Common {
    /// For each open size, its constant if all launches agree on one.
    sizes: Vec<Option<i64>>,
    is_serial: bool,
}

/// One launch's view of its kernel.
pub(super) struct Member {
    /// Launches with the same description share their code.
    pub description: String,
    sizes: Vec<Dim>,
}

impl Sharing {
    pub fn new<'c>(e: &'c Emitter<'c>, graph: &Graph, plan: &Plan) -> Self {
        let may_open = !graph.signature().symbols().iter().any(|name| name.starts_with(OPEN));
        let mut sharing = Self { groups: HashMap::new(), may_open };
        for call in plan.calls() {
            let Code::Vector { kernel, flushes_subnormals } = &call.code else { continue };
            let types = call.inputs.iter().map(|input| input.ty(graph)).chain([&call.result]);
            let elements = Vec::from_iter(types.map(|ty| ty.element));
            let Member { description, sizes } =
                sharing.member(&**kernel, *flushes_subnormals, &elements);
            let own = Common {
                sizes: sizes.iter().map(Dim::as_constant).collect(),
                is_serial: is_serial(e, &**kernel),
            };
            sharing.groups.entry(description).and_modify(|all| all.meet(&own)).or_insert(own);
        }
        sharing
    }

    pub fn member(
        &self,
        kernel: &dyn VectorKernel,
        flushes: bool,
        elements: &[ElementType],
    ) -> Member {
        let mut sizes = Vec::new();
        let general = self.opened(kernel, |_, size| {
            sizes.push(size.clone());
            true
        });
        Member { description: format!("{general:?} {flushes} {elements:?}"), sizes }
    }

    /// The kernel that serves all launches like `member`, and whether each has just one workgroup.
    pub fn shared(
        &self,
        kernel: &dyn VectorKernel,
        member: &Member,
    ) -> (Box<dyn VectorKernel>, bool) {
        let common = self.groups.get(&member.description);
        let varies =
            |position: usize, _: &Dim| common.is_none_or(|all| all.sizes[position].is_none());
        (self.opened(kernel, varies), common.is_some_and(|all| all.is_serial))
    }

    fn opened(
        &self,
        kernel: &dyn VectorKernel,
        mut opens: impl FnMut(usize, &Dim) -> bool,
    ) -> Box<dyn VectorKernel> {
        let (mut kernel, mut position) = (kernel.cloned(), 0);
        if self.may_open {
            kernel.generalise(&mut |size| {
                if opens(position, size) {
                    *size = Dim::symbol(&format!("{OPEN}{position}"));
                }
                position += 1;
            });
        }
        kernel
    }
}

impl Common {
    fn meet(&mut self, other: &Self) {
        for (own, other) in self.sizes.iter_mut().zip(&other.sizes) {
            *own = own.filter(|_| own == other);
        }
        self.is_serial &= other.is_serial;
    }
}

impl Member {
    /// What this launch passes for a symbol of the kernel.
    pub fn size_of(&self, symbol: &str) -> Dim {
        let position = symbol.strip_prefix(OPEN).and_then(|digits| digits.parse::<usize>().ok());
        let open = position.and_then(|position| self.sizes.get(position));
        open.cloned().unwrap_or_else(|| Dim::symbol(symbol))
    }
}

fn is_serial<'c>(e: &'c Emitter<'c>, kernel: &dyn VectorKernel) -> bool {
    let mut is_serial = false;
    // The region is dropped.
    e.isolated(&[e.ty("index")], Symbols::Arguments(1), |threads| {
        is_serial = kernel::grid(kernel, e.index(threads[0]))[0].as_constant() == Some(1);
    });
    is_serial
}
