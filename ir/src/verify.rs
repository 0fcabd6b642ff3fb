//! The type rule of each operation. Every node passes through here when it is made.

use std::collections::HashMap;

use crate::text::list;
use crate::{
    BinaryOp, Condition, Dim, ElementKind, ElementType, Fault, GraphError, Layout, MAX_ELEMENTS,
    MAX_RANK, Op, Reduction, SliceAxis, Source, TensorType, UnaryOp, WindowAxis, element_count,
    quantise,
};

type Verdict<T = ()> = Result<T, String>;

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

/// The types that a region takes and gives.
pub(crate) struct RegionType {
    pub parameters: Vec<TensorType>,
    pub results: Vec<TensorType>,
}

/// Verifies one node, and collects what can only be checked once the symbols have sizes.
pub(crate) struct Verifier<'a> {
    source: &'a Source,
    pub conditions: Vec<Condition>,
    size_overflowed: bool,
}

impl<'a> Verifier<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, conditions: Vec::new(), size_overflowed: false }
    }

    /// The error for a reason that this verifier gave.
    pub fn error(&self, reason: String) -> GraphError {
        if !self.size_overflowed {
            return GraphError::new(self.source, reason);
        }
        GraphError::new(self.source, "a size is too large, or too complex a formula")
            .with_fault(Fault::SizeOverflow)
    }

    /// The types of the node's results. `is_new` tells the symbols that have no size yet.
    pub fn node(
        &mut self,
        op: &Op,
        operands: &[&TensorType],
        regions: &[RegionType],
        is_new: &dyn Fn(&str) -> bool,
    ) -> Verdict<Vec<TensorType>> {
        self.size_overflowed |= op.clone().sizes_mut().iter().any(|size| size.overflowed());
        require!(!self.size_overflowed, "a size is out of range");
        let mut given = operands.iter().copied().chain(regions.iter().flat_map(|r| &r.results));
        if let Some(ty) = given.find(|ty| ty.element.part().is_some() && *op != Op::Parts) {
            return Err(format!("{ty} must be split into its parts before it is computed with"));
        }
        let results = match op {
            Op::If(types) => return branch(types, operands, regions, is_new),
            Op::While(types) => return repeat(types, operands, regions, is_new),
            Op::Measure(name) if !is_new(name) => {
                return Err(format!("{name:?} has a size already"));
            }
            _ => {
                require!(regions.is_empty(), "this operation takes no regions");
                vec![self.single(op, operands)?]
            }
        };
        for ty in &results {
            let may_be_complex = matches!(op, Op::Complex | Op::Constant(_));
            require!(may_be_complex || ty.element.part().is_none(), "{ty} must be made of parts");
            self.tensor_type(ty)?;
        }
        Ok(results)
    }

    pub fn tensor_type(&mut self, ty: &TensorType) -> Verdict {
        require!(ty.rank() <= MAX_RANK, "{ty} is past the limit of {MAX_RANK} axes");
        let extent = ty.shape.iter().filter(|size| !size.is(0)).fold(Dim::from(1), |a, b| a * b);
        for size in &ty.shape {
            require!(self.at_most(&0.into(), size), "{ty} has a size out of range");
        }
        let within_limit = self.at_most(&extent, &MAX_ELEMENTS.into());
        require!(within_limit, "{ty} is past the limit of {MAX_ELEMENTS} elements");
        Ok(())
    }

    /// False if the relation cannot hold. If the symbols decide, it is noted for the call.
    pub fn assume(&mut self, left: &Dim, right: &Dim, equal: bool) -> bool {
        self.size_overflowed |= left.overflowed() || right.overflowed();
        let source = self.source.clone();
        let condition = Condition { left: left.clone(), right: right.clone(), equal, source };
        condition.decide().unwrap_or_else(|| {
            self.conditions.push(condition);
            true
        })
    }

    fn equal(&mut self, left: &Dim, right: &Dim) -> bool {
        self.assume(left, right, true)
    }

    fn at_most(&mut self, left: &Dim, right: &Dim) -> bool {
        self.assume(left, right, false)
    }

    fn single(&mut self, op: &Op, operands: &[&TensorType]) -> Verdict<TensorType> {
        Ok(match (op, operands) {
            (Op::Constant(tensor), []) => tensor.ty(),
            (Op::Size(_), []) => TensorType::scalar(ElementType::I64),
            (Op::Measure(_), &[x]) => same_type(x, &TensorType::scalar(ElementType::I64))?,
            (Op::CallNumber, []) => TensorType::scalar(ElementType::U64),
            (Op::Iota { ty, axis }, []) => {
                has_axis(ty, *axis)?;
                numeric(ty)?;
                ty.clone()
            }
            (Op::Unary(op), &[x]) => unary(*op, x)?,
            (Op::Binary(op), &[a, b]) => binary(*op, a, b)?,
            (Op::Compare(_), &[a, b]) => {
                ordinary(&same_type(a, b)?)?.with_element(ElementType::Bool)
            }
            (Op::Select, &[condition, a, b]) => {
                let expected = a.with_element(ElementType::Bool);
                require!(*condition == expected, "the condition is {condition}, not {expected}");
                same_type(a, b)?
            }
            (Op::Guard, &[x, flags]) => {
                same_type(flags, &x.with_element(ElementType::Bool))?;
                x.clone()
            }
            (Op::Convert(element), &[x]) => x.with_element(*element),
            (Op::Bitcast(element), &[x]) => {
                let fits = element.value_bits() == x.element.value_bits();
                require!(fits, "{element} has not the width of the elements of {x}");
                x.with_element(*element)
            }
            (Op::Quantize { .. }, &[x, scale, zero]) => {
                require!(zero.element.is_integer(), "the zero point is {zero}, not integers");
                same_type(zero, &float(&same_type(x, scale)?)?.with_element(zero.element))?
            }
            (Op::Dequantize, &[codes, scale, zero]) => {
                let result = same_type(codes, zero)?.with_element(numeric(scale)?.element);
                same_type(scale, &result)?
            }
            (Op::IntegerGemm { window }, &[data, weights]) => {
                let is_narrower =
                    bits(&numeric(data)?)?.element.bytes() <= ElementType::I32.bytes();
                require!(is_narrower, "the data {data} is wider than i32");
                self.single(
                    &quantise::widened_gemm(window),
                    &[&data.with_element(ElementType::I32), weights],
                )?
            }
            (Op::Parts, &[x]) => {
                require!(x.element.part().is_some(), "expected complex numbers, but got {x}");
                x.in_parts()
            }
            (Op::Complex, &[x]) => match (x.element.complex(), x.shape.split_last()) {
                (Some(element), Some((pair, shape))) if pair.is(2) => {
                    TensorType::new(element, shape)
                }
                _ => return Err(format!("expected pairs of f32 or f64, but got {x}")),
            },
            (Op::Broadcast(shape), &[x]) => self.broadcast(x, shape)?,
            (Op::Reshape(shape), &[x]) => {
                let fits = self.equal(&x.count(), &element_count(shape));
                require!(fits, "cannot reshape {x} to {}", list(shape));
                TensorType::new(x.element, shape)
            }
            (Op::Transpose(permutation), &[x]) => {
                let mut sorted = permutation.clone();
                sorted.sort_unstable();
                let complete = sorted.into_iter().eq(0..x.rank());
                require!(complete, "{permutation:?} is no order of the axes of {x}");
                TensorType::new(x.element, permutation.iter().map(|&axis| &x.shape[axis]))
            }
            (Op::Slice(axes), &[x]) => self.slice(x, axes)?,
            (Op::Pad(padding), &[x, value]) => self.pad(x, value, padding)?,
            (Op::Concat { axis }, [first, rest @ ..]) => self.concat(first, rest, *axis)?,
            (Op::Gather { axis }, &[x, indices]) => self.gather(x, indices, *axis)?,
            (Op::Scatter(combiner), &[x, indices, updates, ref flags @ ..]) if flags.len() <= 1 => {
                let expected = indices.with_element(ElementType::Bool);
                require!(flags.iter().all(|&own| *own == expected), "the flags must be {expected}");
                let rows = self.gather(x, indices, 0)?;
                require!(*updates == rows, "the updates are {updates}, not {rows}");
                let divides = matches!(combiner, Some(BinaryOp::Div | BinaryOp::Rem));
                require!(!divides, "a scatter cannot divide");
                combiner.map_or_else(|| Ok(x.clone()), |op| binary(op, x, x))?
            }
            (Op::Sort { count, .. }, &[x]) => {
                has_axis(&ordinary(x)?, 0)?;
                let mut positions = x.with_element(ElementType::I64);
                let size = std::mem::replace(&mut positions.shape[x.rank() - 1], count.clone());
                require!(self.at_most(count, &size), "{x} has no {count} elements to a row");
                positions
            }
            (Op::Cumulate { combiner, axis }, &[x]) => {
                has_axis(x, *axis)?;
                let known = Reduction::ALL.iter().any(|known| known.combiner() == *combiner);
                require!(known, "cannot cumulate with {}", combiner.word());
                binary(*combiner, x, x)?
            }
            (Op::Reduce { reduction, axes }, &[x]) => {
                reducible(*reduction, x)?;
                require!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} repeat or descend");
                axes.iter().try_for_each(|&axis| has_axis(x, axis))?;
                let kept = (0..x.rank()).filter(|axis| !axes.contains(axis));
                TensorType::new(x.element, kept.map(|axis| &x.shape[axis]))
            }
            (Op::Pool { reduction, window, layout }, &[x]) => {
                require!(*reduction != Reduction::Mean, "a pool cannot take the mean");
                numeric(x)?;
                let positions = self.window(x, window, *layout)?;
                let (batch, _, channels) = layout.split(&x.shape);
                TensorType::new(x.element, layout.join(batch.clone(), &positions, channels.clone()))
            }
            (Op::MatMul, &[a, b]) => self.matmul(a, b)?,
            (Op::QuantisedMatMul { bits, .. }, &[x, codes, scales, zeros]) => {
                self.quantised_matmul(x, codes, &same_type(scales, zeros)?, *bits)?
            }
            (Op::Conv { window, groups, layout }, &[x, weights]) => {
                self.conv(x, weights, window, *groups, *layout)?
            }
            (Op::Forest { depth }, &[keys, nodes, roots, weights]) => {
                forest([keys, nodes, roots, weights], *depth)?
            }
            (Op::Suppress { count }, &[corners, scores, ref bounds @ ..])
                if matches!(bounds.len(), 1 | 2) =>
            {
                self.suppress(corners, scores, bounds, count)?
            }
            (Op::Interpolate(reduction), &[image, rows, row_weights, columns, column_weights]) => {
                use crate::Reduction::{Max, Sum};
                require!([Sum, Max].contains(reduction), "it takes a sum or a maximum");
                self.interpolate(image, [[rows, row_weights], [columns, column_weights]])?
            }
            (Op::Softmax { axis }, &[x]) => {
                has_axis(x, *axis)?;
                float(x)?
            }
            (Op::LayerNorm { .. } | Op::RmsNorm { .. }, &[x]) => {
                has_axis(x, 0)?;
                float(x)?
            }
            (Op::Attention { .. }, &[q, k, v, ref masks @ ..]) if masks.len() <= 2 => {
                self.attention(q, k, v, masks)?
            }
            _ => return Err(format!("this operation cannot take {} operands", operands.len())),
        })
    }

    fn suppress(
        &mut self,
        corners: &TensorType,
        scores: &TensorType,
        bounds: &[&TensorType],
        count: &Dim,
    ) -> Verdict<TensorType> {
        let ([images, boxes, four], [own_images, classes, own_boxes]) =
            (&corners.shape[..], &scores.shape[..])
        else {
            return Err(format!("{corners} and {scores} must each have three axes"));
        };
        let fits = four.is(4) && self.equal(images, own_images) && self.equal(boxes, own_boxes);
        require!(
            fits && corners.element == float(scores)?.element,
            "{scores} are no scores for the boxes {corners}"
        );
        let scalar = TensorType::scalar(scores.element);
        require!(bounds.iter().all(|&bound| *bound == scalar), "the thresholds must be {scalar}");
        require!(self.at_most(boxes, &i32::MAX.into()), "{corners} has too many boxes");
        require!(self.at_most(&0.into(), count), "it cannot keep {count} boxes");
        Ok(TensorType::new(ElementType::I32, [own_images.clone(), classes.clone(), count + 1]))
    }

    fn interpolate(
        &mut self,
        image: &TensorType,
        axes: [[&TensorType; 2]; 2],
    ) -> Verdict<TensorType> {
        require!(float(image)?.rank() == 3, "the image {image} must have three axes");
        for (size, [indices, weights]) in image.shape.iter().zip(axes) {
            let fits = indices.rank() == 3
                && indices.element == ElementType::I64
                && *weights == indices.with_element(image.element)
                && self.equal(&indices.shape[0], &axes[0][0].shape[0]);
            require!(fits, "{indices} and {weights} are no taps of {image}");
            require!(self.at_most(&1.into(), size), "the image {image} has no pixels");
        }
        let [rows, columns] = axes.map(|[indices, _]| &indices.shape);
        Ok(TensorType::new(image.element, [&rows[0], &rows[1], &columns[1], &image.shape[2]]))
    }

    fn gather(&mut self, x: &TensorType, indices: &TensorType, axis: usize) -> Verdict<TensorType> {
        has_axis(x, axis)?;
        require!(indices.element.is_integer(), "the indices are {indices}, not integers");
        let has_choice = self.at_most(&indices.count().minimum(1), &x.shape[axis]);
        require!(has_choice, "axis {axis} of {x} has nothing to gather");
        Ok(TensorType::new(
            x.element,
            [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat(),
        ))
    }

    fn broadcast(&mut self, x: &TensorType, shape: &[Dim]) -> Verdict<TensorType> {
        let mut pairs = x.shape.iter().rev().zip(shape.iter().rev());
        let fits = x.rank() <= shape.len() && pairs.all(|(a, b)| a.is(1) || self.equal(a, b));
        require!(fits, "cannot broadcast {x} to {}", list(shape));
        Ok(TensorType::new(x.element, shape))
    }

    fn slice(&mut self, x: &TensorType, axes: &[SliceAxis]) -> Verdict<TensorType> {
        require!(axes.len() == x.rank(), "a slice of {x} needs {} axes", x.rank());
        for (SliceAxis { start, size, step }, limit) in axes.iter().zip(&x.shape) {
            let step_fits = *step != 0 && step.unsigned_abs() <= MAX_ELEMENTS as u64;
            require!(step_fits, "the step {step} is out of range");
            // One past the last element. It equals `start` for an empty slice of step one.
            let end = start + (size - 1) * *step + step.signum();
            let (low, high) = if *step > 0 { (start.clone(), end) } else { (end + 1, start + 1) };
            let inside =
                size.is(0) || (self.at_most(&0.into(), &low) && self.at_most(&high, limit));
            require!(inside, "{size} elements from {start} in steps of {step} do not fit {x}");
        }
        Ok(TensorType::new(x.element, axes.iter().map(|axis| &axis.size)))
    }

    fn pad(
        &mut self,
        x: &TensorType,
        value: &TensorType,
        padding: &[(Dim, Dim)],
    ) -> Verdict<TensorType> {
        require!(*value == TensorType::scalar(x.element), "cannot pad {x} with {value}");
        require!(padding.len() == x.rank(), "padding for {x} needs {} axes", x.rank());
        for amount in padding.iter().flat_map(|(before, after)| [before, after]) {
            require!(self.at_most(&0.into(), amount), "the padding {amount} is negative");
        }
        let sizes =
            x.shape.iter().zip(padding).map(|(size, (before, after))| size + before + after);
        Ok(TensorType::new(x.element, sizes))
    }

    fn concat(
        &mut self,
        first: &TensorType,
        rest: &[&TensorType],
        axis: usize,
    ) -> Verdict<TensorType> {
        has_axis(first, axis)?;
        let mut result = first.clone();
        for next in rest {
            let fits = next.element == first.element
                && next.rank() == first.rank()
                && (0..first.rank())
                    .all(|i| i == axis || self.equal(&first.shape[i], &next.shape[i]));
            require!(fits, "cannot join {first} and {next} along axis {axis}");
            result.shape[axis] = &result.shape[axis] + &next.shape[axis];
        }
        Ok(result)
    }

    fn matmul(&mut self, a: &TensorType, b: &TensorType) -> Verdict<TensorType> {
        numeric(a)?;
        let ([batch @ .., rows, depth], [other @ .., other_depth, columns]) =
            (a.shape.as_slice(), b.shape.as_slice())
        else {
            return Err(format!("{a} and {b} must both be matrices"));
        };
        require!(a.element == b.element, "the element types of {a} and {b} differ");
        require!(other.is_empty() || other == batch, "the batches of {a} and {b} differ");
        require!(self.equal(depth, other_depth), "the inner sizes of {a} and {b} differ");
        Ok(TensorType::new(a.element, batch.iter().chain([rows, columns])))
    }

    fn quantised_matmul(
        &mut self,
        x: &TensorType,
        codes: &TensorType,
        scales: &TensorType,
        bits: usize,
    ) -> Verdict<TensorType> {
        require!([2, 4, 8].contains(&bits), "codes have 2, 4 or 8 bits, not {bits}");
        let shapes = [codes, scales].map(|ty| ty.static_shape().unwrap_or_default());
        let (&[columns, bytes], &[rows, blocks]) = (&shapes[0][..], &shapes[1][..]) else {
            return Err(format!("{codes} and {scales} must be matrices of constant sizes"));
        };
        let fits = (codes.element, scales.element) == (ElementType::U8, ElementType::F32)
            && rows == columns
            && bytes > 0
            && bytes.is_multiple_of(blocks);
        require!(fits, "the scales {scales} do not fit the codes {codes}");
        self.matmul(x, &TensorType::new(scales.element, [bytes * 8 / bits, columns]))
    }

    /// The spatial sizes of the result.
    fn window(
        &mut self,
        x: &TensorType,
        window: &[WindowAxis],
        layout: Layout,
    ) -> Verdict<Vec<Dim>> {
        let rank = window.len();
        require!(rank > 0 && x.rank() == rank + 2, "{x} does not fit a window of {rank} axes");
        let (batch, spatial, channels) = layout.split(&x.shape);
        for (axis, size) in window.iter().zip(spatial) {
            let in_range = |value: usize| (1..=MAX_ELEMENTS as usize).contains(&value);
            let positive = in_range(axis.stride) && in_range(axis.dilation);
            require!(positive, "a stride or dilation is out of range");
            require!(self.at_most(&1.into(), &axis.size), "the window is empty");
            for amount in [&axis.before, &axis.after] {
                require!(self.at_most(&0.into(), amount), "the padding {amount} is negative");
            }
            let (extent, padded) = (axis.extent(), axis.padded(size));
            let fits = self.at_most(&extent, &padded);
            require!(fits, "a window of {extent} does not fit a padded size of {padded} in {x}");
        }
        let padded = window.iter().zip(spatial).map(|(axis, size)| axis.padded(size));
        self.tensor_type(&TensorType::new(
            x.element,
            padded.chain([batch.clone(), channels.clone()]),
        ))?;
        Ok(window.iter().zip(spatial).map(|(axis, size)| axis.positions(size)).collect())
    }

    fn conv(
        &mut self,
        x: &TensorType,
        weights: &TensorType,
        window: &[WindowAxis],
        groups: usize,
        layout: Layout,
    ) -> Verdict<TensorType> {
        numeric(x)?;
        let alike = weights.element == x.element && weights.rank() == x.rank();
        require!(alike, "the weights {weights} do not fit the input {x}");
        let positions = self.window(x, window, layout)?;
        let (batch, _, channels) = layout.split(&x.shape);
        let (outputs, sizes, inputs) = layout.split_weights(&weights.shape);
        require!(
            window.iter().map(|axis| &axis.size).eq(sizes),
            "the window does not fit {weights}"
        );
        let divides = groups > 0 && self.equal(&(outputs.floor_div(groups) * groups), outputs);
        require!(divides, "{outputs} output channels cannot form {groups} groups");
        let expected = inputs * groups;
        let fits = self.equal(&expected, channels);
        require!(fits, "the weights expect {expected} channels, but the input is {x}");
        Ok(TensorType::new(x.element, layout.join(batch.clone(), &positions, outputs.clone())))
    }

    fn attention(
        &mut self,
        q: &TensorType,
        k: &TensorType,
        v: &TensorType,
        masks: &[&TensorType],
    ) -> Verdict<TensorType> {
        float(q)?;
        let alike = q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank();
        require!(alike, "{q}, {k} and {v} must have one rank of two or more");
        let mut keys = k.clone();
        keys.shape.swap(k.rank() - 2, k.rank() - 1);
        let scores = self.matmul(q, &keys)?;
        for (&mask, element) in masks.iter().zip([scores.element, ElementType::Bool]) {
            let fits = *mask == scores.with_element(element);
            require!(fits, "the mask is {mask}, but the scores are {scores}");
        }
        self.matmul(&scores, v)
    }
}

fn has_axis(x: &TensorType, axis: usize) -> Verdict {
    require!(axis < x.rank(), "{x} has no axis {axis}");
    Ok(())
}

fn same_type(a: &TensorType, b: &TensorType) -> Verdict<TensorType> {
    require!(a.element == b.element, "the element types of {a} and {b} differ");
    require!(a.shape == b.shape, "the shapes of {a} and {b} differ");
    Ok(a.clone())
}

fn ordinary(x: &TensorType) -> Verdict<TensorType> {
    require!(!x.element.is_narrow(), "{x} must be converted before it is computed with");
    Ok(x.clone())
}

fn float(x: &TensorType) -> Verdict<TensorType> {
    require!(x.element.is_float(), "expected floats, but got {x}");
    ordinary(x)
}

fn numeric(x: &TensorType) -> Verdict<TensorType> {
    require!(x.element.kind() != ElementKind::Bool, "expected numbers, but got {x}");
    ordinary(x)
}

fn bits(x: &TensorType) -> Verdict<TensorType> {
    require!(!x.element.is_float(), "expected bools or integers, but got {x}");
    ordinary(x)
}

fn unary(op: UnaryOp, x: &TensorType) -> Verdict<TensorType> {
    match op {
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sign => numeric(x),
        UnaryOp::Not => bits(x),
        _ => float(x),
    }
}

fn binary(op: BinaryOp, a: &TensorType, b: &TensorType) -> Verdict<TensorType> {
    let ty = same_type(a, b)?;
    match op {
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => bits(&ty),
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight => bits(&numeric(&ty)?),
        BinaryOp::Min | BinaryOp::Max => ordinary(&ty),
        _ => numeric(&ty),
    }
}

fn reducible(reduction: Reduction, x: &TensorType) -> Verdict<TensorType> {
    match reduction {
        Reduction::Mean => float(x),
        _ => binary(reduction.combiner(), x, x),
    }
}

/// Whether `actual` is `declared` for some sizes of its new symbols.
fn fits(declared: &[TensorType], actual: &[TensorType], is_new: &dyn Fn(&str) -> bool) -> bool {
    let alike = |(a, b): (&TensorType, &TensorType)| a.element == b.element && a.rank() == b.rank();
    let sizes =
        |types: &[TensorType]| types.iter().flat_map(|ty| ty.shape.clone()).collect::<Vec<_>>();
    let mut chosen = HashMap::new();
    declared.len() == actual.len()
        && declared.iter().zip(actual).all(alike)
        && sizes(declared).into_iter().zip(sizes(actual)).all(|(wanted, size)| {
            if wanted.as_symbol().is_some_and(is_new) {
                *chosen.entry(wanted).or_insert_with(|| size.clone()) == size
            } else {
                wanted == size
            }
        })
}

fn branch(
    types: &[TensorType],
    operands: &[&TensorType],
    regions: &[RegionType],
    is_new: &dyn Fn(&str) -> bool,
) -> Verdict<Vec<TensorType>> {
    let ([condition], [then, otherwise]) = (operands, regions) else {
        return Err("a branch takes one condition and two regions".to_owned());
    };
    let flag = TensorType::scalar(ElementType::Bool);
    require!(**condition == flag, "the condition is {condition}, not {flag}");
    require!(
        then.parameters.is_empty() && otherwise.parameters.is_empty(),
        "branches take nothing"
    );
    let (a, b) = (&then.results, &otherwise.results);
    let agree = fits(types, a, is_new) && fits(types, b, is_new);
    require!(agree, "the branches give different types: {} and {}", list(a), list(b));
    Ok(types.to_vec())
}

fn repeat(
    state: &[TensorType],
    operands: &[&TensorType],
    regions: &[RegionType],
    is_new: &dyn Fn(&str) -> bool,
) -> Verdict<Vec<TensorType>> {
    let [condition, body] = regions else {
        return Err("a loop takes two regions".to_owned());
    };
    let start: Vec<TensorType> = operands.iter().copied().cloned().collect();
    let flag = [TensorType::scalar(ElementType::Bool)];
    require!(condition.results == flag, "the condition gives {}", list(&condition.results));
    for (types, agree) in [
        (&start, fits(state, &start, is_new)),
        (&condition.parameters, condition.parameters == state),
        (&body.parameters, body.parameters == state),
        (&body.results, fits(state, &body.results, is_new)),
    ] {
        require!(agree, "the loop's state is {}, not {}", list(state), list(types));
    }
    Ok(state.to_vec())
}

fn forest(
    operands @ [keys, nodes, roots, weights]: [&TensorType; 4],
    depth: usize,
) -> Verdict<TensorType> {
    use ElementType::{F32, F64, I32, I64};
    require!(operands.iter().all(|own| own.rank() == 2), "the operands must be matrices");
    let is_alike = [nodes, roots].iter().all(|own| own.element == keys.element);
    require!(
        is_alike && [I32, I64].contains(&keys.element),
        "the keys, nodes and roots must all be i32 or i64"
    );
    require!([F32, F64].contains(&weights.element), "the weights must be f32 or f64");
    require!(nodes.shape[1].is(crate::forest::COLUMNS as i64), "{nodes} is no table of nodes");
    require!(
        nodes.shape[0].as_usize().is_some_and(|count| depth <= count),
        "{nodes} cannot be {depth} deep"
    );
    Ok(TensorType::new(weights.element, [&keys.shape[0], &roots.shape[0], &weights.shape[1]]))
}
