//! Finds the CPU that Cargo builds for.
//!
//! A macro runs on the build machine, and is told nothing of the target. So it expands to one call for
//! each CPU, behind a `cfg` that leaves only the right one.

use knok_run_runtime::CpuTarget;
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Ident, LitStr, braced};

/// The least CPU that the program will run on. Nothing for an architecture that has no kernels.
pub type Cpu = Option<&'static CpuTarget>;

pub struct Deferred {
    pub kind: Ident,
    pub cpu: Cpu,
    pub settings: TokenStream,
    pub item: TokenStream,
}

pub fn defer(kind: TokenStream, settings: TokenStream, item: TokenStream) -> TokenStream {
    let mut calls = TokenStream::new();
    let mut better: Vec<TokenStream> = Vec::new();
    for cpu in CpuTarget::ALL.iter().rev().map(Some).chain([None]) {
        let (name, is_assured) = (cpu.map_or("", |cpu| cpu.name), assurance(cpu));
        calls.extend(quote! {
            #[cfg(all(#is_assured, not(any(#(#better),*))))]
            ::knok_run::__compile! { #kind #name { #settings } #item }
        });
        better.push(is_assured);
    }
    calls
}

/// The least CPU of an architecture stands for all that are below it too.
fn assurance(cpu: Cpu) -> TokenStream {
    let Some(cpu @ CpuTarget { architecture, .. }) = cpu else { return quote!(all()) };
    let is_least = !CpuTarget::ALL.iter().any(|other| other != cpu && cpu.includes(other));
    let features = cpu.features().filter(|_| !is_least);
    quote!(all(target_arch = #architecture #(, target_feature = #features)*))
}

impl Parse for Deferred {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let (kind, cpu): (_, LitStr) = (input.parse()?, input.parse()?);
        let settings;
        braced!(settings in input);
        Ok(Self {
            kind,
            cpu: CpuTarget::named(&cpu.value()),
            settings: settings.parse()?,
            item: input.parse()?,
        })
    }
}
