//! Turns the copy that extends a KV cache into a scatter into its buffer.

use knok_run_ir::expr::{iota, v};
use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Dim, Graph, GraphBuilder, Op, Result, ValueId, element_count};

use super::element::Elements;
use super::{CAPACITY, FIRST_STATE};

/// The used part of a cache's buffer.
struct Filled {
    buffer: ValueId,
    axis: usize,
    length: Dim,
}

pub(super) fn in_place(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &mut |b, op, operands| match (op, operands) {
        // Sizes that the model only assumed to be equal now are.
        (Op::Broadcast(shape), &[x]) if b.ty(x)?.shape == *shape => Ok(Some(x)),
        (Op::Convert(element), &[x]) if b.ty(x)?.element == *element => Ok(Some(x)),
        (Op::Concat { axis }, &[past, new]) => {
            let cache = filled(b.graph(), past).filter(|cache| cache.axis == *axis);
            cache.map(|cache| append(b, &cache, new)).transpose()
        }
        (Op::Select, &[is_kept, padded, entries]) => {
            let Some((cache, rows)) = concatenated(b.graph(), [is_kept, padded, entries]) else {
                return Ok(None);
            };
            let mut shape = b.ty(entries)?.shape.clone();
            shape[cache.axis] = &shape[cache.axis] - &cache.length;
            let new = b.reshape(rows, shape)?;
            append(b, &cache, new).map(Some)
        }
        _ => Ok(None),
    })
}

/// The whole buffer of a state after the step, if the step appends to it.
pub(super) fn updated_cache(graph: &Graph, state: usize) -> Option<ValueId> {
    let (Op::Slice(_), &[updated]) = graph.definition(graph.body().results[1 + state])? else {
        return None;
    };
    let (Op::Scatter(_), &[rows, ..]) = graph.definition(graph.before_reshape(updated))? else {
        return None;
    };
    (graph.before_reshape(rows) == graph.body().parameters[FIRST_STATE + state]).then_some(updated)
}

fn append(b: &mut GraphBuilder, cache: &Filled, new: ValueId) -> Result<ValueId> {
    let (shape, added) = (b.ty(cache.buffer)?.shape.clone(), b.ty(new)?.shape[cache.axis].clone());
    let (planes, width) =
        (element_count(&shape[..cache.axis]), element_count(&shape[cache.axis + 1..]));
    let (capacity, total) = (&shape[cache.axis], &cache.length + &added);
    b.assume(&total, capacity, false)?;
    let rows = &planes * capacity;
    let places = (iota(&planes) * capacity).insert_axis(1) + (iota(&added) + &cache.length);
    // The clamp changes nothing, and spares each layer a check.
    let places = places.minimum(&rows - 1).maximum(0);
    let updates = v(new).reshape([planes, added, width.clone()]);
    let updated = v(cache.buffer).reshape([rows, width]).scatter(None, places, updates);
    updated.reshape(shape).slice(cache.axis, 0, total).build(b)
}

fn filled(graph: &Graph, value: ValueId) -> Option<Filled> {
    let (Op::Slice(parts), &[buffer]) = graph.definition(value)? else { return None };
    let shape = &graph.ty(buffer).shape;
    let axis = shape.iter().position(|size| size.as_symbol() == Some(CAPACITY))?;
    graph.producer(buffer).is_none().then(|| Filled {
        buffer,
        axis,
        length: parts[axis].size.clone(),
    })
}

/// The cache and its new entries, if `GroupQueryAttention`'s update is known to be their concatenation.
///
/// That update selects the padded cache where a position is kept, and elsewhere rows gathered from the new ones.
fn concatenated(
    graph: &Graph,
    [is_kept, padded, entries]: [ValueId; 3],
) -> Option<(Filled, ValueId)> {
    let (Op::Pad(padding), &[past, _]) = graph.definition(padded)? else { return None };
    let (Op::Select, &[is_new, gathered, _]) = graph.definition(entries)? else { return None };
    let (Op::Gather { axis: 0 }, &[rows, sources]) = graph.definition(gathered)? else {
        return None;
    };
    let (cache, added) = (filled(graph, past)?, &padding.get(2)?.1);
    let [batch, heads, _, size] = <&[Dim; 4]>::try_from(&graph.ty(padded).shape[..]).ok()?;
    let only_grows = padding
        .iter()
        .enumerate()
        .all(|(axis, (before, after))| before.is(0) && (axis == 2 || after.is(0)));
    let has_rows = graph.ty(rows).shape == [heads * added, size.clone()];
    if !(cache.axis == 2 && batch.is(1) && only_grows && has_rows) {
        return None;
    }

    // Any position below a length is that length less one, and less some rest.
    let [head, token, rest, column] = ["#head", "#token", "#rest", "#column"].map(Dim::symbol);
    let head = if heads.is(1) { 0.into() } else { head };
    let above_token = |length: &Dim| {
        let (name, sum) = (length.as_symbol().map(str::to_owned), &token + &rest + 1);
        move |size: &Dim| size.replace(&|own| (name.as_deref() == Some(own)).then(|| sum.clone()))
    };
    let place = |token: &Dim| [0.into(), head.clone(), token.clone(), column.clone()];
    let (among_old, among_new) = (above_token(&cache.length), above_token(added));
    let (old, new) = (Elements { graph, size: &among_old }, Elements { graph, size: &among_new });
    let later = place(&(&cache.length + &token));
    let is_proven = old.at(is_kept, &place(&token))?.is(1)
        && new.at(is_kept, &later)?.is(0)
        && new.at(is_new, &later)?.is(1)
        && new.at(sources, &later[..3])? == &head * among_new(added) + &token;
    is_proven.then_some((cache, rows))
}
