//! The types of tensors as Rust spells them.

use std::collections::HashMap;

use knok_run_ir::{Dim, ElementType, TensorType};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Expr, GenericArgument, Ident, Pat, PatType, PathArguments, PathSegment, Result, Type};

use crate::error;

pub const MOST_AXES: usize = 6;

/// What is known of one tensor from its Rust type.
#[derive(Clone)]
pub struct Declared {
    pub element: Part<ElementType>,
    pub shape: Vec<Part<Dim>>,
}

#[derive(Clone, PartialEq)]
pub enum Part<T> {
    Known(T),
    /// A generic parameter of the function.
    Parameter(String),
    Any,
}

/// What the generic parameters of a function stand for in one call.
#[derive(Default)]
pub struct Generics {
    pub elements: HashMap<String, ElementType>,
    pub sizes: HashMap<String, Dim>,
}

/// What the names in a type mean.
pub trait Names {
    fn is_parameter(&self, name: &Ident) -> bool;
    fn alias(&self, name: &Ident) -> Option<&Type>;
    fn size(&self, expression: &Expr) -> Result<Dim>;
}

/// Without brackets and references.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => bare(&inner.elem),
        Type::Group(inner) => bare(&inner.elem),
        Type::Reference(inner) => bare(&inner.elem),
        _ => ty,
    }
}

fn last_segment(ty: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = bare(ty) { path.path.segments.last() } else { None }
}

fn arguments(segment: &PathSegment) -> Vec<&GenericArgument> {
    match &segment.arguments {
        PathArguments::AngleBracketed(list) => list.args.iter().collect(),
        _ => Vec::new(),
    }
}

/// Follows the module's aliases, of which a cycle is an error of Rust's own.
pub fn resolved<'t>(mut ty: &'t Type, names: &'t dyn Names) -> &'t Type {
    for _ in 0..64 {
        ty = last_segment(ty).and_then(|segment| names.alias(&segment.ident)).unwrap_or(bare(ty));
    }
    ty
}

pub fn parameter_name(parameter: &PatType) -> Result<&Ident> {
    match &*parameter.pat {
        Pat::Ident(name) => Ok(&name.ident),
        pattern => Err(error(pattern, "an input of a graph needs a plain name")),
    }
}

pub fn element_named(name: &str) -> Option<ElementType> {
    let mut all =
        [ElementType::ORDINARY, ElementType::NARROW, ElementType::COMPLEX].into_iter().flatten();
    all.find(|element| element.name().eq_ignore_ascii_case(name)).copied()
}

pub fn element(ty: &Type, names: &dyn Names) -> Result<Part<ElementType>> {
    let unknown =
        || error(ty, "expected an element type, such as `f32`, `i64`, `bool` or `Complex<f32>`");
    let segment = last_segment(resolved(ty, names)).ok_or_else(unknown)?;
    let known = match arguments(segment)[..] {
        [] if names.is_parameter(&segment.ident) => {
            return Ok(Part::Parameter(segment.ident.to_string()));
        }
        [] => element_named(&segment.ident.to_string()),
        [GenericArgument::Type(part)] if segment.ident == "Complex" => {
            match element(part, names)? {
                Part::Known(part) => part.complex(),
                _ => None,
            }
        }
        _ => None,
    };
    known.map(Part::Known).ok_or_else(unknown)
}

/// The Rust type of an element, if it has one.
pub fn spell_element(element: ElementType) -> Option<TokenStream> {
    let name = Ident::new(element.name(), proc_macro2::Span::call_site());
    match element {
        _ if element.is_narrow() => None,
        _ if let Some(part) = element.part().and_then(spell_element) => {
            Some(quote!(::knok_run::Complex<#part>))
        }
        ElementType::F16 | ElementType::Bf16 => Some(quote!(::knok_run::#name)),
        _ => Some(quote!(::core::primitive::#name)),
    }
}

impl Declared {
    /// Nothing for a type that is none of `Tensor0` to `Tensor6`.
    pub fn read(ty: &Type, names: &dyn Names) -> Result<Option<Self>> {
        let Some(segment) = last_segment(resolved(ty, names)) else { return Ok(None) };
        let Some(rank) = (0..=MOST_AXES).find(|rank| segment.ident == format!("Tensor{rank}"))
        else {
            return Ok(None);
        };
        let arguments = arguments(segment);
        let (Some(GenericArgument::Type(first)), true) =
            (arguments.first(), arguments.len() == rank + 1)
        else {
            return Err(error(
                ty,
                format!("`Tensor{rank}` takes an element type and {rank} sizes"),
            ));
        };
        let shape =
            arguments[1..].iter().map(|size| Self::size(size, names)).collect::<Result<_>>()?;
        Ok(Some(Self { element: element(first, names)?, shape }))
    }

    fn size(argument: &GenericArgument, names: &dyn Names) -> Result<Part<Dim>> {
        let expression: Expr = syn::parse2(argument.to_token_stream())?;
        let path =
            if let Expr::Path(path) = &expression { path.path.segments.last() } else { None };
        Ok(match path.map(|segment| &segment.ident) {
            Some(name) if names.is_parameter(name) => Part::Parameter(name.unraw().to_string()),
            Some(name) if name == "ANY" => Part::Any,
            _ => Part::Known(names.size(&expression)?),
        })
    }

    /// As the type of the input `port`. Its parameters and its open sizes are symbols.
    pub fn as_input(&self, port: &str) -> Option<TensorType> {
        let Part::Known(element) = self.element else { return None };
        let sizes = self.shape.iter().enumerate().map(|(axis, size)| match size {
            Part::Known(size) => size.clone(),
            Part::Parameter(name) => Dim::symbol(name),
            Part::Any => Dim::symbol(&format!("{port}.{axis}")),
        });
        Some(TensorType::new(element, sizes))
    }

    /// Whether `ty` is of this type. Parameters that have no meaning yet take theirs from it.
    pub fn admits(&self, ty: &TensorType, generics: &mut Generics) -> bool {
        fn fits<T: Clone + PartialEq>(
            part: &Part<T>,
            found: &T,
            bound: &mut HashMap<String, T>,
        ) -> bool {
            match part {
                Part::Known(known) => known == found,
                Part::Parameter(name) => {
                    bound.entry(name.clone()).or_insert_with(|| found.clone()) == found
                }
                Part::Any => true,
            }
        }
        self.shape.len() == ty.rank()
            && fits(&self.element, &ty.element, &mut generics.elements)
            && self
                .shape
                .iter()
                .zip(&ty.shape)
                .all(|(part, size)| fits(part, size, &mut generics.sizes))
    }

    /// In the form of the builder's messages, with what the parameters stand for.
    pub fn spelled(&self, generics: &Generics) -> String {
        fn spell<T: ToString>(part: &Part<T>, bound: &HashMap<String, T>) -> String {
            match part {
                Part::Known(known) => known.to_string(),
                Part::Parameter(name) => bound.get(name).map_or_else(|| name.clone(), T::to_string),
                Part::Any => "ANY".to_owned(),
            }
        }
        let shape =
            knok_run_ir::text::list(self.shape.iter().map(|part| spell(part, &generics.sizes)));
        spell(&self.element, &generics.elements) + &shape
    }
}
