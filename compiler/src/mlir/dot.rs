//! Multiply-accumulate into 32-bit lanes.

use knok_run_ir::ElementType::{self, I8, I16, I32};

use knok_run_runtime::{CpuTarget, DotProduct};

use super::{Emitter, Number};

/// So many products of a 4-bit and an 8-bit number may be added to one [`Emitter::nibble_sums`].
pub(crate) const MOST_NIBBLE_PRODUCTS: usize = 32;

/// The instruction that multiplies unsigned 4-bit numbers, each in a byte, by signed bytes.
pub(crate) fn nibble_product(cpu: &CpuTarget) -> Option<&'static DotProduct> {
    cpu.dot_products().find(|dot| dot.weights == I8)
}

impl<'c> Emitter<'c> {
    /// Zeros to add such products to. They stay 16 bits wide where the instruction gives that.
    pub fn nibble_sums(&'c self, lanes: usize) -> Number<'c> {
        match self.cpu.and_then(nibble_product).and_then(|dot| dot.widening) {
            Some(_) => self.splat(0.0, I16, 2 * lanes),
            None => self.splat(0.0, I32, lanes),
        }
    }
}

impl Number<'_> {
    /// The same bits as a vector of another type.
    pub fn regrouped(self, element: ElementType) -> Self {
        let lanes = self.lanes * self.element.bytes() / element.bytes();
        let value =
            self.e.op("vector.bitcast", &[self.value]).result(self.e.vector_type(element, lanes));
        Self { value, element, lanes, ..self }
    }

    /// Adds the products of the four bytes in each lane of these words to [`Emitter::nibble_sums`].
    pub fn add_nibble_products(self, nibbles: Self, bytes: Self) -> Self {
        let dot = self.e.cpu.and_then(nibble_product).expect("the plan has found the instruction");
        if self.element == I32 {
            return self.add_product(nibbles.regrouped(dot.data), bytes);
        }
        self + call(dot, dot.intrinsic, &[nibbles, bytes].map(|words| words.regrouped(I8)), I16)
    }

    /// [`Emitter::nibble_sums`] in 32 bits.
    pub fn nibble_total(self) -> Self {
        self.e.cpu.and_then(nibble_product).map_or(self, |dot| self.summed_pairs(dot))
    }

    /// Adds `data * weights` to each lane. Narrower integers lie several to a lane, and take the CPU's
    /// dot-product instruction for their type.
    pub fn add_product(self, data: Self, weights: Self) -> Self {
        let mut instructions = self.e.cpu.into_iter().flat_map(|cpu| cpu.dot_products());
        let Some(dot) = instructions.find(|dot| dot.data == data.element) else {
            return if data.element.is_float() {
                data.mul_add(weights, self)
            } else {
                self + data * weights
            };
        };
        let operands = [self, data, weights.regrouped(dot.weights)];
        let sums = if dot.widening.is_some() { I16 } else { I32 };
        let result = call(dot, dot.intrinsic, &operands[usize::from(!dot.accumulates)..], sums);
        if dot.accumulates { result } else { self + result.summed_pairs(dot) }
    }

    /// The result of `dot` in 32 bits.
    fn summed_pairs(self, dot: &DotProduct) -> Self {
        dot.widening.map_or(self, |widening| call(dot, widening, &[self, self.like(1)], I32))
    }
}

/// An intrinsic on vectors as wide as those of `dot`. LLVM does not split wider operands for it.
fn call<'c>(
    dot: &DotProduct,
    intrinsic: &str,
    operands: &[Number<'c>],
    result: ElementType,
) -> Number<'c> {
    let (e, bytes) = (operands[0].e, operands[0].lanes * operands[0].element.bytes());
    if bytes <= dot.lanes * I32.bytes() {
        let (values, lanes) =
            (Vec::from_iter(operands.iter().map(|own| own.value)), bytes / result.bytes());
        return e.number(
            e.intrinsic(intrinsic, &values).result(e.number_type(result, lanes)),
            result,
            lanes,
        );
    }
    let [low, high] = [0, 1].map(|half| {
        let part = |own: &Number<'c>| {
            own.shuffle(*own, &Vec::from_iter(half * own.lanes / 2..(half + 1) * own.lanes / 2))
        };
        call(dot, intrinsic, &Vec::from_iter(operands.iter().map(part)), result)
    });
    low.shuffle(high, &Vec::from_iter(0..2 * low.lanes))
}
