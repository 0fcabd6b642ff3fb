//! Winograd's F(m, 3) along one axis: `m` results of three taps from `m + 2` products.
//!
//! The taps are taken as a polynomial, which is evaluated at zero, at pairs of opposite points, and at
//! infinity. Each pair shares the sums of its even and of its odd terms.

use knok_run_ir::schedule::Algorithm;

use crate::mlir::Number;

/// The positive point of each pair.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transform(&'static [f64]);

impl Transform {
    /// The points of F(4, 3) lie closer to one than the usual 1 and 2, which rounds less.
    pub const ALL: [Self; 2] = [Self(&[1.0]), Self(&[0.625, 1.5])];

    /// F(4, 3) for weights that are transformed in `f32`. These points have smaller worst errors, which makes
    /// up for the added roundings.
    pub const FUSED: Self = Self(&[0.6875, 1.375]);

    pub fn algorithm(self) -> Algorithm {
        if self.results() == 2 { Algorithm::Winograd2 } else { Algorithm::Winograd4 }
    }

    pub fn results(self) -> usize {
        2 * self.0.len()
    }

    pub fn points(self) -> usize {
        self.results() + 2
    }

    /// The polynomial in `x^2` that is zero at all pairs but `left_out`, lowest power first.
    fn vanishing(self, left_out: Option<f64>) -> Vec<f64> {
        let roots = self.0.iter().filter(|&&point| Some(point) != left_out);
        roots.fold(vec![1.0], |factors, point| {
            let (raised, kept) = ([&[0.0], &factors[..]].concat(), [&factors[..], &[0.0]].concat());
            raised.iter().zip(kept).map(|(raised, kept)| raised - point * point * kept).collect()
        })
    }

    /// The points in their order. The last is at infinity.
    fn point(self, number: usize) -> Option<f64> {
        let pairs = self.0.iter().flat_map(|&point| [point, -point]);
        [0.0].into_iter().chain(pairs).nth(number)
    }

    /// For each point, what the value of the taps' polynomial is multiplied by.
    pub fn scales(self) -> Vec<f64> {
        let pair = |&point: &f64| {
            let others = self.vanishing(Some(point)).into_iter().rev();
            [0.5 / (point * point * others.fold(0.0, |sum, c| sum * point * point + c)); 2]
        };
        let at_zero = 1.0 / self.vanishing(None)[0];
        [at_zero].into_iter().chain(self.0.iter().flat_map(pair)).chain([1.0]).collect()
    }

    /// For each point, the factors of the three taps.
    pub fn of_taps(self) -> Vec<[f64; 3]> {
        let factors = |(number, scale): (usize, f64)| {
            self.point(number).map_or([0.0, 0.0, scale], |x| [scale, scale * x, scale * x * x])
        };
        self.scales().into_iter().enumerate().map(factors).collect()
    }

    /// The value of the taps' polynomial at the point with this `number`.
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
        let [at_zero, at_infinity] = [0, 1].map(|first| every_other(first, &self.vanishing(None)));
        [at_zero].into_iter().chain(self.0.iter().flat_map(pair)).chain([at_infinity]).collect()
    }

    pub fn of_products<'c>(self, products: &[Number<'c>]) -> Vec<Number<'c>> {
        let (last, pairs) = (self.results() - 1, products[1..].chunks_exact(2));
        let pairs: Vec<_> = pairs.map(|pair| [pair[0] + pair[1], pair[0] - pair[1]]).collect();
        let result = |power: usize| {
            let end = [(0, products[0]), (last, products[last + 2])].into_iter();
            let start = end.filter(|&(own, _)| own == power).map(|(_, product)| product).next();
            let terms = pairs.iter().zip(self.0);
            let terms = terms.map(|(pair, point)| (pair[power % 2], point.powi(power as i32)));
            terms.fold(start, |sum, (term, factor)| {
                Some(sum.map_or_else(|| term * factor, |sum| add_times(sum, term, factor)))
            })
        };
        (0..=last).filter_map(result).collect()
    }
}

fn add_times<'c>(sum: Number<'c>, term: Number<'c>, factor: f64) -> Number<'c> {
    match factor {
        1.0 => sum + term,
        -1.0 => sum - term,
        _ => term.mul_add(factor, sum),
    }
}
