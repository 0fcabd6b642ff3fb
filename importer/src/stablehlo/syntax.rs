//! A module as both readers give it.
//!
//! Operations have StableHLO's names. Their attributes have those of its portable form, in which
//! each of the dimension numbers is an attribute of its own.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use knok_run_ir::archive::Blob;
use knok_run_ir::{ElementType, Tensor};

/// What a tuple inside another counts for, beside its items.
const LEVEL_SIZE: usize = 64;

/// Aliases let a short file spell a tuple of any size.
const MAX_TUPLE_SIZE: usize = 1 << 16;

/// A value's place in [`Module::types`].
pub(super) type Id = usize;

#[derive(Default)]
pub(super) struct Module {
    pub functions: Vec<Function>,
    pub types: Vec<Type>,
    /// The data of `dense_resource` constants.
    pub resources: HashMap<String, Blob>,
}

pub(super) struct Function {
    pub name: String,
    pub is_public: bool,
    /// A declaration has none.
    pub body: Option<Block>,
    pub argument_attributes: Vec<Attribute>,
    pub result_attributes: Vec<Attribute>,
}

/// The one block of a region. Its last operation returns.
#[derive(Default)]
pub(super) struct Block {
    pub arguments: Vec<Id>,
    /// What the exporter called each argument.
    pub argument_names: Vec<Option<Arc<str>>>,
    pub operations: Vec<Operation>,
}

#[derive(Default)]
pub(super) struct Operation {
    pub name: String,
    pub operands: Vec<Id>,
    pub results: Vec<Id>,
    pub attributes: Vec<(String, Attribute)>,
    /// The attributes that MLIR lets a reader drop. Older files have the others here too.
    pub annotations: Vec<(String, Attribute)>,
    pub regions: Vec<Block>,
    /// What follows the file's name in a message: a line, or where the exporter made it.
    pub place: String,
}

#[derive(Clone, Debug)]
pub(super) enum Type {
    /// A scalar is a tensor with no axes.
    Tensor(Arc<Shaped>),
    /// With the number of types in it, at any depth.
    Tuple(Arc<[Type]>, usize),
    Token,
    /// The file does not say, or in a dialect that only passes values on.
    Unstated,
    Unsupported(Arc<str>),
}

#[derive(Clone, Debug)]
pub(super) struct Shaped {
    /// For a quantised tensor, that of the numbers that it stands for.
    pub element: ElementType,
    pub shape: Vec<Option<usize>>,
    pub quantisation: Option<Quantisation>,
}

/// A number is `(code - zero) * scale`.
#[derive(Clone, Debug)]
pub(super) struct Quantisation {
    pub storage: ElementType,
    pub range: (i128, i128),
    /// The axis along which scales and zeros differ.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zeros: Vec<f64>,
}

#[derive(Clone, Debug)]
pub(super) enum Attribute {
    /// Also a boolean.
    Integer(i64),
    Float(f64),
    /// Also a symbol, or the case of an enumeration.
    Text(Arc<str>),
    List(Arc<[Attribute]>),
    Dictionary(Arc<[(String, Attribute)]>),
    /// `values` has the whole `shape`, or is the scalar that fills it.
    Dense {
        values: Tensor,
        shape: Vec<usize>,
    },
    Resource(Arc<str>),
    /// A place in the exporter's source, as `file:line`.
    Location(Arc<str>),
    Opaque,
}

impl Module {
    pub fn define(&mut self, ty: Type) -> Id {
        self.types.push(ty);
        self.types.len() - 1
    }

    /// Takes the functions out of the operations at the top of a file.
    pub fn collect(&mut self, operations: Vec<Operation>) {
        for mut op in operations {
            match op.name.as_str() {
                "builtin.module" => {
                    op.regions.into_iter().for_each(|block| self.collect(block.operations))
                }
                "func.func" => {
                    let text = |name| op.attribute(name).and_then(Attribute::text).unwrap_or("");
                    let list = |name| op.attribute(name).map_or(&[][..], Attribute::items).to_vec();
                    self.functions.push(Function {
                        name: text("sym_name").to_owned(),
                        is_public: matches!(text("sym_visibility"), "" | "public"),
                        argument_attributes: list("arg_attrs"),
                        result_attributes: list("res_attrs"),
                        body: op.regions.pop().filter(|body| !body.operations.is_empty()),
                    });
                }
                // Device meshes.
                _ => {}
            }
        }
    }
}

impl Block {
    pub fn results(&self) -> &[Id] {
        self.operations.last().map_or(&[], |end| &end.operands)
    }

    /// Whether an operation of this name is in it, at any depth.
    pub fn has(&self, name: &str) -> bool {
        self.operations
            .iter()
            .any(|op| op.name == name || op.regions.iter().any(|inner| inner.has(name)))
    }

    /// The operation of this block that gives `value`.
    pub fn definition(&self, value: Id) -> Option<&Operation> {
        self.operations.iter().find(|op| op.results.contains(&value))
    }
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes
            .iter()
            .chain(&self.annotations)
            .find(|(own, _)| own == name)
            .map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.attribute(name)?.text()
    }

    pub fn is_return(&self) -> bool {
        matches!(self.name.as_str(), "func.return" | "stablehlo.return" | "sdy.return")
    }

    /// The functions that it names.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        let listed = self.attribute("called_computations").map_or(&[][..], Attribute::items);
        let named = ["callee", "decomposition"].into_iter().filter_map(|name| self.text(name));
        named.chain(listed.iter().filter_map(Attribute::text))
    }
}

impl Attribute {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn entry(&self, name: &str) -> Option<&Self> {
        let Self::Dictionary(entries) = self else { return None };
        entries.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// The integers of a list, of a list of pairs or of a small tensor, in order.
    pub fn integers(&self) -> Option<Vec<i64>> {
        const MOST: usize = 1 << 10;
        match self {
            Self::List(items) if items.len() <= MOST => {
                let inner = |item: &Self| match item {
                    Self::List(pair) if pair.len() == 2 => pair.iter().map(Self::integer).collect(),
                    item => Some(vec![item.integer()?]),
                };
                Some(items.iter().map(inner).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Dense { values, shape } if !values.element_type().is_float() => {
                let count = Tensor::checked_len(shape).ok().filter(|&count| count <= MOST)?;
                let values = values.to_integers().into_iter().cycle().take(count);
                Some(values.map(|value| value as i64).collect())
            }
            _ => None,
        }
    }

    pub fn of_integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self::List(values.into_iter().map(Self::Integer).collect())
    }
}

impl Type {
    pub fn scalar(element: ElementType) -> Self {
        Self::Tensor(Arc::new(Shaped { element, shape: Vec::new(), quantisation: None }))
    }

    /// A tensor whose elements have this type.
    pub fn shaped(self, shape: Vec<Option<usize>>) -> Self {
        match self {
            Self::Tensor(scalar) => Self::Tensor(Arc::new(Shaped { shape, ..(*scalar).clone() })),
            other => other,
        }
    }

    pub fn complex(self) -> Self {
        match self.tensor().and_then(|part| part.element.complex()) {
            Some(element) => Self::scalar(element),
            None => Self::Unsupported(format!("complex<{self}>").into()),
        }
    }

    /// Numbers of this type, stored as codes.
    pub fn quantised(self, quantisation: Quantisation) -> Self {
        match self.tensor().filter(|scalar| scalar.element.is_float()) {
            Some(scalar) => Self::Tensor(Arc::new(Shaped {
                quantisation: Some(quantisation),
                ..scalar.clone()
            })),
            None => Self::Unsupported(format!("quantised {self}").into()),
        }
    }

    pub fn tuple(types: Vec<Self>) -> Self {
        let size = |ty: &Self| if let Self::Tuple(_, size) = ty { size + LEVEL_SIZE } else { 1 };
        // Each level counts for much, which bounds the depth too.
        match types.iter().map(size).sum() {
            size @ ..=MAX_TUPLE_SIZE => Self::Tuple(types.into(), size),
            _ => Self::Unsupported("a tuple that large".into()),
        }
    }

    pub fn tensor(&self) -> Option<&Shaped> {
        if let Self::Tensor(shaped) = self { Some(shaped) } else { None }
    }

    /// The types in it that are no tuples or tokens.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Tuple(types, _) => types.iter().flat_map(Self::leaves).collect(),
            Self::Token => Vec::new(),
            _ => vec![self],
        }
    }
}

impl Shaped {
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }

    /// The type of the elements in a file, or in a call.
    pub fn stored(&self) -> ElementType {
        self.quantisation.as_ref().map_or(self.element, |codes| codes.storage)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(shaped) => {
                let size = |size: &Option<usize>| size.map_or("?".into(), |size| size.to_string());
                write!(
                    f,
                    "{}{}",
                    shaped.element,
                    knok_run_ir::text::list(shaped.shape.iter().map(size))
                )
            }
            Self::Tuple(types, _) => write!(f, "a tuple of {}", types.len()),
            Self::Token => f.write_str("a token"),
            Self::Unstated => f.write_str("an unknown type"),
            Self::Unsupported(name) => write!(f, "{}", name.escape_debug()),
        }
    }
}

/// Each element type, with its name in text and its code in portable bytecode.
pub(super) const ELEMENT_TYPES: &[(ElementType, &str, u64)] = {
    use ElementType::*;
    &[
        (Bool, "i1", 0),
        (Bf16, "bf16", 2),
        (F16, "f16", 3),
        (F32, "f32", 4),
        (F64, "f64", 5),
        (F8E4M3Fn, "f8E4M3FN", 6),
        (F8E5M2, "f8E5M2", 7),
        (I64, "index", 9),
        (I4, "i4", 10),
        (I8, "i8", 11),
        (I16, "i16", 12),
        (I32, "i32", 13),
        (I64, "i64", 14),
        (U4, "ui4", 15),
        (U8, "ui8", 16),
        (U16, "ui16", 17),
        (U32, "ui32", 18),
        (U64, "ui64", 19),
        (F8E4M3Fnuz, "f8E4M3FNUZ", 27),
        (F8E5M2Fnuz, "f8E5M2FNUZ", 28),
        (I2, "i2", 31),
        (U2, "ui2", 32),
        (F4E2M1, "f4E2M1FN", 37),
        (F6E2M3, "f6E2M3FN", 38),
        (F6E3M2, "f6E3M2FN", 39),
        (F8E8M0, "f8E8M0FNU", 40),
    ]
};
