//! `TfIdfVectorizer`, which counts the n-grams of a pool in rows of tokens.

use std::collections::BTreeMap;

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{iota, v, zeros};
use knok_run_ir::{BinaryOp, Dim, Limit, Tensor, ValueId};

use super::lookup::{comparable, comparable_keys, look_up};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// The graph has nodes for each length of n-gram at each distance.
const MAX_LOOKUPS: usize = 1024;

/// The n-grams as a trie. Tokens and prefixes are numbered from 1, so that 0 stands for any other.
#[derive(Default)]
struct Pool {
    tokens: BTreeMap<i64, i64>,
    /// For each length from 2 on, the number of each prefix by `shorter prefix * radix + token`.
    prefixes: Vec<BTreeMap<i64, i64>>,
    /// For each length, the output column by the number of the prefix.
    columns: Vec<BTreeMap<i64, i64>>,
}

fn numbered(numbers: &mut BTreeMap<i64, i64>, key: i64) -> i64 {
    let next = numbers.len() as i64 + 1;
    *numbers.entry(key).or_insert(next)
}

impl Pool {
    fn read(n: &mut Node, items: &[i64], columns: &[usize], longest: usize) -> Result<Self> {
        let starts =
            n.counts("ngram_counts").and_then(|starts| n.required("ngram_counts", starts))?;
        let (mut pool, mut columns) = (Self::default(), columns.iter());
        items.iter().for_each(|&item| _ = numbered(&mut pool.tokens, item));
        let ends = starts.iter().skip(1).copied().chain([items.len()]);
        for ((&start, end), length) in starts.iter().zip(ends).zip(1..=longest) {
            let grams = items.get(start..end).filter(|grams| grams.len() % length == 0);
            let grams = grams.ok_or_else(|| n.error("its ngram_counts do not fit its pool"))?;
            pool.prefixes.resize(length - 1, BTreeMap::new());
            pool.columns.push(BTreeMap::new());
            for gram in grams.chunks(length) {
                let (radix, mut prefix) = (pool.radix(), pool.tokens[&gram[0]]);
                for (level, token) in pool.prefixes.iter_mut().zip(&gram[1..]) {
                    prefix = numbered(level, prefix * radix + pool.tokens[token]);
                }
                let column =
                    columns.next().ok_or_else(|| n.error("it has too few ngram_indexes"))?;
                pool.columns[length - 1].insert(prefix, *column as i64);
            }
        }
        Ok(pool)
    }

    fn radix(&self) -> i64 {
        self.tokens.len() as i64 + 1
    }
}

/// The tokens and the items of the pool, both as `i64`.
fn tokens_and_items(n: &mut Node) -> Result<(ValueId, Vec<i64>)> {
    let (texts, integers) = (n.texts("pool_strings")?, n.ints("pool_int64s")?);
    let (tokens, items) = match texts.len() {
        0 => (n.input(0)?, n.required("pool_int64s", integers)?),
        count => (n.strings(0)?, comparable_keys(&n.ids(&[count], &texts)?)),
    };
    Ok((comparable(n, tokens)?, items))
}

pub fn vectorizer(n: &mut Node) -> Outputs {
    let (shortest, longest) =
        (n.positive("min_gram_length", None)?, n.positive("max_gram_length", None)?);
    let (distances, mode) =
        (n.nonzero("max_skip_count")?.unwrap_or(0) + 1, n.choice("mode", &["TF", "IDF", "TFIDF"])?);
    let columns =
        n.counts("ngram_indexes").and_then(|columns| n.required("ngram_indexes", columns))?;
    let width = columns.iter().max().map_or(0, |last| last + 1);
    n.ensure(
        width <= Limit::FoldedElements.get(),
        &format!("its ngram_indexes are past {}", Limit::FoldedElements),
    )?;
    let (tokens, items) = tokens_and_items(n)?;
    let pool = Pool::read(n, &items, &columns, longest)?;
    let distances = if pool.columns.len() > 1 { distances } else { 1 };
    n.ensure(
        distances * pool.columns.len() <= MAX_LOOKUPS,
        &format!("its lengths times its skips are past the limit of {MAX_LOOKUPS}"),
    )?;

    let mut shape = n.shape(tokens);
    let length = shape.pop().unwrap_or(1.into());
    let rows = knok_run_ir::element_count(&shape);
    let tokens = look_up(n, v(tokens).reshape([&rows, &length]), &pool.tokens, 0)?;
    // An n-gram that is not in the pool counts in one more column.
    let mut counts = zeros(F32, [&rows * (width + 1)]);
    for distance in 1..=distances {
        let mut prefix = tokens;
        for (last, columns) in pool.columns.iter().enumerate() {
            if last > 0 {
                let later =
                    v(tokens).padded(1, 0, last * distance, 0).slice(1, last * distance, &length);
                prefix = look_up(
                    n,
                    v(prefix) * Dim::from(pool.radix()) + later,
                    &pool.prefixes[last - 1],
                    0,
                )?;
            }
            if last + 1 >= shortest && (last > 0 || distance == 1) {
                let places = (iota(&rows) * (width + 1)).insert_axis(1).convert(I64)
                    + look_up(n, prefix, columns, width as i64)?;
                counts = counts.scatter(Some(BinaryOp::Add), places.flat(), 1);
            }
        }
    }
    let counts = counts.reshape([rows, (width + 1).into()]).slice(1, 0, width);
    let counts = if mode == "IDF" { counts.minimum(1) } else { counts };
    let weights = n.floats("weights")?.filter(|weights| !weights.is_empty() && mode != "TF");
    let mut factors = vec![1.0; width];
    // They are in the order of the pool.
    columns
        .iter()
        .zip(weights.iter().flatten())
        .for_each(|(&column, &weight)| factors[column] = weight);
    let weighted = if weights.is_some() { counts * Tensor::new([width], factors)? } else { counts };
    n.give(weighted.reshape(shape.into_iter().chain([width.into()])))
}
