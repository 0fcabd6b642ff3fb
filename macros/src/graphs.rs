//! `#[graph]` and `#[graphs]`.

use knok_run_compiler::Computation;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Item, ItemFn, ItemMod, Meta, Result, Visibility, parse_quote};

use crate::body::Module;
use crate::cargo_target::Cpu;
use crate::settings::{Header, Settings};
use crate::{bundle, error, session};

pub fn function(settings: TokenStream, item: TokenStream, cpu: Cpu) -> Result<TokenStream> {
    let (settings, function) =
        (Settings::parse(settings, &["name"])?, syn::parse2::<ItemFn>(item)?);
    compile(&function, &Module::new(&[function.clone().into()])?, &settings, cpu)
}

pub fn module(settings: TokenStream, item: TokenStream, cpu: Cpu) -> Result<TokenStream> {
    let (settings, mut module) = (Settings::parse(settings, &[])?, syn::parse2::<ItemMod>(item)?);
    let Some((_, items)) = &mut module.content else {
        return Err(error(&module, "`#[graphs]` needs the module's items in braces"));
    };
    let originals = std::mem::take(items);
    let known = Module::new(&originals)?;
    let mut errors: Option<syn::Error> = None;
    for item in &originals {
        match expand(item, &known, &settings, cpu) {
            Ok(tokens) => items.push(Item::Verbatim(tokens)),
            Err(error) => match &mut errors {
                Some(earlier) => earlier.combine(error),
                None => errors = Some(error),
            },
        }
    }
    errors.map_or_else(|| Ok(module.into_token_stream()), Err)
}

fn expand(item: &Item, module: &Module, settings: &Settings, cpu: Cpu) -> Result<TokenStream> {
    // Rust never sees the graphs that use these.
    let unseen: Attribute = parse_quote!(#[allow(dead_code, unused_imports)]);
    let mut function = match item {
        Item::Fn(function) => function.clone(),
        Item::Const(_) | Item::Type(_) | Item::Use(_) => return Ok(quote!(#unseen #item)),
        _ => return Ok(item.to_token_stream()),
    };
    let is_ours =
        |own: &mut Attribute| own.path().segments.last().is_some_and(|last| last.ident == "graph");
    let own = function.attrs.extract_if(.., is_ours).last();
    match own.map(|attribute| attribute.meta) {
        Some(Meta::List(list)) => {
            compile(&function, module, &Settings::parse(list.tokens, &["name"])?, cpu)
        }
        None if matches!(function.vis, Visibility::Inherited) => Ok(quote!()),
        _ => compile(&function, module, settings, cpu),
    }
}

fn compile(
    function: &ItemFn,
    module: &Module,
    settings: &Settings,
    cpu: Cpu,
) -> Result<TokenStream> {
    let (graph, sources) = module.trace(function)?;
    let bundle =
        bundle::build(&Computation::Graph(graph), &settings.variants, cpu, &function.sig.ident)?;
    let ItemFn { attrs, vis, sig, .. } = function.clone();
    session::function(
        &Header { attributes: attrs, visibility: vis, signature: sig },
        settings,
        bundle,
        &sources,
    )
}
