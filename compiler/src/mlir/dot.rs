//! Multiply-accumulate into 32-bit lanes.

use knok_run_ir::ElementType::{self, F32, I16, I32};

use super::Number;

impl Number<'_> {
    /// The same bits as a vector of another type.
    pub fn regrouped(self, element: ElementType) -> Self {
        let lanes = self.lanes * self.element.bytes() / element.bytes();
        let value =
            self.e.op("vector.bitcast", &[self.value]).result(self.e.vector_type(element, lanes));
        Self { value, element, lanes, ..self }
    }

    /// Adds `data * weights` to each lane. Narrower integers lie several to a lane, and take the CPU's
    /// dot-product instruction for their type.
    pub fn add_product(self, data: Self, weights: Self) -> Self {
        let mut instructions = self.e.cpu.into_iter().flat_map(|cpu| cpu.dot_products());
        let Some(dot) = instructions.find(|dot| dot.data == data.element) else {
            return if data.element == F32 {
                data.mul_add(weights, self)
            } else {
                self + data * weights
            };
        };
        let operands = [self.value, data.value, weights.regrouped(dot.weights).value];
        let call = self.e.intrinsic(dot.intrinsic, &operands[usize::from(!dot.accumulates)..]);
        let call = dot.widening.into_iter().fold(call, |pairs, widening| {
            let ones = self.e.splat(1.0, I16, 2 * self.lanes).value;
            self.e
                .intrinsic(widening, &[pairs.result(self.e.number_type(I16, 2 * self.lanes)), ones])
        });
        let result = Self { value: call.result(self.e.number_type(I32, self.lanes)), ..self };
        if dot.accumulates { result } else { self + result }
    }
}
