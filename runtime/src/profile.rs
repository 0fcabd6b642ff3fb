//! Where the time of a call goes.

use std::collections::HashMap;
use std::time::Duration;

use knok_run_ir::{Bindings, Dim};

use crate::Site;

/// A kernel as the runtime sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Launched {
    pub kernel: String,
    /// That of its source location. For one of IREE's own it is the number of a site, counted from one.
    pub line: usize,
}

/// One run of a kernel.
pub(crate) struct Span {
    pub launched: Launched,
    pub time: Duration,
}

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
    /// Over all its runs in the call.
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
        for Span { launched: Launched { kernel, line }, time } in spans {
            let (places, runs) = by_kernel.entry(kernel).or_insert_with(|| {
                let site = sites.get(line.wrapping_sub(1));
                steps.push(new_step(
                    site.and_then(|site| site.source.name()),
                    if site.is_some() { "linalg" } else { kernel },
                ));
                (vec![(steps.len() - 1, 0.0)], 0)
            });
            let (position, own_flops) = places[*runs % places.len()];
            steps[position].time += *time;
            steps[position].flops += own_flops;
            (*runs, flops) = (*runs + 1, flops + own_flops);
        }
        Self { steps, flops }
    }
}
