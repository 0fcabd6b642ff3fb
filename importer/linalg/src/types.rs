//! MLIR's types as those of a signature.

use knok_run_ir::ElementType::{self, *};
use knok_run_ir::{Dim, MAX_ELEMENTS, MAX_RANK, TensorType};
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{ShapedTypeLike, Type};

const ELEMENTS: [(&str, ElementType); 18] = [
    ("i1", Bool),
    ("i8", I8),
    ("i16", I16),
    ("i32", I32),
    ("i64", I64),
    ("index", I64),
    ("si8", I8),
    ("si16", I16),
    ("si32", I32),
    ("si64", I64),
    ("ui8", U8),
    ("ui16", U16),
    ("ui32", U32),
    ("ui64", U64),
    ("f16", F16),
    ("bf16", Bf16),
    ("f32", F32),
    ("f64", F64),
];

/// An argument or a result of a function.
pub struct Slot {
    /// As MLIR spells it.
    pub name: &'static str,
    pub element: ElementType,
    /// Nothing for a scalar that is no tensor, and for a size that only a call tells.
    pub shape: Option<Vec<Option<u64>>>,
}

impl Slot {
    pub fn new(ty: Type) -> Option<Self> {
        let tensor = RankedTensorType::try_from(ty).ok().filter(|own| own.encoding().is_none());
        let spelling = tensor.map_or(ty, |tensor| tensor.element()).to_string();
        let &(name, element) = ELEMENTS.iter().find(|(name, _)| *name == spelling)?;
        let shape = tensor.map(|tensor| {
            let sizes = (0..tensor.rank()).map(|axis| match tensor.dim_size(axis) {
                Ok(DimSize::Static(size)) => Some(size),
                _ => None,
            });
            sizes.collect()
        });
        Some(Self { name, element, shape })
    }

    /// Whether it is a scalar `index`, which IREE cannot put into a tensor.
    pub fn is_a_size(&self) -> bool {
        self.name == "index" && self.shape.is_none()
    }

    pub fn is_within_limits(&self) -> bool {
        let sizes = self.shape.as_deref().unwrap_or_default();
        let count =
            sizes.iter().flatten().try_fold(1_u64, |count, size| count.checked_mul(*size.max(&1)));
        sizes.len() <= MAX_RANK && count.is_some_and(|count| count <= MAX_ELEMENTS as u64)
    }

    /// Each open size is a symbol, named after `port` and its axis.
    pub fn ty(&self, port: &str) -> TensorType {
        let sizes = self.shape.iter().flatten().enumerate().map(|(axis, size)| {
            size.map_or_else(
                || Dim::symbol(&format!("{port}.{axis}")),
                |size| (size as usize).into(),
            )
        });
        TensorType::new(self.element, sizes)
    }
}
