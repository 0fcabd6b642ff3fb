//! `Resize` and `Upsample`, one axis at a time.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Reduction, ValueId};

use super::parts::distinct_axes;
use super::sample::{Filter, Taps};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// Up to this many taps are spelled out, which keeps channels last and lets IREE fuse them.
const MAX_SPELLED_TAPS: usize = 4;

struct Axis {
    position: usize,
    old: Dim,
    new: Dim,
    /// Without one, it is the ratio of the sizes.
    scale: Option<f32>,
    /// The start and end of the crop.
    region: Option<[ValueId; 2]>,
}

struct Method {
    /// Without one, the nearest pixel is taken.
    filter: Option<Filter>,
    coordinates: &'static str,
    rounding: &'static str,
    antialias: bool,
    exclude_outside: bool,
    fill: f64,
}

impl Method {
    fn read(n: &mut Node) -> Result<Self> {
        let (mode, is_old) =
            (n.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?, n.opset < 11);
        let cubic = Filter::Cubic(n.float_or("cubic_coeff_a", -0.75)?);
        let coordinates = n.choice(
            "coordinate_transformation_mode",
            &[
                "half_pixel",
                "half_pixel_symmetric",
                "pytorch_half_pixel",
                "align_corners",
                "asymmetric",
                "tf_half_pixel_for_nn",
                "tf_crop_and_resize",
            ],
        )?;
        let rounding = n.choice(
            "nearest_mode",
            &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
        )?;
        Ok(Self {
            filter: (mode != "nearest").then_some(if mode == "cubic" {
                cubic
            } else {
                Filter::Linear
            }),
            coordinates: if is_old { "asymmetric" } else { coordinates },
            rounding: if is_old { "by_scale" } else { rounding },
            antialias: n.flag("antialias", false)?,
            exclude_outside: n.flag("exclude_outside", false)?,
            fill: n.float_or("extrapolation_value", 0.0)?,
        })
    }
}

pub fn resize(n: &mut Node) -> Outputs {
    let (input, method) = (n.input(0)?, Method::read(n)?);
    let element = n.element(input);
    let axes = axes(n, input, &method)?;
    if axes.iter().all(|axis| axis.old == axis.new && axis.region.is_none()) {
        return Ok(vec![input]);
    }
    let keeps_shape = keeps_shape(n, &axes)?;
    let mut x = if method.filter.is_none() {
        input
    } else {
        n.make(v(input).convert(if element.is_float() { element.accumulator() } else { F32 }))?
    };
    for axis in axes {
        let unscaled = axis.old == axis.new && axis.scale.is_none_or(|scale| scale == 1.0);
        if !unscaled || axis.region.is_some() {
            x = resize_axis(n, x, &axis, &method, keeps_shape)?;
        }
    }
    let rounds = element.is_integer() && method.filter.is_some();
    n.give_like_input([if rounds { v(x).round() } else { v(x) }])
}

/// Whether symbolic sizes turn out too small for their scales to change them, if that can happen.
/// ONNX Runtime then copies the input.
fn keeps_shape(n: &mut Node, axes: &[Axis]) -> Result<Option<ValueId>> {
    let may_stay = |axis: &Axis| {
        let is_slight = axis.scale.is_some_and(|scale| (1.0..2.0).contains(&scale));
        is_slight && axis.region.is_none() && (&axis.new - &axis.old).as_usize().unwrap_or(0) == 0
    };
    let all_stay = axes.iter().fold(v(true), |all, axis| all & v(&axis.new).equal(&axis.old));
    axes.iter().all(may_stay).then(|| n.make(all_stay)).transpose()
}

fn axes(n: &mut Node, x: ValueId, method: &Method) -> Result<Vec<Axis>> {
    let shape = n.shape(x);
    let positions = n.axes()?.unwrap_or_else(|| (0..shape.len() as isize).collect());
    let positions = distinct_axes(n, x, &positions)?;
    let old: Vec<Dim> = positions.iter().map(|&position| shape[position].clone()).collect();
    let (region, scales, sizes) = match n.opset {
        ..11 => (None, n.filled_input(1), None),
        _ => (n.filled_input(1), n.filled_input(2), n.filled_input(3)),
    };
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let scales = match scales {
        Some(scales) => {
            Some(n.exact("its scales", scales)?.to_floats().into_iter().map(|s| s as f32).collect())
        }
        None => n.floats("scales")?,
    };
    let sizes = sizes.map(|sizes| n.sizes("its sizes", sizes)).transpose()?;
    let targets = match (scales, sizes) {
        (Some(scales), None) if scales.len() == old.len() => old
            .iter()
            .zip(scales)
            .map(|(old, scale)| Ok((scaled(n, old, scale, 0.0)?, Some(scale))))
            .collect::<Result<_>>()?,
        (None, Some(sizes)) if sizes.len() == old.len() => fitted(n, &old, sizes, policy)?,
        _ => return Err(n.error("it needs either scales or sizes, with one entry for each axis")),
    };
    let region = region.filter(|_| method.coordinates == "tf_crop_and_resize");
    let mut axes = Vec::new();
    for (i, (new, scale)) in targets.into_iter().enumerate() {
        let ends = region
            .map(|all| [i, i + old.len()].map(|place| n.make(v(all).pick(0, place).convert(F32))));
        let region = ends.map(|[start, end]| -> Result<_> { Ok([start?, end?]) }).transpose()?;
        axes.push(Axis { position: positions[i], old: old[i].clone(), new, scale, region });
    }
    Ok(axes)
}

/// `floor(size * scale + extra)`, in `f32` as the exporters' frameworks compute it.
fn scaled(n: &mut Node, size: &Dim, scale: f32, extra: f32) -> Result<Dim> {
    const PARTS: f32 = 16.0;
    n.ensure(scale > 0.0 && scale.is_finite(), &format!("the scale {scale} is out of range"))?;
    if size.as_constant().is_none() && (scale * PARTS).fract() == 0.0 {
        return Ok((size * (scale * PARTS) as i64 + (extra * PARTS) as i64).floor_div(PARTS as i64));
    }
    n.size("its shape", (v(size).convert(F32) * f64::from(scale) + f64::from(extra)).floor())
}

fn fitted(
    n: &mut Node,
    old: &[Dim],
    sizes: Vec<Dim>,
    policy: &str,
) -> Result<Vec<(Dim, Option<f32>)>> {
    if policy == "stretch" {
        return Ok(sizes.into_iter().map(|size| (size, None)).collect());
    }
    let ratios =
        old.iter().zip(&sizes).map(|(old, new)| ratio(n, old, new)).collect::<Result<Vec<_>>>()?;
    let scale = ratios
        .into_iter()
        .reduce(if policy == "not_larger" { f32::min } else { f32::max })
        .unwrap_or(1.0);
    old.iter().map(|old| Ok((scaled(n, old, scale, 0.5)?, Some(scale)))).collect()
}

fn ratio(n: &Node, old: &Dim, new: &Dim) -> Result<f32> {
    Ok(n.fixed("its scale", new)? as f32 / n.fixed("its scale", old)? as f32)
}

impl Axis {
    fn scale(&self) -> Expr {
        self.scale.map_or_else(
            || v(&self.new).convert(F32) / &self.old,
            |scale| v(f64::from(scale)).convert(F32),
        )
    }

    /// Where in the old axis each new pixel lies.
    fn sources(&self, mode: &str) -> Expr {
        let (places, last, steps) =
            (iota(&self.new).convert(F32), &self.old - 1, (&self.new - 1).maximum(1));
        let several = v(&self.new).convert(I64).greater(1);
        match (mode, self.region) {
            (_, Some([start, end])) => {
                let spread = v(start) * &last + places * (v(end) - start) * &last / steps;
                several.select(spread, (v(start) + end) * 0.5 * last)
            }
            ("align_corners" | "tf_crop_and_resize", _) => places * last / steps,
            ("asymmetric", _) => places / self.scale(),
            ("tf_half_pixel_for_nn", _) => (places + 0.5) / self.scale(),
            ("pytorch_half_pixel", _) => several.select(self.sources("half_pixel"), 0),
            ("half_pixel_symmetric", _) => {
                let shift = (v(1) - v(&self.new) / (self.scale() * &self.old)) * &self.old * 0.5;
                shift + (places + 0.5) / self.scale() - 0.5
            }
            _ => (places + 0.5) / self.scale() - 0.5,
        }
    }
}

fn resize_axis(
    n: &mut Node,
    x: ValueId,
    axis: &Axis,
    method: &Method,
    keeps_shape: Option<ValueId>,
) -> Result<ValueId> {
    let mut sources = axis.sources(method.coordinates);
    if let Some(keeps_shape) = keeps_shape {
        sources = v(keeps_shape).select(iota(&axis.new).convert(F32), sources);
    }
    let (sources, rank) = (n.make(sources)?, n.ty(x).rank());
    let resized = match method.filter {
        Some(filter) => filtered(n, x, axis, sources, filter, method)?,
        None => {
            let places = match method.rounding {
                "round_prefer_floor" => (v(sources) - 0.5).ceil(),
                "round_prefer_ceil" => (v(sources) + 0.5).floor(),
                "floor" => v(sources).floor(),
                "ceil" => v(sources).ceil(),
                _ => axis.scale().less(1).select(v(sources).ceil(), v(sources).floor()),
            };
            v(x).gather(places.convert(I64).maximum(0).minimum(&axis.old - 1), axis.position)
        }
    };
    if axis.region.is_none() {
        return n.make(resized);
    }
    let outside = v(sources).less(0) | v(sources).greater(&axis.old - 1);
    n.make(outside.along(axis.position, rank).select(method.fill, resized))
}

fn filtered(
    n: &mut Node,
    x: ValueId,
    axis: &Axis,
    sources: ValueId,
    filter: Filter,
    method: &Method,
) -> Result<Expr> {
    let widening = match axis.scale {
        _ if !method.antialias => 1.0,
        Some(scale) => scale,
        None => ratio(n, &axis.old, &axis.new)?,
    };
    let widening = if widening > 0.0 { widening.min(1.0) } else { 1.0 };
    let mut taps = Taps::around(n, sources, filter, widening.into())?;
    if method.exclude_outside {
        taps = taps.zero_outside(n, &axis.old)?;
    }
    let mut weights = v(taps.weights);
    if method.exclude_outside || method.antialias {
        weights = weights / v(taps.weights).reduce(Reduction::Sum, [1], true);
    }
    let (indices, weights) =
        (n.make(taps.indices(&axis.old))?, n.make(weights.convert(n.element(x)))?);
    let (position, rank, [_, count]) = (axis.position, n.ty(x).rank(), n.dims(indices)?);
    let term = |tap: usize| {
        v(x).gather(v(indices).pick(1, tap), position)
            * v(weights).pick(1, tap).along(position, rank)
    };
    Ok(match count.as_usize() {
        Some(count @ ..=MAX_SPELLED_TAPS) => (1..count).fold(term(0), |sum, tap| sum + term(tap)),
        _ => {
            (v(x).gather(indices, position) * v(weights).along(position, rank)).sum([position + 1])
        }
    })
}
