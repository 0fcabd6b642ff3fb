//! Where the time of a call goes.

use std::collections::HashMap;
use std::time::Duration;

use knok_run_ir::{Bindings, Dim};

use crate::Site;
use crate::iree::Span;

/// The kernels of one call, by the nodes of the model that they compute.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order of the program. What IREE compiled from plain linalg comes last.
    pub steps: Vec<ProfileStep>,
    /// Those of all matmuls, convolutions and attentions, by their plain definitions.
    pub flops: f64,
}

/// One kernel's part in a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileStep {
    /// The node that the kernel is for. The elementwise nodes that follow it are included.
    pub node: Option<String>,
    /// The kind of kernel. These names change between releases.
    pub kernel: String,
    /// Where kernels run side by side, each moment counts once.
    pub time: Duration,
    /// This step's part of [`Profile::flops`].
    pub flops: f64,
}

impl Site {
    /// Zero if a size is data-dependent.
    fn flops(&self, bindings: &Bindings) -> f64 {
        let size = |size: &Dim| size.evaluate(bindings).unwrap_or(0) as f64;
        self.products
            .iter()
            .fold(0.0, |sum, sizes| sum + 2.0 * sizes.iter().map(size).product::<f64>())
    }
}

impl Profile {
    /// Layers share kernels, so the nth run of one is that of its nth site. In loops and branches
    /// the numbers may differ, and the sites then take turns.
    pub(crate) fn new(sites: &[Site], spans: &[Span], bindings: &Bindings) -> Self {
        let (mut steps, mut by_kernel) = (Vec::new(), HashMap::<_, (Vec<_>, usize)>::new());
        let new_step = |node: Option<&str>, kernel: &str| ProfileStep {
            node: node.map(str::to_owned),
            kernel: kernel.to_owned(),
            time: Duration::ZERO,
            flops: 0.0,
        };
        let mut flops = 0.0;
        for site in sites {
            let Some(kernel) = &site.kernel else {
                flops += site.flops(bindings);
                continue;
            };
            by_kernel.entry(kernel).or_default().0.push((steps.len(), site.flops(bindings)));
            let kind = kernel.rsplit_once('_').map_or(&**kernel, |(kind, _number)| kind);
            steps.push(new_step(site.source.name(), kind));
        }
        let mut counted_until = i64::MIN;
        for span in spans {
            let (places, runs) = by_kernel.entry(&span.kernel).or_insert_with(|| {
                steps.push(new_step(None, &span.kernel));
                (vec![(steps.len() - 1, 0.0)], 0)
            });
            let (position, own_flops) = places[*runs % places.len()];
            let nanoseconds = span.end.saturating_sub(span.start.max(counted_until)).max(0);
            steps[position].time += Duration::from_nanos(nanoseconds as u64);
            steps[position].flops += own_flops;
            (*runs, flops, counted_until) =
                (*runs + 1, flops + own_flops, counted_until.max(span.end));
        }
        Self { steps, flops }
    }
}
