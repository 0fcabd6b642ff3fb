//! The arguments that the macros share.

use knok_run_ir::Bindings;
use knok_run_runtime::{Backend, MAX_THREADS};
use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Ident, LitBool, LitInt, LitStr, Result, Signature, Token, Visibility};

use crate::error;

const OF_A_VARIANT: &str = "backend, target, flags, demote_f64, winograd, driver, device, threads";

/// The code for one backend, and how its device is opened.
#[derive(Clone, Default)]
pub struct Variant {
    pub backend: Backend,
    pub target: Option<LitStr>,
    pub flags: Vec<String>,
    pub demotes_f64: bool,
    pub is_direct: bool,
    driver: Option<LitStr>,
    pub device: Option<String>,
    pub threads: Option<usize>,
}

/// A function without its body.
#[derive(Clone)]
pub struct Header {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
}

#[derive(Clone, Default)]
pub struct Settings {
    /// At least one.
    pub variants: Vec<Variant>,
    pub name: Option<Ident>,
    pub path: Option<LitStr>,
    pub header: Option<Header>,
    pub function: Option<String>,
    pub sizes: Bindings,
}

impl Settings {
    /// `own` names what this macro takes beyond the settings of variants: `name`, `dim`, `function`, a
    /// `path` and an `fn`.
    pub fn parse(tokens: TokenStream, own: &[&str]) -> Result<Self> {
        let (mut settings, mut common, mut backends) =
            (Self::default(), Variant::default(), Vec::new());
        let mut variants: Vec<(Ident, TokenStream)> = Vec::new();
        each(tokens, |input| {
            let starts_a_function =
                input.peek(Token![#]) || input.peek(Token![pub]) || input.peek(Token![fn]);
            if own.contains(&"path") && settings.path.is_none() {
                return input.parse().map(|path| settings.path = Some(path));
            } else if own.contains(&"fn") && starts_a_function {
                return input.parse().map(|header| settings.header = Some(header));
            }
            let key = Ident::parse_any(input)?;
            match key.to_string().as_str() {
                "variant" => variants.push((key, in_brackets(input)?)),
                "name" if own.contains(&"name") => settings.name = Some(value(input)?),
                "function" if own.contains(&"function") => settings.function = Some(text(input)?),
                "dim" if own.contains(&"dim") => {
                    each(in_brackets(input)?, |input| settings.pin(input))?
                }
                _ => {
                    let others = own.iter().filter(|word| !["path", "fn"].contains(word));
                    let known = others
                        .fold(format!("{OF_A_VARIANT}, variant"), |all, word| all + ", " + word);
                    common.set(&key, input, &mut backends, &known)?;
                }
            }
            Ok(())
        })?;

        if backends.is_empty() && variants.is_empty() {
            backends.push(Backend::default());
        }
        settings.add(&common, &backends)?;
        for (keyword, tokens) in variants {
            let (mut variant, mut backends) = (common.clone(), Vec::new());
            each(tokens, |input| {
                variant.set(&Ident::parse_any(input)?, input, &mut backends, OF_A_VARIANT)
            })?;
            if backends.is_empty() {
                return Err(error(keyword, "a variant needs a `backend`"));
            }
            settings.add(&variant, &backends)?;
        }
        Ok(settings)
    }

    fn add(&mut self, variant: &Variant, backends: &[Backend]) -> Result<()> {
        for &backend in backends {
            let (driver, _) = backend.driver();
            if let Some(named) = variant.driver.as_ref().filter(|named| named.value() != driver) {
                return Err(error(named, format!("the driver of {backend} is {driver:?}")));
            }
            if backend != Backend::LlvmCpu && self.variants.iter().any(|own| own.backend == backend)
            {
                let message = format!(
                    "there are two variants for {backend}, and only a CPU can have several"
                );
                return Err(syn::Error::new(proc_macro2::Span::call_site(), message));
            }
            self.variants.push(Variant { backend, ..variant.clone() });
        }
        Ok(())
    }

    fn pin(&mut self, input: ParseStream) -> Result<()> {
        let name = match input.peek(LitStr) {
            true => input.parse::<LitStr>()?.value(),
            false => Ident::parse_any(input)?.unraw().to_string(),
        };
        self.sizes.insert(name, value::<LitInt>(input)?.base10_parse::<u32>()?.into());
        Ok(())
    }
}

impl Variant {
    fn set(
        &mut self,
        key: &Ident,
        input: ParseStream,
        backends: &mut Vec<Backend>,
        known: &str,
    ) -> Result<()> {
        match key.to_string().as_str() {
            "backend" => {
                let list: LitStr = value(input)?;
                for name in list.value().split(',') {
                    let all = Vec::from_iter(Backend::ALL.iter().map(|backend| backend.name()));
                    let unknown =
                        || error(&list, format!("the backend {name:?} is none of {all:?}"));
                    backends.push(Backend::named(name.trim()).ok_or_else(unknown)?);
                }
            }
            "target" => self.target = Some(value(input)?),
            "flags" => {
                let flags;
                input.parse::<Token![=]>()?;
                syn::bracketed!(flags in input);
                each(flags.parse()?, |input| {
                    input.parse().map(|flag: LitStr| self.flags.push(flag.value()))
                })?;
            }
            "demote_f64" => self.demotes_f64 = value::<LitBool>(input)?.value,
            "winograd" => self.is_direct = !value::<LitBool>(input)?.value,
            "driver" => self.driver = Some(value(input)?),
            "device" => self.device = Some(text(input)?),
            "threads" => {
                let count: LitInt = value(input)?;
                let refusal =
                    || error(&count, format!("the thread count must be 1 to {MAX_THREADS}"));
                let threads =
                    count.base10_parse().ok().filter(|own| (1..=MAX_THREADS).contains(own));
                self.threads = Some(threads.ok_or_else(refusal)?);
            }
            _ => return Err(error(key, format!("there is no setting `{key}` here, only {known}"))),
        }
        Ok(())
    }
}

impl Parse for Header {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = Attribute::parse_outer(input)?;
        let header = Self { attributes, visibility: input.parse()?, signature: input.parse()? };
        input.parse::<Option<Token![;]>>().map(|_| header)
    }
}

/// Reads a comma list.
fn each(tokens: TokenStream, mut read: impl FnMut(ParseStream) -> Result<()>) -> Result<()> {
    let list = |input: ParseStream| {
        while !input.is_empty() {
            read(input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(())
    };
    list.parse2(tokens)
}

fn in_brackets(input: ParseStream) -> Result<TokenStream> {
    let content;
    syn::parenthesized!(content in input);
    content.parse()
}

fn value<T: Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

fn text(input: ParseStream) -> Result<String> {
    value(input).map(|text: LitStr| text.value())
}
