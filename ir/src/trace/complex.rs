//! Complex numbers.

use super::{Operand, Var};
use crate::Result;
use crate::expr::Expr;

/// Complex numbers also take `+ - * /`, `abs`, `equal`, `select`, sums, and changes of shape.
impl Var<'_> {
    /// The real parts of complex numbers.
    #[track_caller]
    pub fn real(self) -> Result<Self> {
        self.apply(Expr::real)
    }

    /// The imaginary parts of complex numbers.
    #[track_caller]
    pub fn imaginary(self) -> Result<Self> {
        self.apply(Expr::imaginary)
    }

    /// The complex numbers that have these real parts.
    #[track_caller]
    pub fn complex(self, imaginary: impl Into<Operand>) -> Result<Self> {
        self.apply(|x| x.complex(imaginary.into()))
    }
}
