//! The struct and the function that a macro expands to.

use std::path::{Path, PathBuf};

use heck::ToUpperCamelCase;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{FnArg, Ident, Result, ReturnType, Signature, Type, Visibility};

use crate::declared::{bare, parameter_name};
use crate::error;
use crate::settings::{Header, Settings, Variant};

/// A struct that owns a session.
pub struct Session<'a> {
    pub name: Ident,
    pub visibility: &'a Visibility,
    pub summary: String,
    /// That of `run`, without `self` and the `Result`.
    pub signature: &'a Signature,
    pub variants: &'a [Variant],
    pub bundle: PathBuf,
    /// The files whose changes must make Cargo build again.
    pub sources: &'a [PathBuf],
}

/// The function of `header`, and the struct that it runs in.
pub fn function(
    header: &Header,
    settings: &Settings,
    bundle: PathBuf,
    sources: &[PathBuf],
) -> Result<TokenStream> {
    let Header { attributes, visibility, signature } = header;
    let (ident, generics) = (&signature.ident, &signature.generics);
    let usual =
        || identifier(&ident.unraw().to_string().to_upper_camel_case(), "Graph", ident.span());
    let name = settings.name.clone().unwrap_or_else(usual);
    let summary = format!("A session of [`{}()`].", ident.unraw());
    let session = Session {
        name: name.clone(),
        visibility,
        summary,
        signature,
        variants: &settings.variants,
        bundle,
        sources,
    };
    let ((names, types), output, session) =
        (parameters(signature)?, output(signature), session.expand()?);
    let sizes = generics.const_params().map(|size| &size.ident);
    Ok(quote! {
        #session

        #(#attributes)*
        #[allow(dead_code, clippy::too_many_arguments, clippy::type_complexity)]
        #visibility fn #ident #generics(#(#names: #types),*) -> ::knok_run::Result<#output> {
            #name::shared()?.run::<#({ #sizes }),*>(#(#names),*)
        }
    })
}

/// `text` as an identifier, after `prefix` if it is none by itself.
pub fn identifier(text: &str, prefix: &str, span: Span) -> Ident {
    let word = text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let is_usable = syn::parse_str::<Ident>(&word).is_ok() && word != "gen";
    Ident::new(&if is_usable { word } else { format!("{prefix}{word}") }, span)
}

impl Session<'_> {
    pub fn expand(&self) -> Result<TokenStream> {
        let Self { name, visibility, summary, signature, variants, .. } = self;
        let ((names, types), output, generics) =
            (parameters(signature)?, output(signature), &signature.generics);
        let as_text = |path: &Path| {
            path.to_str()
                .map(str::to_owned)
                .ok_or_else(|| error(name, format!("the path {path:?} is not UTF-8")))
        };
        let bundle = as_text(&self.bundle)?;
        let sources = self.sources.iter().map(|path| as_text(path)).collect::<Result<Vec<_>>>()?;
        let drivers = variants.iter().map(|Variant { backend, device, threads, .. }| {
            let (backend, device, threads) = (backend.name(), optional(device), optional(threads));
            quote!(::knok_run::embedded::Driver { backend: #backend, device: #device, threads: #threads })
        });
        let outputs = Ident::new("outputs", Span::mixed_site());
        let results = results(&output, &outputs, &mut 0);
        Ok(quote! {
            #[doc = #summary]
            #[derive(Debug)]
            #visibility struct #name(::knok_run::Session);

            #(const _: usize = ::core::include_bytes!(#sources).len();)*

            #[allow(dead_code, clippy::too_many_arguments, clippy::type_complexity)]
            impl #name {
                /// Loads the embedded code on the first of its backends that has a real device.
                pub fn load() -> ::knok_run::Result<Self> {
                    Self::load_with(&::knok_run::Options::new())
                }

                /// [`Self::load`] with a choice of backend, device and threads.
                pub fn load_with(options: &::knok_run::Options) -> ::knok_run::Result<Self> {
                    static BUNDLE: &::knok_run::embedded::Aligned<[u8]> =
                        &::knok_run::embedded::Aligned(*::core::include_bytes!(#bundle));
                    ::knok_run::embedded::load(BUNDLE, &[#(#drivers),*], options).map(Self)
                }

                /// The session that the whole process shares. The first call loads it.
                pub fn shared() -> ::knok_run::Result<&'static Self> {
                    static SHARED: ::std::sync::OnceLock<#name> = ::std::sync::OnceLock::new();
                    ::knok_run::embedded::shared(&SHARED, Self::load)
                }

                /// The session without its types.
                pub fn session(&self) -> &::knok_run::Session {
                    &self.0
                }

                /// Runs it. Any number of threads may do so at once.
                pub fn run #generics(&self, #(#names: #types),*) -> ::knok_run::Result<#output> {
                    let #outputs = ::knok_run::embedded::run(&self.0, [#(::knok_run::Value::from(#names)),*])?;
                    ::core::result::Result::Ok(#results)
                }
            }
        })
    }
}

fn optional(value: &Option<impl ToTokens>) -> TokenStream {
    value.as_ref().map_or_else(
        || quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
    )
}

fn parameters(signature: &Signature) -> Result<(Vec<&Ident>, Vec<&Type>)> {
    let parameters = signature.inputs.iter().map(|argument| match argument {
        FnArg::Typed(typed) => Ok((parameter_name(typed)?, &*typed.ty)),
        FnArg::Receiver(_) => Err(error(argument, "a graph takes no `self`")),
    });
    parameters.collect()
}

pub fn output(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Type(_, ty) => (**ty).clone(),
        ReturnType::Default => syn::parse_quote!(()),
    }
}

/// The expression that gives `outputs` the form of `ty`, from the one at `position` on.
fn results(ty: &Type, outputs: &Ident, position: &mut usize) -> TokenStream {
    if let Type::Tuple(tuple) = bare(ty) {
        let parts = Vec::from_iter(tuple.elems.iter().map(|ty| results(ty, outputs, position)));
        return quote!((#(#parts,)*));
    }
    let own = std::mem::replace(position, *position + 1);
    quote!(::knok_run::embedded::output(&#outputs, #own)?)
}
