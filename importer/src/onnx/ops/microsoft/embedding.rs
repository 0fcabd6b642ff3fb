//! `EmbedLayerNormalization` and the rotary embeddings.

use knok_run_ir::ElementType::{I32, I64};
use knok_run_ir::expr::{iota, v, zeros};
use knok_run_ir::{Dim, ValueId};

use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::attention::rotate_input;
use crate::onnx::ops::gather::checked;

pub fn embed_layer_normalization(n: &mut Node) -> Outputs {
    n.ignore("mask_index_type");
    let (ids, words, places) = (n.input(0)?, n.input(2)?, n.input(3)?);
    let (scale, bias, element) = (n.wide_input(5)?, n.wide_input(6)?, n.element(words));
    let ([batch, length], epsilon) = (n.dims(ids)?, n.float_or("epsilon", 1e-12)?);
    let places =
        n.optional_input(8).map_or(v(places).slice(0, 0, length), |at| v(places).gather(at, 0));
    // With no ids, every token is in the first segment.
    let segments = n
        .optional_input(4)
        .map(|table| n.optional_input(1).map_or(v(table).pick(0, 0), |at| v(table).gather(at, 0)));
    let wide = element.accumulator();
    let sum = v(words).gather(ids, 0).convert(wide) + places.convert(wide);
    let sum = n.make(sum.plus(segments.map(|segments| segments.convert(wide))))?;
    let lengths = n
        .optional_input(7)
        .map_or(zeros(I32, [batch]), |mask| v(mask).equal(1).convert(I32).sum([1]));
    let normal = v(sum).layer_norm(epsilon) * scale + bias;
    Ok(vec![n.make(normal.convert(element))?, n.make(lengths)?, n.make(v(sum).convert(element))?])
}

pub fn rotary_embedding(n: &mut Node) -> Outputs {
    n.require_unset("is_packed_batching")?;
    // ONNX Runtime reads it, and never uses it.
    n.ignore("scale");
    let (x, positions, tables) = (n.input(0)?, n.input(1)?, [n.input(2)?, n.input(3)?]);
    let (shape, [rows, half]) = (n.shape(x), n.dims(tables[0])?);
    let length = &shape[n.b.axis(x, -2)?];
    let positions = n.make(if n.ty(positions).rank() == 2 {
        v(positions)
    } else {
        (v(positions).scalar() + iota(length)).insert_axis(0)
    })?;
    let heads = match n.nonzero("num_heads")? {
        None if shape.len() == 3 => Some(n.fixed("its heads", &shape[2].floor_div(&half * 2))?),
        given => given,
    };
    let size = n.nonzero("rotary_embedding_dim")?;
    let angles = |table: ValueId| {
        // ONNX Runtime steps through a wider table as if its rows had the rotated size.
        match size.map(|size| size / 2).filter(|&used| !half.is(used as i64)) {
            Some(used) => v(table).flat().slice(0, 0, &rows * used).reshape([&rows, &used.into()]),
            None => v(table),
        }
        .gather(positions, 0)
    };
    rotate_input(n, heads, tables.map(angles))
}

/// Each frequency takes its position from one of three streams: time, height or width.
pub fn multimodal_rotary_embedding(n: &mut Node) -> Outputs {
    n.require_unset("is_packed_batching")?;
    let (x, positions, tables) = (n.input(0)?, n.input(1)?, [n.input(2)?, n.input(3)?]);
    let (scale, is_interleaved) = (n.float_or("scale", 1.0)?, n.flag("mrope_layout", false)?);
    let Some(&[time, height, width]) = n.counts("mrope_section")?.as_deref() else {
        return Err(n.error("its mrope_section needs three entries"));
    };
    let [_, half] = n.dims(tables[0])?;
    let stream = match is_interleaved {
        true => (iota(&half) % 3).with({
            let reach = v(iota(&half) % 3).equal(1).select(v(height).convert(I64), width) * 3;
            let is_inside = iota(&half).less(reach);
            move |own| is_inside.select(own, 0)
        }),
        false => {
            iota(&half).greater_or_equal(time).convert(I64)
                + iota(&half).greater_or_equal(Dim::from(time) + height).convert(I64)
        }
    };
    let rows =
        n.make(checked(v(positions).gather(stream, 0).move_axis(0, -1), &n.shape(tables[0])[0]))?;
    let heads = match n.nonzero("num_heads")? {
        None if n.ty(x).rank() == 3 => {
            Some(n.fixed("its heads", &n.shape(x)[2].floor_div(&half * 2))?)
        }
        given => given,
    };
    rotate_input(
        n,
        heads,
        tables.map(|table| v(table).flat().gather(v(rows) * &half + iota(&half), 0) * scale),
    )
}
