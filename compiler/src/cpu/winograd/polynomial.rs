//! Winograd's F(m, r): `m` results of `r` neighbouring taps from `m + r - 1` products.
//!
//! The taps are taken as a polynomial, which is evaluated at zero, at pairs of opposite points, and if one
//! is still missing, at infinity. Each pair shares the sums of its even and of its odd terms.

use crate::mlir::Number;

#[derive(Clone, Copy, Debug)]
pub(super) struct Polynomial {
    /// The positive point of each pair.
    pairs: &'static [f64],
    results: usize,
    taps: usize,
}

impl Polynomial {
    /// F(4, 3) for weights that are transformed in `f32`. These points have smaller worst errors, which makes
    /// up for the added roundings.
    pub const FUSED: Self = Self { pairs: &[0.6875, 1.375], results: 4, taps: 3 };

    /// None for more than six points, which round too much.
    pub fn new(results: usize, taps: usize) -> Option<Self> {
        let pairs: &[f64] = match results + taps - 1 {
            3 | 4 => &[1.0],
            // These round less than the usual 1 and 2.
            5 => &[0.9375, 2.0],
            6 => &[0.625, 1.5],
            _ => return None,
        };
        Some(Self { pairs, results, taps })
    }

    pub fn points(self) -> usize {
        self.results + self.taps - 1
    }

    fn has_infinity(self) -> bool {
        self.points().is_multiple_of(2)
    }

    /// A factor that moves from the output transform into the weights. `finish` estimates the rounding error
    /// from the products, which for a point as far out as 2 would be too small.
    fn gain(self, point: f64) -> f64 {
        if self.has_infinity() { 1.0 } else { point.powi(self.results as i32 - 1) }
    }

    /// The polynomial in `x^2` that is zero at all pairs but `left_out`, lowest power first.
    fn vanishing(self, left_out: Option<f64>) -> Vec<f64> {
        let roots = self.pairs.iter().filter(|&&point| Some(point) != left_out);
        roots.fold(vec![1.0], |factors, point| {
            let (raised, kept) = ([&[0.0], &factors[..]].concat(), [&factors[..], &[0.0]].concat());
            raised.iter().zip(kept).map(|(raised, kept)| raised - point * point * kept).collect()
        })
    }

    /// The points in their order. The one at infinity is last.
    fn point(self, number: usize) -> Option<f64> {
        let pairs = self.pairs.iter().flat_map(|&point| [point, -point]);
        [0.0].into_iter().chain(pairs).nth(number)
    }

    /// For each point, what the value of the taps' polynomial is multiplied by.
    pub fn scales(self) -> Vec<f64> {
        let pair = |&point: &f64| {
            let others = self.vanishing(Some(point)).into_iter().rev();
            [0.5 * self.gain(point)
                / (point * point * others.fold(0.0, |sum, c| sum * point * point + c));
                2]
        };
        let at_zero = 1.0 / self.vanishing(None)[0];
        let at_infinity = self.has_infinity().then_some(1.0);
        [at_zero].into_iter().chain(self.pairs.iter().flat_map(pair)).chain(at_infinity).collect()
    }

    /// For each point, the factor of each tap.
    pub fn of_taps(self) -> Vec<Vec<f64>> {
        let factors = |(number, scale): (usize, f64)| {
            let factor = |tap: usize| match self.point(number) {
                Some(x) => scale * x.powi(tap as i32),
                None => f64::from(tap + 1 == self.taps),
            };
            Vec::from_iter((0..self.taps).map(factor))
        };
        self.scales().into_iter().enumerate().map(factors).collect()
    }

    /// The value of a polynomial of three taps at the point with this `number`.
    pub fn unscaled_at<'c>(self, number: usize, taps: [Number<'c>; 3]) -> Number<'c> {
        match self.point(number) {
            None => taps[2],
            Some(0.0) => taps[0],
            Some(x) => add_times(add_times(taps[0], taps[2], x * x), taps[1], x),
        }
    }

    pub fn of_data<'c>(self, data: &[Number<'c>]) -> Vec<Number<'c>> {
        // The highest factor is one.
        let every_other = |first: usize, factors: &[f64]| {
            let highest = factors.len() - 1;
            (0..highest).fold(data[first + 2 * highest], |sum, i| {
                add_times(sum, data[first + 2 * i], factors[i])
            })
        };
        let pair = |&point: &f64| {
            let [odd, even] = [1, 2].map(|first| every_other(first, &self.vanishing(Some(point))));
            [point, -point].map(|x| add_times(even, odd, x))
        };
        let end = |first| every_other(first, &self.vanishing(None));
        let finite = [end(0)].into_iter().chain(self.pairs.iter().flat_map(pair));
        finite.chain(self.has_infinity().then(|| end(1))).collect()
    }

    pub fn of_products<'c>(self, products: &[Number<'c>]) -> Vec<Number<'c>> {
        let (pairs, at_infinity) = products[1..].as_chunks();
        let pairs = Vec::from_iter(pairs.iter().map(|&[a, b]| [a + b, a - b]));
        let result = |power: usize| {
            let ends = [
                products.first().filter(|_| power == 0),
                at_infinity.first().filter(|_| power + 1 == self.results),
            ];
            let start = ends.into_iter().flatten().copied().next();
            let terms = pairs.iter().zip(self.pairs);
            let terms = terms.map(|(pair, point)| {
                (pair[power % 2], point.powi(power as i32) / self.gain(*point))
            });
            terms.fold(start, |sum, (term, factor)| {
                let first = || if factor == 1.0 { term } else { term * factor };
                Some(sum.map_or_else(first, |sum| add_times(sum, term, factor)))
            })
        };
        (0..self.results).filter_map(result).collect()
    }
}

fn add_times<'c>(sum: Number<'c>, term: Number<'c>, factor: f64) -> Number<'c> {
    match factor {
        1.0 => sum + term,
        -1.0 => sum - term,
        _ => term.mul_add(factor, sum),
    }
}
