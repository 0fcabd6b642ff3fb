//! The transform along one axis, in polyphase form.
//!
//! With a stride of two, the even taps read only the even elements and the odd taps the odd ones. So each
//! phase is a convolution without a stride, and their results add up. A phase of one tap is not transformed.

use super::polynomial::Polynomial;
use crate::mlir::Number;

#[derive(Clone, Debug)]
pub(super) struct Transform {
    /// The phases of several taps. One of a single tap may follow.
    polynomials: Vec<Polynomial>,
    pub results: usize,
    taps: usize,
    stride: usize,
}

impl Transform {
    /// None if a phase has too many points. An axis of one tap has one result, whatever the other has.
    pub fn new(results: usize, taps: usize, stride: usize) -> Option<Self> {
        let (results, stride) = if taps == 1 { (1, 1) } else { (results, stride) };
        let phases = (0..stride).map(|first| (taps - first).div_ceil(stride));
        let polynomials =
            phases.filter(|&taps| taps > 1).map(|taps| Polynomial::new(results, taps));
        Some(Self { polynomials: polynomials.collect::<Option<_>>()?, results, taps, stride })
    }

    pub fn fused() -> Self {
        Self { polynomials: vec![Polynomial::FUSED], results: 4, taps: 3, stride: 1 }
    }

    pub fn is_identity(&self) -> bool {
        self.taps == 1
    }

    /// The products, which are as many as the elements that the results read.
    pub fn points(&self) -> usize {
        self.stride * (self.results - 1) + self.taps
    }

    /// The products of the largest phase. One large element may reach no more.
    pub fn points_of_a_phase(&self) -> usize {
        self.polynomials.first().map_or(1, |first| first.points())
    }

    /// The transformed weights. All points of a single tap share the last.
    pub fn weights(&self) -> usize {
        let evaluated: usize = self.polynomials.iter().map(|own| own.points()).sum();
        evaluated + self.stride - self.polynomials.len()
    }

    /// For each transformed weight, the factor of each tap.
    pub fn of_taps(&self) -> Vec<Vec<f64>> {
        let of_phase = |phase: usize| {
            let rows = self.polynomials.get(phase).map_or(vec![vec![1.0]], |own| own.of_taps());
            rows.into_iter().map(move |row| {
                let factor =
                    |tap| if tap % self.stride == phase { row[tap / self.stride] } else { 0.0 };
                Vec::from_iter((0..self.taps).map(factor))
            })
        };
        (0..self.stride).flat_map(of_phase).collect()
    }

    pub fn of_data<'c>(&self, data: &[Number<'c>]) -> Vec<Number<'c>> {
        let of_phase = |phase: usize| {
            let own = Vec::from_iter(data[phase..].iter().copied().step_by(self.stride));
            self.polynomials.get(phase).map(|polynomial| polynomial.of_data(&own)).unwrap_or(own)
        };
        (0..self.stride).flat_map(of_phase).collect()
    }

    pub fn of_products<'c>(&self, mut products: &[Number<'c>]) -> Vec<Number<'c>> {
        let mut phases = Vec::new();
        for polynomial in &self.polynomials {
            let (own, rest) = products.split_at(polynomial.points());
            phases.push(polynomial.of_products(own));
            products = rest;
        }
        phases.push(products.to_vec());
        let terms =
            |result| phases.iter().filter_map(move |phase: &Vec<_>| phase.get(result)).copied();
        (0..self.results)
            .filter_map(|result| terms(result).reduce(|sum, term| sum + term))
            .collect()
    }
}
