//! The best classes of a classifier's output.

use anyhow::{Result, ensure};
use knok_run::{Outputs, SideFiles, Tensor, labels};

use crate::arguments::Run;
use crate::console::Console;

const USUAL_COUNT: usize = 3;

pub struct Ranking {
    labels: Vec<String>,
    /// They came from `--labels`, and so must fit an output.
    labels_are_given: bool,
    count: Option<usize>,
}

pub struct Ranked<'a> {
    pub class: usize,
    pub label: Option<&'a str>,
    pub score: f64,
}

impl Ranking {
    pub fn new(run: &Run, side_files: &SideFiles, console: &Console) -> Result<Self> {
        let labels = match &run.labels {
            Some(path) => labels::read(path)?,
            // Scores are right without their names.
            None => labels::of_model(side_files).unwrap_or_else(|error| {
                console.note(&format!("showing no labels: {error:#}"));
                Vec::new()
            }),
        };
        let count = run.top.map(|count| count as usize);
        Ok(Self { labels, labels_are_given: run.labels.is_some(), count })
    }

    /// With these labels, unless `--labels` gave some.
    pub fn or_labels(&self, labels: Vec<String>) -> Self {
        Self { labels: if self.labels_are_given { self.labels.clone() } else { labels }, ..*self }
    }

    /// Labels for another number of classes would be off by one, or worse.
    pub fn check(&self, outputs: &Outputs) -> Result<()> {
        let shapes = Vec::from_iter(outputs.iter().map(|(_, value)| value.shape()));
        let mut counts = shapes.iter().filter_map(|shape| classes(shape));
        if self.labels_are_given {
            let own = self.labels.len();
            ensure!(
                counts.any(|count| count == own),
                "there are {own} labels, but the outputs have the shapes {shapes:?}"
            );
        } else if self.count.is_some() {
            ensure!(
                counts.next().is_some(),
                "--top needs rows of scores, but the outputs have the shapes {shapes:?}"
            );
        }
        Ok(())
    }

    /// For each row, if the tensor holds scores.
    pub fn best(&self, tensor: &Tensor) -> Vec<Vec<Ranked<'_>>> {
        let element = tensor.element_type();
        let Some(classes) = classes(tensor.shape()).filter(|_| element.part().is_none()) else {
            return Vec::new();
        };
        let labels = Some(&self.labels[..]).filter(|own| own.len() == classes);
        let is_one_row = element.is_float() && matches!(tensor.shape(), [1, _] | [1, _, 1, 1]);
        if !(labels.is_some() || is_one_row || self.count.is_some() && !self.labels_are_given) {
            return Vec::new();
        }
        let rank = |row: &[f64]| {
            let mut order = Vec::from_iter(0..classes);
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            order.truncate(self.count.unwrap_or(USUAL_COUNT));
            let label = |class: usize| labels.map(|own| own[class].as_str());
            order
                .into_iter()
                .map(|class| Ranked { class, label: label(class), score: row[class] })
                .collect()
        };
        let scores = tensor.to_floats();
        match scores.iter().any(|score| score.is_nan()) {
            true => Vec::new(),
            false => scores.chunks(classes).map(rank).collect(),
        }
    }
}

fn classes(shape: &[usize]) -> Option<usize> {
    match *shape {
        [count] | [_, count] | [_, count, 1, 1] | [_, _, count] if count > 1 => Some(count),
        _ => None,
    }
}
