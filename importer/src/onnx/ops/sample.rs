//! Reading an image between its pixels.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Op, Reduction, ValueId, element_count};

use super::gather::checked;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// Each combination of taps is a gather of its own.
const MAX_CORNERS: usize = 256;

/// Along one axis, the pixels that make up each sample, on a last axis, and their weights.
#[derive(Clone, Copy)]
pub struct Taps {
    /// Whole numbers as floats. They may lie outside the image.
    pub places: ValueId,
    pub weights: ValueId,
}

/// The weight of a pixel at a distance.
#[derive(Clone, Copy)]
pub enum Filter {
    Linear,
    /// Keys' cubic, with its coefficient.
    Cubic(f64),
}

impl Filter {
    fn radius(self) -> f64 {
        if matches!(self, Self::Linear) { 1.0 } else { 2.0 }
    }

    fn weight(self, d: ValueId) -> Expr {
        let Self::Cubic(a) = self else { return (v(1) - d).maximum(0) };
        let (near, far) =
            ((v(d) * (a + 2.0) - (a + 3.0)) * d * d + 1, (((v(d) - 5) * d + 8) * d - 4) * a);
        v(d).less_or_equal(1).select(near, v(d).greater_or_equal(2).select(0, far))
    }
}

impl Taps {
    /// The pixels around `centres`. A `scale` below one widens the filter.
    pub fn around(
        n: &mut Node,
        centres: impl Into<Expr>,
        filter: Filter,
        scale: f64,
    ) -> Result<Self> {
        let (centres, reach) =
            (n.make(v(centres).insert_axis(-1))?, (filter.radius() / scale).ceil());
        let offsets = iota((2.0 * reach) as usize).convert(n.element(centres)) + (1.0 - reach);
        let places = n.make(v(centres).floor() + offsets)?;
        let distances = n.make((v(places) - centres).abs() * scale)?;
        Ok(Self { places, weights: n.make(filter.weight(distances))? })
    }

    pub fn linear(n: &mut Node, centres: impl Into<Expr>) -> Result<Self> {
        Self::around(n, centres, Filter::Linear, 1.0)
    }

    /// Gives no weight to pixels outside an axis of `size`.
    pub fn zero_outside(self, n: &mut Node, size: &Dim) -> Result<Self> {
        let outside = v(self.places).less(0) | v(self.places).greater_or_equal(size);
        Ok(Self { weights: n.make(outside.select(0, self.weights))?, ..self })
    }

    /// The nearest pixels inside an axis of `size`.
    pub fn indices(self, size: &Dim) -> Expr {
        v(self.places).convert(I64).maximum(0).minimum(size - 1)
    }
}

/// The weighted pixels of `x` that make up each sample, as `[samples.., channels]` for each
/// combination of taps. `images` and the taps of each axis broadcast to the samples.
pub fn weighted_pixels(n: &mut Node, x: ValueId, images: Expr, taps: &[Taps]) -> Result<Vec<Expr>> {
    let (batch, channels, spatial) = n.image(x)?;
    let rows =
        n.make(v(x).move_axis(1, -1).reshape([&batch * element_count(&spatial), channels]))?;
    let mut corners = vec![(n.make(checked(images, &batch))?, n.b.scalar_like(x, 1.0)?)];
    for (taps, size) in taps.iter().zip(&spatial) {
        let (indices, count) =
            (n.make(taps.indices(size))?, n.shape(taps.places).pop().unwrap_or_default());
        let count = n.fixed("its taps", &count)?;
        n.ensure(corners.len() * count <= MAX_CORNERS, "it samples along too many axes")?;
        let pairs = corners.iter().flat_map(|&corner| (0..count).map(move |tap| (corner, tap)));
        let extended = pairs.map(|((row, weight), tap)| {
            Ok((
                n.make(v(row) * size + v(indices).pick(-1, tap))?,
                n.make(v(taps.weights).pick(-1, tap) * weight)?,
            ))
        });
        corners = extended.collect::<Result<_>>()?;
    }
    // A pixel of no weight must not count, even if it is not finite.
    let weighted = |(row, weight): (ValueId, ValueId)| {
        v(weight)
            .insert_axis(-1)
            .with(move |weight| v(weight).equal(0).select(0, v(rows).gather(row, 0) * weight))
    };
    Ok(corners.into_iter().map(weighted).collect())
}

/// Separable samples of the 2-D images `x`, as `[regions, rows, columns, channels]`. `images` has one for
/// each region. The taps of an axis start with the regions, and come with the samples of a region and the taps of a sample.
pub fn interpolated(
    n: &mut Node,
    reduction: Reduction,
    x: ValueId,
    images: Expr,
    axes: [(Taps, [Dim; 2]); 2],
) -> Result<Expr> {
    let [batch, channels, height, width] = n.dims(x)?;
    let images = n.make(checked(images.flat(), &batch))?;
    let (regions, mut operands) = (n.ty(images).count(), Vec::new());
    for ((taps, [samples, count]), size) in axes.into_iter().zip([&height, &width]) {
        let shaped = |x: Expr| x.reshape([&regions, &samples, &count]);
        operands.push([shaped(taps.indices(size)), shaped(v(taps.weights))]);
    }
    let ([columns, column_weights], [rows, row_weights]) = (operands.remove(1), operands.remove(0));
    let image = v(x).move_axis(1, -1).reshape([&batch * &height, width, channels]);
    let rows = rows + (v(images) * height).along(0, 3);
    Ok(Expr::node(Op::Interpolate(reduction), [image, rows, row_weights, columns, column_weights]))
}

/// The sum of the [`weighted_pixels`].
pub fn sample(n: &mut Node, x: ValueId, images: Expr, taps: &[Taps]) -> Result<Expr> {
    Ok(weighted_pixels(n, x, images, taps)?
        .into_iter()
        .reduce(|sum, pixel| sum + pixel)
        .unwrap_or(v(0)))
}

pub fn grid_sample(n: &mut Node) -> Outputs {
    let (x, grid, aligned) =
        (super::elementwise::float_input(n)?, n.input(1)?, n.flag("align_corners", false)?);
    let mode = n.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = n.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let ((batch, _, spatial), shape) = (n.image(x)?, n.shape(grid));
    let rank = spatial.len();
    n.ensure(shape.len() == rank + 2, "the grid does not fit the input")?;
    n.b.assume(&shape[rank + 1], &rank.into(), true)?;
    n.b.assume(&shape[0], &batch, true)?;

    let mut taps = Vec::new();
    for (axis, size) in spatial.iter().enumerate() {
        let unit = v(grid).pick(-1, rank - 1 - axis).convert(n.element(x)) + 1;
        let centres = if aligned { unit * 0.5 * (size - 1) } else { (unit * size - 1) * 0.5 };
        let inside = |places: Expr| match padding {
            "border" => places.maximum(0).minimum(size - 1),
            "reflection" => reflected(places, size.clone(), aligned),
            _ => places,
        };
        let around = match mode {
            "nearest" => {
                let places = n.make(centres.round().insert_axis(-1))?;
                Taps {
                    places,
                    weights: n.make(v(1).convert(n.element(x)).broadcast(n.shape(places)))?,
                }
            }
            "cubic" | "bicubic" => Taps::around(n, centres, Filter::Cubic(-0.75), 1.0)?,
            _ => Taps::linear(n, inside(centres))?,
        };
        taps.push(
            Taps { places: n.make(inside(v(around.places)))?, ..around }.zero_outside(n, size)?,
        );
    }
    let images = iota(batch).along(0, rank + 1);
    let samples = match taps[..] {
        [down, across] => {
            let axes = [down, across]
                .map(|taps| (taps, [1.into(), n.shape(taps.places).pop().unwrap_or_default()]));
            let images = images.broadcast(&shape[..3]);
            let samples = interpolated(n, Reduction::Sum, x, images, axes)?;
            samples.reshape([&shape[..3], &n.shape(x)[1..2]].concat())
        }
        _ => sample(n, x, images, &taps)?,
    };
    n.give_like_input([samples.move_axis(-1, 1)])
}

/// Mirrors at the centres of the outer pixels if `aligned`, and otherwise at their edges.
fn reflected(places: Expr, size: Dim, aligned: bool) -> Expr {
    let (edge, period) = if aligned { (0.0, (&size * 2 - 2).maximum(1)) } else { (0.5, &size * 2) };
    let folded =
        ((places + edge).abs() % &period).with(|place| v(place).minimum(v(period) - place));
    (folded - edge).maximum(0).minimum(size - 1)
}

pub fn affine_grid(n: &mut Node) -> Outputs {
    let (theta, size, aligned) = (n.wide_input(0)?, n.input(1)?, n.flag("align_corners", false)?);
    let (size, [_, rank, columns], element) =
        (n.sizes("its size", size)?, n.dims(theta)?, n.element(theta));
    let rank = n.fixed("its rank", &rank)?;
    n.b.assume(&columns, &(rank + 1).into(), true)?;
    let spatial = size.get(2..).filter(|spatial| rank == spatial.len());
    let spatial = spatial.ok_or_else(|| n.error("the size does not fit the matrices"))?;
    let column = |number: usize| v(theta).pick(2, number).along(1, rank + 2);
    let along = |(axis, size): (usize, &Dim)| {
        let twice = iota(size).convert(element) * 2;
        let unit = if aligned { twice / (size - 1).maximum(1) } else { (twice + 1) / size };
        (unit - 1).along(axis, rank) * column(rank - 1 - axis)
    };
    // Each coordinate is a plane at first, since rows of two or three are too short for vectors.
    let planes = spatial.iter().enumerate().map(along).fold(column(rank), |sum, next| sum + next);
    n.give_like_input([planes.move_axis(1, -1)])
}
