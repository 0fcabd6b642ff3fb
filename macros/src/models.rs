//! `onnx_model!` and `mlir_model!`.

use std::collections::HashSet;
use std::path::PathBuf;

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use knok_run_compiler::Computation;
use knok_run_importer::onnx::OnnxModel;
use knok_run_importer::stablehlo::StableHloModel;
use knok_run_importer::{Format, Imported, check_pinned};
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Bindings, Dim, Graph, Port, TensorType};
use knok_run_linalg::Linalg;
use proc_macro2::{Literal, Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Ident, LitStr, Result, Signature, parse_quote};

use crate::body::{Module, tensors_of};
use crate::cargo_target::Cpu;
use crate::declared::{MOST_AXES, Part, spell_element};
use crate::session::{self, Session, identifier};
use crate::settings::Settings;
use crate::{bundle, error};

/// The file that `literal` names, from the folder of the package that is being built.
fn locate(literal: &LitStr) -> Result<(PathBuf, Mapped)> {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default();
    let path = std::path::absolute(PathBuf::from(package).join(literal.value()));
    path.and_then(|path| Mapped::open(&path).map(|file| (path, file))).map_err(|cause| {
        error(
            literal,
            format!("cannot read {:?} from the package's folder: {cause}", literal.value()),
        )
    })
}

/// An ONNX model, and all files that it is read from.
pub fn open_onnx(literal: &LitStr) -> Result<(Imported, Vec<PathBuf>)> {
    let (path, _) = locate(literal)?;
    let model = OnnxModel::open(&path).map_err(|cause| error(literal, cause))?;
    let model =
        Imported::new(Format::Onnx(Box::new(model))).map_err(|cause| error(literal, cause))?;
    // Only an import reads the constants inside nodes, and so finds their files.
    let mut sources = [vec![path], model.external_files()].concat();
    sources.sort();
    Ok((model, sources))
}

fn path_of(settings: &Settings) -> Result<&LitStr> {
    settings
        .path
        .as_ref()
        .ok_or_else(|| syn::Error::new(Span::call_site(), "expected the path of a file"))
}

pub fn onnx(arguments: TokenStream, cpu: Cpu) -> Result<TokenStream> {
    let settings = Settings::parse(arguments, &["path", "name", "dim"])?;
    let literal = path_of(&settings)?;
    let (model, sources) = open_onnx(literal)?;
    check_pinned(model.inputs(), &settings.sizes).map_err(|reason| error(literal, reason))?;
    let graph = model.pinned(&settings.sizes, true).map_err(|cause| error(literal, cause))?;

    let stem = PathBuf::from(literal.value()).file_stem().unwrap_or_default().display().to_string();
    let usual = || identifier(&stem.to_upper_camel_case(), "Model", literal.span());
    let names = Vec::from_iter(graph.outputs().iter().map(|port| &port.name));
    let session = Session {
        name: settings.name.clone().unwrap_or_else(usual),
        visibility: &parse_quote!(pub),
        summary: format!(
            "A session of the model {:?}, whose outputs are {names:?}.",
            literal.value()
        ),
        signature: &signature_of(&graph),
        variants: &settings.variants,
        bundle: bundle::build(
            &Computation::Graph(graph.clone()),
            &settings.variants,
            cpu,
            literal,
        )?,
        sources: &sources,
    };
    session.expand()
}

/// Rust's names for `names`, all different.
fn identifiers(names: impl Iterator<Item = String>, prefix: &str) -> Vec<Ident> {
    let mut taken = HashSet::new();
    let distinct = names.map(|name| {
        let mut name = identifier(&name, prefix, Span::mixed_site());
        while !taken.insert(name.to_string()) {
            name = format_ident!("{name}_{}", taken.len());
        }
        name
    });
    distinct.collect()
}

/// What no tensor type can describe is a `Value`.
fn signature_of(graph: &Graph) -> Signature {
    let is_typed = |port: &&Port| {
        !port.is_strings()
            && port.ty.rank() <= MOST_AXES
            && spell_element(port.ty.element).is_some()
    };
    let typed = Vec::from_iter(graph.signature().given_inputs().iter().filter(is_typed).cloned());
    let symbols = Port::symbols(&typed);
    // The prefix keeps them from hiding a type or `ANY`.
    let sizes =
        identifiers(symbols.iter().map(|name| format!("N_{}", name.to_shouty_snake_case())), "N");
    let size = |size: &Dim| match symbols.iter().position(|&name| size.as_symbol() == Some(name)) {
        Some(place) => quote::ToTokens::to_token_stream(&sizes[place]),
        None => size
            .as_usize()
            .map(Literal::usize_unsuffixed)
            .map_or(quote!({ ::knok_run::ANY }), |size| quote!(#size)),
    };
    let spell = |port: &Port| match spell_element(port.ty.element).filter(|_| is_typed(&port)) {
        Some(element) => {
            let (name, shape) =
                (format_ident!("Tensor{}", port.ty.rank()), port.ty.shape.iter().map(size));
            quote!(::knok_run::#name<#element #(, #shape)*>)
        }
        None => quote!(::knok_run::Value),
    };

    let mut ports = graph.outputs().iter();
    let outputs: Vec<_> = match &graph.signature().groups[..] {
        [] => ports.map(spell).collect(),
        groups => Vec::from_iter(groups.iter().map(|group| {
            match Vec::from_iter(ports.by_ref().take(group.length))[..] {
                [port] if !group.sequence && group.form.is_none() => spell(port),
                _ => quote!(::knok_run::Value),
            }
        })),
    };
    let output = if let [only] = &outputs[..] { only.clone() } else { quote!((#(#outputs),*)) };
    let names = identifiers(
        graph.signature().given_inputs().iter().map(|port| port.name.to_snake_case()),
        "input_",
    );
    let types = graph.signature().given_inputs().iter().map(spell);
    parse_quote!(fn run<#(const #sizes: usize),*>(#(#names: #types),*) -> #output)
}

pub fn mlir(arguments: TokenStream, cpu: Cpu) -> Result<TokenStream> {
    let settings = Settings::parse(arguments, &["path", "fn", "name", "function"])?;
    let literal = path_of(&settings)?;
    let advice =
        "the signature must follow, as in `fn name(x: Tensor1<f32, 4>) -> Tensor1<f32, 4>`";
    let header = settings.header.as_ref().ok_or_else(|| error(literal, advice))?;
    let ((path, file), function) = (locate(literal)?, settings.function.as_deref());
    let computation = match StableHloModel::read(&literal.value(), &file, function) {
        _ if Linalg::recognises(&file.bytes) => {
            let module =
                Linalg::read(&file.bytes, function).map_err(|cause| error(literal, cause))?;
            Computation::Linalg(module.pinned(&fitted(module.signature(), &header.signature)?))
        }
        Ok(Some(model)) => {
            let model = Imported::new(Format::StableHlo(Box::new(model)))
                .map_err(|cause| error(literal, cause))?;
            Computation::Graph(Module::new(&[])?.trace_call(&header.signature, &model)?)
        }
        Ok(None) => {
            return Err(error(
                literal,
                "the file is bytecode that is not portable: save it as text",
            ));
        }
        Err(cause) => return Err(error(literal, cause)),
    };
    let bundle = bundle::build(&computation, &settings.variants, cpu, literal)?;
    session::function(header, &settings, bundle, &[path])
}

/// Checks a declared signature against that of a file, and gives the sizes that it pins.
fn fitted(file: &knok_run_ir::Signature, signature: &Signature) -> Result<Bindings> {
    let [inputs, outputs] = tensors_of(signature)?;
    let mut sizes = Bindings::new();
    for (kind, declared, ports) in
        [("argument", inputs, &file.inputs), ("result", outputs, &file.outputs)]
    {
        if declared.len() != ports.len() {
            let message =
                format!("the file's function has {} {kind}s, not {}", ports.len(), declared.len());
            return Err(error(signature, message));
        }
        for (place, ((tokens, declared), Port { ty, .. })) in declared.iter().zip(ports).enumerate()
        {
            let fits = |(part, size): (&Part<Dim>, &Dim)| {
                size.as_symbol().is_some() || [Part::Any, Part::Known(size.clone())].contains(part)
            };
            let alike =
                declared.element == Part::Known(ty.element) && declared.shape.len() == ty.rank();
            if !alike || !declared.shape.iter().zip(&ty.shape).all(fits) {
                let (file, declared) = (with_open_sizes(ty), declared.spelled(&Default::default()));
                return Err(error(
                    tokens,
                    format!("{kind} {place} of the file's function is {file}, not {declared}"),
                ));
            }
            for (axis, name) in ty.symbolic_axes().filter(|_| kind == "argument") {
                if let Part::Known(size) = &declared.shape[axis] {
                    sizes.extend(size.as_constant().map(|size| (name.to_owned(), size)));
                }
            }
        }
    }
    Ok(sizes)
}

fn with_open_sizes(ty: &TensorType) -> String {
    let sizes = ty
        .shape
        .iter()
        .map(|size| size.as_constant().map_or("?".to_owned(), |size| size.to_string()));
    format!("{}{}", ty.element, knok_run_ir::text::list(sizes))
}
