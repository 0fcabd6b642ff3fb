//! Sequences and optionals. A sequence is separate tensors while its length and the positions in it are
//! known at import, and a [`List`] from then on.

use knok_run_ir::expr::{concat, stack, v};
use knok_run_ir::{Dim, ElementType, TensorType, ValueId};

use super::control::on_tensors;
use super::iterate::{Round, iterate};
use super::parts::cut;
use crate::onnx::Result;
use crate::onnx::item::Item;
use crate::onnx::list::{List, Member};
use crate::onnx::node::{Items, Node, Outputs};

const MAX_LENGTH: usize = 1 << 16;

fn sequence(n: &mut Node) -> Result<Vec<ValueId>> {
    match n.item(0) {
        Item::Sequence(values) => Ok(values),
        _ => Err(n.error("input 0 must be a sequence")),
    }
}

/// The first input as a list, if it is one or if only the running graph knows `position`.
fn list(n: &mut Node, position: Option<ValueId>) -> Result<Option<List>> {
    let (item, fact) = (n.item(0), position.map(|position| n.fact(position)));
    let is_open = fact.is_some_and(|fact| {
        !n.awaits_settings(&fact) && fact.and_then(|own| own.exact()).is_none()
    });
    let member = Member::of(n.b, [&item; 2]).filter(|_| is_open || matches!(item, Item::List(_)));
    member.map(|member| List::new(n.b, &item, &member)).transpose()
}

/// A position in a sequence of `length`, of which `extra` more are allowed past the end.
fn position(n: &mut Node, value: ValueId, length: usize, extra: i64) -> Result<usize> {
    let (place, length) = (n.exact_int("its position", value)?, length as i64);
    let rule = format!("position {place} is out of range for a sequence of {length}");
    n.ensure((-length..length + extra).contains(&place), &rule)?;
    Ok((if place < 0 { place + length } else { place }) as usize)
}

pub fn empty(n: &mut Node) -> Items {
    n.element_type("dtype")?;
    Ok(vec![Item::Sequence(Vec::new())])
}

pub fn construct(n: &mut Node) -> Items {
    Ok(vec![Item::Sequence(n.inputs()?)])
}

pub fn length(n: &mut Node) -> Outputs {
    let length = match list(n, None)? {
        Some(list) => list.length(n.b),
        None => sequence(n)?.len().into(),
    };
    n.give(length)
}

pub fn at(n: &mut Node) -> Outputs {
    let place = n.input(1)?;
    let is_known = n.fact(place).is_some_and(|fact| fact.exact().is_some());
    if let (Item::Sequence(values), false) = (n.item(0), is_known)
        && values.windows(2).all(|pair| n.ty(pair[0]) == n.ty(pair[1]))
    {
        return n.give(stack(values, 0).gather(v(place).scalar(), 0));
    }
    if let Some(list) = list(n, Some(place))? {
        return Ok(vec![list.at(n.b, place)?]);
    }
    let values = sequence(n)?;
    Ok(vec![values[position(n, place, values.len(), 0)?]])
}

pub fn insert(n: &mut Node) -> Items {
    let (value, place) = (n.input(1)?, n.optional_input(2));
    if let Some(list) = list(n, place)? {
        return Ok(vec![Item::List(list.inserted(n.b, value, place)?)]);
    }
    let mut values = sequence(n)?;
    let place = place.map(|place| position(n, place, values.len(), 1)).transpose()?;
    values.insert(place.unwrap_or(values.len()), value);
    Ok(vec![Item::Sequence(values)])
}

pub fn erase(n: &mut Node) -> Items {
    let place = n.optional_input(1).map_or_else(|| n.make(Dim::from(-1)), Ok)?;
    if let Some(list) = list(n, Some(place))? {
        return Ok(vec![Item::List(list.erased(n.b, place)?)]);
    }
    let mut values = sequence(n)?;
    values.remove(position(n, place, values.len(), 0)?);
    Ok(vec![Item::Sequence(values)])
}

pub fn join(n: &mut Node) -> Outputs {
    let (axis, new_axis) = (n.int("axis")?, n.flag("new_axis", false)?);
    let axis = n.required("axis", axis)? as isize;
    let joined = match list(n, None)? {
        Some(list) if new_axis => list.stacked(n.b)?.move_axis(0, axis),
        Some(list) => list.concatenated(n.b, axis)?,
        None if new_axis => stack(sequence(n)?, axis),
        None => concat(sequence(n)?, axis),
    };
    n.give(joined)
}

/// Parts of `part` along an axis of symbolic size. The last may be shorter.
fn split_evenly(n: &mut Node, x: ValueId, axis: usize, part: i64, keep_axis: bool) -> Result<List> {
    if part == 1 {
        let slices = v(x).move_axis(axis, 0);
        let slices = n.make(if keep_axis { slices.insert_axis(axis + 1) } else { slices })?;
        return List::of_rows(n.b, slices);
    }
    let (total, mut sizes) =
        (n.shape(x).swap_remove(axis), Vec::from_iter(n.shape(x).into_iter().map(Some)));
    sizes[axis] = None;
    let members = [Member { element: n.element(x), sizes }];
    let mut lists = collect(n, &total.ceil_div(part), &members, &|n, number| {
        let start = n.b.measure(number)? * part;
        n.give(v(x).slice(axis, &start, (&total - &start).minimum(part)))
    })?;
    Ok(lists.remove(0))
}

/// Lists of such `members`, to each of which `body` adds a tensor in each of `count` rounds.
fn collect<'m>(
    n: &mut Node<'_, 'm>,
    count: &Dim,
    members: &[Member],
    body: &dyn Fn(&mut Node<'_, 'm>, ValueId) -> Outputs,
) -> Result<Vec<List>> {
    let empty = members.iter().map(|member| List::new(n.b, &Item::Sequence(Vec::new()), member));
    let empty = empty.collect::<Result<Vec<_>>>()?;
    let regrouped = |state: &[ValueId]| {
        Vec::from_iter(
            empty
                .iter()
                .zip(state.as_chunks().0)
                .map(|(list, &parts)| List { parts, ..list.clone() }),
        )
    };
    let (limit, first) = (n.make(count)?, Vec::from_iter(empty.iter().flat_map(|list| list.parts)));
    let end = iterate(n, Some(limit), None, &first, &|n, number, state| {
        let mut next = Vec::new();
        for (list, value) in regrouped(state).iter().zip(body(n, number)?) {
            next.extend(list.inserted(n.b, value, None)?.parts);
        }
        Ok(Round::new(next, Vec::new()))
    })?;
    Ok(regrouped(&end.state))
}

pub fn split(n: &mut Node) -> Items {
    let (x, split, keep_axis) = (n.input(0)?, n.optional_input(1), n.flag("keepdims", true)?);
    let axis = n.axis_of(x, 0)?;
    let total = n.shape(x).swap_remove(axis);
    let sizes = match split {
        Some(split) if n.ty(split).rank() > 0 => n.sizes("its split", split)?,
        _ => {
            let part = split.map_or(Ok(1), |split| n.exact_int("its split", split))?;
            n.ensure(part > 0, "the split must be positive")?;
            let pinnable = n.b.graph().signature().symbols();
            let is_from_data =
                total.symbols().iter().any(|name| !pinnable.contains(&name.as_str()));
            if total.as_constant().is_none() && (is_from_data || n.translation.measures) {
                return Ok(vec![Item::List(split_evenly(
                    n,
                    x,
                    axis,
                    part,
                    split.is_some() || keep_axis,
                )?)]);
            }
            let count = n.fixed("the length of its sequence", &total.ceil_div(part))?;
            n.ensure(
                count <= MAX_LENGTH,
                &format!("the sequence is past the limit of {MAX_LENGTH} tensors"),
            )?;
            (0..count).map(|i| (&total - Dim::from(part) * i).minimum(part)).collect()
        }
    };
    let mut parts = cut(n, x, axis, sizes)?;
    if split.is_none() && !keep_axis {
        parts = parts.into_iter().map(|part| n.make(v(part).pick(axis, 0))).collect::<Outputs>()?;
    }
    Ok(vec![Item::Sequence(parts)])
}

fn map_lists<'m>(n: &mut Node<'_, 'm>, inputs: &[Item]) -> Items {
    let (body, mut lists) = (n.graph("body")?, Vec::new());
    for item in inputs {
        lists.push(
            Member::of(n.b, [item; 2]).map(|member| List::new(n.b, item, &member)).transpose()?,
        );
    }
    let lengths = Vec::from_iter(lists.iter().flatten().map(|list| list.length(n.b)));
    lengths.iter().try_for_each(|length| n.b.assume(length, &lengths[0], true))?;
    let round = |n: &mut Node<'_, 'm>, number: ValueId| {
        let argument = |(list, item): (&Option<List>, &Item)| match list {
            Some(list) => list.at(n.b, number),
            None => item.as_tensor().ok_or_else(|| n.error("the sequences differ in length")),
        };
        let arguments = lists.iter().zip(inputs).map(argument).collect::<Outputs>()?;
        on_tensors(n, body, &arguments)
    };
    let start = n.b.checkpoint();
    let number = n.b.open_region(&[TensorType::scalar(ElementType::I64)])?[0];
    let results = round(n, number);
    n.b.roll_back(start);
    let members =
        results?.into_iter().filter_map(|value| Member::of(n.b, [&Item::Sequence(vec![value]); 2]));
    let members = Vec::from_iter(members);
    Ok(collect(n, &lengths[0], &members, &round)?.into_iter().map(Item::List).collect())
}

pub fn map(n: &mut Node) -> Items {
    let inputs = n.items_from(0);
    if inputs.iter().any(|item| matches!(item, Item::List(_))) {
        return map_lists(n, &inputs);
    }
    let (length, body) = (sequence(n)?.len(), n.graph("body")?);
    let fits = |item: &Item| item.as_tensor().is_some() || item.tensors().len() == length;
    n.ensure(inputs.iter().all(fits), "the sequences differ in length")?;
    let mut outputs = vec![Vec::new(); body.output.len()];
    for place in 0..length {
        let arguments =
            inputs.iter().map(|item| item.as_tensor().unwrap_or_else(|| item.tensors()[place]));
        for (output, value) in
            outputs.iter_mut().zip(on_tensors(n, body, &arguments.collect::<Vec<_>>())?)
        {
            output.push(value);
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}

pub fn optional(n: &mut Node) -> Items {
    n.ignore("type");
    Ok(vec![n.item(0)])
}

pub fn has_element(n: &mut Node) -> Outputs {
    let has = n.item(0) != Item::Absent;
    n.give(has)
}

pub fn get_element(n: &mut Node) -> Items {
    let item = n.item(0);
    n.ensure(item != Item::Absent, "the optional holds nothing")?;
    Ok(vec![item])
}
