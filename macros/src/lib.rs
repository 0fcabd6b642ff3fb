//! Graphs and models that are compiled during `cargo build`, and embedded in the program.
//!
//! Programs should depend on `knok-run` with its feature `macros`, which re-exports and documents these.

mod body;
mod bundle;
mod cargo_target;
mod declared;
mod graphs;
mod models;
mod session;
mod settings;

use proc_macro::TokenStream;
use quote::quote;

#[proc_macro_attribute]
pub fn graph(settings: TokenStream, function: TokenStream) -> TokenStream {
    cargo_target::defer(quote!(graph), settings.into(), function.into()).into()
}

#[proc_macro_attribute]
pub fn graphs(settings: TokenStream, module: TokenStream) -> TokenStream {
    cargo_target::defer(quote!(graphs), settings.into(), module.into()).into()
}

#[proc_macro]
pub fn onnx_model(arguments: TokenStream) -> TokenStream {
    cargo_target::defer(quote!(onnx_model), arguments.into(), quote!()).into()
}

#[proc_macro]
pub fn mlir_model(arguments: TokenStream) -> TokenStream {
    cargo_target::defer(quote!(mlir_model), arguments.into(), quote!()).into()
}

/// The second step of each macro, which knows Cargo's target.
#[doc(hidden)]
#[proc_macro]
pub fn __compile(input: TokenStream) -> TokenStream {
    let expanded = syn::parse(input).and_then(|deferred: cargo_target::Deferred| {
        let cargo_target::Deferred { kind, cpu, settings, item } = deferred;
        match kind.to_string().as_str() {
            "graph" => graphs::function(settings, item, cpu),
            "graphs" => graphs::module(settings, item, cpu),
            "onnx_model" => models::onnx(settings, cpu),
            _ => models::mlir(settings, cpu),
        }
    });
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// An error that marks all of `tokens`.
fn error(tokens: impl quote::ToTokens, message: impl std::fmt::Display) -> syn::Error {
    syn::Error::new_spanned(tokens, message)
}
