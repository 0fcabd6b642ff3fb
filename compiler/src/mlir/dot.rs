//! Products that are added to 32-bit sums.

use knok_run_ir::ElementType::{F32, I16, I32, U8};

use super::Number;

impl Number<'_> {
    /// The same bits as a vector of another type.
    pub fn regrouped(self, element: knok_run_ir::ElementType) -> Self {
        let lanes = self.lanes * self.element.bytes() / element.bytes();
        let value =
            self.e.op("vector.bitcast", &[self.value]).result(self.e.vector_type(element, lanes));
        Self { value, element, lanes, ..self }
    }

    /// Adds `data * weights` to each lane. Narrower integers lie several to a lane, and the weights
    /// beside them are signed.
    pub fn add_product(self, data: Self, weights: Self) -> Self {
        match data.element {
            F32 => data.mul_add(weights, self),
            U8 => {
                self.intrinsic("llvm.x86.avx512.vpdpbusd.512", &[self, data, weights.regrouped(U8)])
            }
            I16 => {
                let name = match self.lanes {
                    4 => "llvm.x86.sse2.pmadd.wd",
                    8 => "llvm.x86.avx2.pmadd.wd",
                    _ => "llvm.x86.avx512.pmaddw.d.512",
                };
                self + self.intrinsic(name, &[data, weights.regrouped(I16)])
            }
            _ => self + data * weights,
        }
    }

    fn intrinsic(self, name: &str, operands: &[Self]) -> Self {
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let call = self.e.intrinsic(name, &values);
        Self { value: call.result(self.e.number_type(I32, self.lanes)), ..self }
    }
}
