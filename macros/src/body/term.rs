//! What an expression gives: a tensor of the graph, or something that is known while it is traced.

use knok_run_ir::{Axes, Dim, ElementType, GraphError, Operand, Trace, Var, Window};
use syn::ExprClosure;

use super::Local;

pub(super) type Outcome<T> = Result<T, GraphError>;

#[derive(Clone)]
pub(super) enum Term<'a, 'g> {
    Var(Var<'g>),
    /// This and the next three take the element type of the tensor that they meet.
    Integer(i128),
    Float(f64),
    Flag(bool),
    Size(Dim),
    /// Nested lists of numbers are constants.
    List(Vec<Self>),
    Tuple(Vec<Self>),
    /// Without its end.
    Range(Option<isize>, Option<isize>),
    Axes(Axes),
    Window(Window),
    Element(ElementType),
    Closure(&'a ExprClosure, Vec<Local<'a, 'g>>),
    None,
}

pub(super) fn refuse<T>(message: impl Into<String>) -> Outcome<T> {
    Err(GraphError::new(&Default::default(), message))
}

impl<'g> Term<'_, 'g> {
    pub const UNIT: Self = Self::Tuple(Vec::new());

    pub fn describe(&self) -> String {
        match self {
            Self::Var(var) => var.ty().to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Flag(value) => value.to_string(),
            Self::Size(size) => format!("the size {size}"),
            Self::List(items) => format!("a list of {}", items.len()),
            Self::Tuple(items) => {
                format!("({})", Vec::from_iter(items.iter().map(Self::describe)).join(", "))
            }
            Self::Range(..) => "a range".to_owned(),
            Self::Axes(_) => "axes".to_owned(),
            Self::Window(_) => "a window".to_owned(),
            Self::Element(element) => format!("the type {element}"),
            Self::Closure(..) => "a closure".to_owned(),
            Self::None => "`None`".to_owned(),
        }
    }

    pub fn is_not<T>(&self, expected: &str) -> Outcome<T> {
        refuse(format!("expected {expected}, but got {}", self.describe()))
    }

    pub fn element(&self) -> Option<ElementType> {
        match self {
            Self::Var(var) => Some(var.ty().element),
            Self::List(items) => items.iter().find_map(Self::element),
            _ => None,
        }
    }

    /// As a tensor. Numbers take the type `like`, or else `f32`, `i64` or `bool`.
    pub fn var(&self, g: &'g Trace, like: Option<ElementType>) -> Outcome<Var<'g>> {
        let (number, usual): (Operand, _) = match self {
            Self::Var(var) => return Ok(*var),
            Self::List(items) => {
                let like = self
                    .element()
                    .or(like)
                    .or_else(|| self.has_floats().then_some(ElementType::F32));
                return g.stack(items.iter().map(|item| item.var(g, like)), 0);
            }
            Self::Integer(value) => match (i64::try_from(*value), u64::try_from(*value)) {
                (Ok(value), _) => (value.into(), ElementType::I64),
                (_, Ok(value)) => (value.into(), ElementType::U64),
                _ => return self.is_not("an integer of 64 bits"),
            },
            Self::Float(value) => (value.into(), ElementType::F32),
            Self::Flag(value) => (value.into(), ElementType::Bool),
            Self::Size(size) => (size.into(), ElementType::I64),
            _ => return self.is_not("a tensor"),
        };
        g.scalar(like.unwrap_or(usual), number)
    }

    pub fn has_floats(&self) -> bool {
        matches!(self, Self::Float(_))
            || matches!(self, Self::List(items) if items.iter().any(Self::has_floats))
    }

    /// Each as a tensor, with numbers in the type of the others.
    pub fn alike(g: &'g Trace, terms: &[Self]) -> Outcome<Vec<Var<'g>>> {
        let of_floats = || terms.iter().any(Self::has_floats).then_some(ElementType::F32);
        let like = terms.iter().find_map(Self::element).or_else(of_floats);
        terms.iter().map(|term| term.var(g, like)).collect()
    }

    pub fn integer<T: TryFrom<i128>>(&self) -> Outcome<T> {
        let value = if let Self::Integer(value) = self { T::try_from(*value).ok() } else { None };
        value.map_or_else(|| self.is_not("a constant integer in range"), Ok)
    }

    pub fn float(&self) -> Outcome<f64> {
        if let Self::Float(value) = self { Ok(*value) } else { self.is_not("a constant float") }
    }

    pub fn size(&self) -> Outcome<Dim> {
        match self {
            Self::Size(size) => Ok(size.clone()),
            _ => self.integer::<i64>().map(Dim::from).or_else(|_| self.is_not("a size")),
        }
    }

    pub fn of_size(size: Dim) -> Self {
        size.as_constant().map_or(Self::Size(size), |size| Self::Integer(size.into()))
    }

    pub fn items(&self) -> Outcome<&[Self]> {
        if let Self::List(items) = self { Ok(items) } else { self.is_not("a list") }
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        self.items()?.iter().map(read).collect()
    }

    /// A list of `(before, after)`.
    pub fn padding(&self) -> Outcome<Vec<(Dim, Dim)>> {
        self.list(|pair| match pair {
            Self::Tuple(ends) if ends.len() == 2 => Ok((ends[0].size()?, ends[1].size()?)),
            _ => pair.is_not("`(before, after)`"),
        })
    }

    pub fn axes(&self) -> Outcome<Axes> {
        match self {
            Self::Axes(axes) => Ok(axes.clone()),
            Self::Range(None, None) => Ok((..).into()),
            Self::List(_) => self.list(Self::integer::<isize>).map(Axes::from),
            _ => self
                .integer::<isize>()
                .map(Axes::from)
                .or_else(|_| self.is_not("an axis, a list of them or `..`")),
        }
    }

    pub fn window(&self) -> Outcome<&Window> {
        if let Self::Window(window) = self { Ok(window) } else { self.is_not("a `Window`") }
    }

    pub fn element_type(&self) -> Outcome<ElementType> {
        if let Self::Element(element) = self {
            Ok(*element)
        } else {
            self.is_not("an element type")
        }
    }

    /// What is inside its tuples, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        if let Self::Tuple(items) = self {
            items.iter().flat_map(Self::leaves).collect()
        } else {
            vec![self]
        }
    }

    /// The same tuples around other tensors.
    pub fn refilled(&self, vars: &mut dyn Iterator<Item = Var<'g>>) -> Self {
        match self {
            Self::Tuple(items) => {
                Self::Tuple(items.iter().map(|item| item.refilled(vars)).collect())
            }
            _ => vars.next().map_or(Self::None, Self::Var),
        }
    }

    /// One tensor as itself, and any other number as a tuple.
    pub fn of_vars(vars: Vec<Var<'g>>) -> Self {
        if let [var] = vars[..] {
            Self::Var(var)
        } else {
            Self::Tuple(vars.into_iter().map(Self::Var).collect())
        }
    }
}
