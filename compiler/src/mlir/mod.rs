//! A thin layer over melior: operations, regions, and typed handles with arithmetic operators.

mod control;
mod device;
mod dot;
mod elementwise;
mod flush;
mod index;
mod math;
mod narrow;
mod number;
mod sine;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use knok_run_ir::{Dim, ElementKind, ElementType, Fault, GraphError, Source};
use knok_run_linalg::{Diagnostic, in_context};
use knok_run_runtime::{CpuTarget, TypeEmulation};
use melior::Context;
use melior::ir::operation::{
    OperationBuilder, OperationLike, OperationMutLike, OperationPrintingFlags,
};
use melior::ir::{
    Attribute, Block, BlockLike, BlockRef, Identifier, Location, Module, Region, RegionLike, Type,
    ValueLike,
};

use melior::pass::PassManager;
use melior::pass::conversion::create_scf_to_control_flow;

use crate::gpu::Family;
use crate::{CompileError, Target};
pub(crate) use device::QUAD;
pub(crate) use dot::{MOST_NIBBLE_PRODUCTS, nibble_product};
pub(crate) use elementwise::apply;
pub(crate) use index::{Index, IntoIndex};
pub(crate) use math::{exp_of_nonpositive, scaled_exp_of_nonpositive};
pub(crate) use number::Number;

pub(crate) type Value<'c> = melior::ir::Value<'c, 'c>;

/// The module's variable that holds the CPU device.
pub(crate) const DEVICE: &str = "@device";

/// The end of a block.
pub(crate) type Place<'c> = BlockRef<'c, 'c>;

/// The generic form, since IREE's MLIR is newer and has changed some short forms.
pub(crate) fn print(module: &Module) -> Result<String, CompileError> {
    let flags =
        OperationPrintingFlags::new().print_generic_operation_form().enable_debug_info(true, false);
    let text = module.as_operation().to_string_with_flags(flags);
    text.map_err(|error| CompileError::InvalidMlir(error.to_string()))
}

/// Builds a module with `build`, verifies it, and prints it.
pub(crate) fn module<T>(
    target: &Target,
    build: impl for<'c> FnOnce(&'c Emitter<'c>) -> T,
) -> Result<(String, T), CompileError> {
    in_context(|context, diagnostics| module_in(context, diagnostics, target, build))
}

fn module_in<T>(
    context: &Context,
    diagnostics: &RefCell<Vec<Diagnostic>>,
    target: &Target,
    build: impl for<'c> FnOnce(&'c Emitter<'c>) -> T,
) -> Result<(String, T), CompileError> {
    let mut module = Module::new(Location::unknown(context));
    let (built, size_overflowed) = emit(context, &module, target, build);
    let valid = module.as_operation().verify();
    if size_overflowed {
        let message = "a size is too large or too complex to compile: pin some of its symbols";
        return Err(GraphError::new(&Source::default(), message)
            .with_fault(Fault::SizeOverflow)
            .into());
    }
    if !valid {
        let lines =
            diagnostics.take().into_iter().map(|own| format!("{}: {}", own.location, own.message));
        return Err(CompileError::InvalidMlir(Vec::from_iter(lines).join("; ")));
    }
    if target.has_own_launches() {
        finish_host_code(context, &mut module)?;
    }
    let text = print(&module)?;
    // The one attribute that IREE's MLIR spells in another way.
    Ok((if target.is_gpu() { text.replace("#gpu<dim x>", "#gpu.dim<x>") } else { text }, built))
}

/// What `build` gives, and whether a size overflowed.
fn emit<T>(
    context: &Context,
    module: &Module,
    target: &Target,
    build: impl for<'c> FnOnce(&'c Emitter<'c>) -> T,
) -> (T, bool) {
    let emitter = Emitter {
        cpu: target.cpu(),
        gpu: Family::of(&target.machine),
        is_algebraic: target.cpu().is_none(),
        emulation: target.machine.emulation(),
        context,
        top: module.body(),
        block: Cell::new(module.body()),
        location: Cell::new(Location::unknown(context)),
        function: RefCell::new(Function::new(module.body(), Symbols::Arguments(0))),
        types: RefCell::default(),
        known_indices: RefCell::default(),
        operations: Cell::new(0),
        size_overflowed: Cell::new(false),
    };
    (build(&emitter), emitter.size_overflowed.get())
}

/// Does what IREE's first phases would, since they may be skipped.
fn finish_host_code(context: &Context, module: &mut Module) -> Result<(), CompileError> {
    let device = Attribute::parse(context, &format!("#hal.device.affinity<{DEVICE}>"));
    let device = device.expect("it is an attribute");
    module.as_operation_mut().set_attribute("stream.affinity.default", device);
    // IREE overlooks what an `scf` region stores in a variable, but not what a block does.
    let passes = PassManager::new(context);
    passes.enable_verifier(false);
    passes.nested_under("func.func").add_pass(create_scf_to_control_flow());
    passes.run(module).map_err(|error| CompileError::InvalidMlir(error.to_string()))
}

/// Appends operations to the current block.
pub(crate) struct Emitter<'c> {
    pub cpu: Option<&'static CpuTarget>,
    pub gpu: Option<&'static Family>,
    /// Whether floats are simplified as if they were real numbers, as by GPU drivers and IREE's
    /// interpreter. `(x + c) - c` is then `x`, and every float equals itself.
    is_algebraic: bool,
    pub emulation: TypeEmulation,
    context: &'c Context,
    top: BlockRef<'c, 'c>,
    block: Cell<BlockRef<'c, 'c>>,
    location: Cell<Location<'c>>,
    function: RefCell<Function<'c>>,
    types: RefCell<HashMap<String, Type<'c>>>,
    /// The index arithmetic of each open region. Repeating it would double the time of a compile.
    known_indices: RefCell<Vec<HashMap<index::Expression, Value<'c>>>>,
    operations: Cell<usize>,
    /// Whether a size that a lowering derived was past what a `Dim` holds.
    size_overflowed: Cell<bool>,
}

/// What is shared within a region that cannot see the values around it.
struct Function<'c> {
    entry: BlockRef<'c, 'c>,
    constants: HashMap<String, Value<'c>>,
    symbols: Vec<(String, Value<'c>)>,
    /// What a GPU kernel is passed, and the memory of those that are no push constants.
    sizes: Vec<(Dim, Value<'c>)>,
    spilled: Option<Value<'c>>,
    hidden_zero: Option<Value<'c>>,
    source: Symbols,
}

/// How a function gets the sizes of the symbols that it does not bind itself.
#[derive(Clone, Copy)]
pub(crate) enum Symbols {
    /// From this position on.
    Arguments(usize),
    /// Two 32-bit words for each, the low one first.
    PushConstants,
    /// The host evaluates whole sizes, which are arguments from `first` on. Those past the `passed` come in a buffer.
    Sizes { first: usize, passed: usize },
}

impl<'c> Function<'c> {
    fn new(entry: BlockRef<'c, 'c>, source: Symbols) -> Self {
        let (constants, symbols, sizes) = Default::default();
        Self { entry, constants, symbols, sizes, spilled: None, hidden_zero: None, source }
    }
}

/// A region that sees nothing around it.
pub(crate) struct Isolated<'c> {
    pub region: Region<'c>,
    /// Its arguments, with those that were added while it was built.
    pub arguments: Vec<Type<'c>>,
    /// The symbols that it uses, in order.
    pub symbols: Vec<String>,
    /// With [`Symbols::Sizes`], those take their place.
    pub sizes: Vec<Dim>,
    pub operations: usize,
}

/// An operation that is being described.
#[must_use]
pub(crate) struct Pending<'c> {
    e: &'c Emitter<'c>,
    builder: OperationBuilder<'c>,
}

impl<'c> Pending<'c> {
    /// `text` is in MLIR's syntax. It never holds anything from a model but numbers.
    pub fn attribute(self, name: &str, text: &str) -> Self {
        let value = Attribute::parse(self.e.context, text);
        self.built_attribute(name, value.unwrap_or_else(|| panic!("{text} is no MLIR attribute")))
    }

    pub fn built_attribute(self, name: &str, value: Attribute<'c>) -> Self {
        Self {
            builder: self.builder.add_attributes(&[(Identifier::new(self.e.context, name), value)]),
            ..self
        }
    }

    /// How many operands each of the operation's operand lists takes.
    pub fn segments(self, sizes: &[usize]) -> Self {
        self.attribute("operandSegmentSizes", &array("i32", sizes))
    }

    pub fn region(self, region: Region<'c>) -> Self {
        Self { builder: self.builder.add_regions([region]), ..self }
    }

    pub fn results(self, types: &[Type<'c>]) -> Vec<Value<'c>> {
        let operation =
            self.builder.add_results(types).build().expect("only type inference can fail");
        self.e.operations.update(|count| count + 1);
        self.e.block.get().append_operation(operation).results().map(Into::into).collect()
    }

    pub fn result(self, ty: Type<'c>) -> Value<'c> {
        self.results(&[ty])[0]
    }

    /// Adds an operation that has no results.
    pub fn done(self) {
        self.results(&[]);
    }
}

/// MLIR's `array<i64: 1, 2>`.
pub(crate) fn array(element: &str, items: &[impl ToString]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    format!("array<{element}{}{}>", if items.is_empty() { "" } else { ": " }, items.join(", "))
}

/// How an element is stored in a tensor. A `bool` takes a byte, and integers have no sign.
///
/// A `bf16` or narrower float is stored as its bits, since IREE cannot link LLVM's conversions.
pub(crate) fn storage_name(element: ElementType) -> String {
    let native = matches!(element, ElementType::F16 | ElementType::F32 | ElementType::F64);
    if native { element.to_string() } else { format!("i{}", element.bits()) }
}

/// The type that has the bits of a stored element.
pub(crate) fn stored_element(element: ElementType) -> ElementType {
    if element == ElementType::Bool { ElementType::U8 } else { element }
}

pub(crate) fn types_of<'c>(values: &[melior::ir::Value<'c, '_>]) -> Vec<Type<'c>> {
    values.iter().map(ValueLike::r#type).collect()
}

impl<'c> Emitter<'c> {
    /// melior keeps a pointer to `name` without borrowing it.
    pub fn op(&'c self, name: &'static str, operands: &[Value<'c>]) -> Pending<'c> {
        Pending {
            e: self,
            builder: OperationBuilder::new(name, self.location.get()).add_operands(operands),
        }
    }

    /// A call of one of LLVM's intrinsics.
    pub fn intrinsic(&'c self, name: &str, operands: &[Value<'c>]) -> Pending<'c> {
        let call =
            self.op("llvm.call_intrinsic", operands).attribute("intrin", &format!("\"{name}\""));
        call.attribute("op_bundle_sizes", &array("i32", &[0; 0])).segments(&[operands.len(), 0])
    }

    pub fn ty(&self, text: &str) -> Type<'c> {
        let parse =
            || Type::parse(self.context, text).unwrap_or_else(|| panic!("{text} is no MLIR type"));
        *self.types.borrow_mut().entry(text.to_owned()).or_insert_with(parse)
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    pub fn is_interpreted(&self) -> bool {
        self.is_algebraic && !self.is_gpu()
    }

    /// [`storage_name`] on this device.
    pub fn storage(&self, element: ElementType) -> String {
        storage_name(self.emulation.held(element))
    }

    /// The type in which this device does the arithmetic of `element`.
    pub fn computed(&self, element: ElementType) -> ElementType {
        match element.kind() {
            ElementKind::Signed if self.emulation.pads(element) => ElementType::I32,
            ElementKind::Bool => element,
            _ => self.emulation.held(element.accumulator()),
        }
    }

    /// Names the operations that follow. MLIR's printer escapes the name. IREE keeps `line` with the
    /// dispatches that it makes of them.
    pub fn locate(&self, source: &Source, line: Option<usize>) {
        let place = line.map(|line| Location::new(self.context, "", line, 0));
        let place = place.unwrap_or_else(|| Location::unknown(self.context));
        let name = source.name().filter(|name| !name.is_empty());
        self.location.set(name.map_or(place, |name| Location::name(self.context, name, place)));
    }

    /// A region of one block. `body` gets its arguments, and must end it with a terminator.
    pub fn region(&self, arguments: &[Type<'c>], body: impl FnOnce(&[Value<'c>])) -> Region<'c> {
        let region = Region::new();
        let location = self.location.get();
        let block = region.append_block(Block::new(
            &arguments.iter().map(|&ty| (ty, location)).collect::<Vec<_>>(),
        ));
        let outer = self.block.replace(block);
        self.known_indices.borrow_mut().push(HashMap::new());
        body(&block_arguments(block));
        self.known_indices.borrow_mut().pop();
        self.block.set(outer);
        self.location.set(location);
        region
    }

    pub fn isolated(
        &self,
        arguments: &[Type<'c>],
        source: Symbols,
        body: impl FnOnce(&[Value<'c>]),
    ) -> Isolated<'c> {
        let (mut finished, before) = ((Vec::new(), Vec::new(), Vec::new()), self.operations.get());
        let region = self.region(arguments, |values| {
            let outer = self.function.replace(Function::new(self.block.get(), source));
            body(values);
            let inner = self.function.replace(outer);
            let symbols = inner.symbols.into_iter().map(|(name, _)| name).collect();
            let sizes = inner.sizes.into_iter().map(|(size, _)| size).collect();
            finished = (types_of(&block_arguments(inner.entry)), symbols, sizes);
        });
        Isolated {
            region,
            arguments: finished.0,
            symbols: finished.1,
            sizes: finished.2,
            operations: self.operations.get() - before,
        }
    }

    pub fn function(&'c self, name: &str, body: Isolated<'c>, results: &[Type<'c>]) -> Pending<'c> {
        let ty = melior::ir::r#type::FunctionType::new(self.context, &body.arguments, results);
        self.op("func.func", &[])
            .attribute("sym_name", &format!("\"{name}\""))
            .built_attribute(
                "function_type",
                melior::ir::attribute::TypeAttribute::new(ty.into()).into(),
            )
            .region(body.region)
    }

    /// Runs `body` at the top level of the module.
    pub fn at_top<T>(&self, body: impl FnOnce() -> T) -> T {
        self.at(self.top, body)
    }

    /// Runs `body` in the first block of the function, before any region that is still open.
    pub fn at_entry<T>(&self, body: impl FnOnce() -> T) -> T {
        let entry = self.function.borrow().entry;
        self.at(entry, body)
    }

    pub fn here(&self) -> Place<'c> {
        self.block.get()
    }

    pub fn at<T>(&self, place: Place<'c>, body: impl FnOnce() -> T) -> T {
        let outer = self.block.replace(place);
        let result = body();
        self.block.set(outer);
        result
    }

    /// Appends an argument to the current function.
    pub fn add_argument(&self, ty: Type<'c>) -> Value<'c> {
        self.function.borrow().entry.add_argument(ty, self.location.get())
    }

    /// A constant at the start of the current function, made once for each `key`.
    pub fn constant_with(
        &self,
        key: String,
        ty: Type<'c>,
        value: impl FnOnce() -> Attribute<'c>,
    ) -> Value<'c> {
        let mut function = self.function.borrow_mut();
        let entry = function.entry;
        *function.constants.entry(key).or_insert_with(|| {
            let operation =
                OperationBuilder::new("arith.constant", Location::unknown(self.context))
                    .add_attributes(&[(Identifier::new(self.context, "value"), value())])
                    .add_results(&[ty])
                    .build()
                    .expect("only type inference can fail");
            entry.insert_operation(0, operation).result(0).expect("a constant has a result").into()
        })
    }

    fn constant(&self, literal: &str, ty: &str) -> Value<'c> {
        let text = format!("{literal} : {ty}");
        let parse = || {
            Attribute::parse(self.context, &text).unwrap_or_else(|| panic!("{text} is no constant"))
        };
        self.constant_with(text.clone(), self.ty(ty), parse)
    }

    pub fn bind_symbol(&self, name: &str, size: Value<'c>) {
        self.function.borrow_mut().symbols.push((name.to_owned(), size));
    }

    pub fn has_symbol(&self, name: &str) -> bool {
        self.function.borrow().symbols.iter().any(|(known, _)| known == name)
    }

    /// [`Self::region`] for a body that binds symbols of its own.
    pub fn scope(&self, arguments: &[Type<'c>], body: impl FnOnce(&[Value<'c>])) -> Region<'c> {
        let outer = self.function.borrow().symbols.len();
        let region = self.region(arguments, body);
        self.function.borrow_mut().symbols.truncate(outer);
        region
    }

    fn symbol(&'c self, name: &str) -> Value<'c> {
        let function = self.function.borrow_mut();
        if let Some((_, size)) = function.symbols.iter().find(|(known, _)| known == name) {
            return *size;
        }
        let (entry, source, number) = (function.entry, function.source, function.symbols.len());
        drop(function);
        let size = match source {
            Symbols::Arguments(first) | Symbols::Sizes { first, .. } => {
                entry.insert_argument(first + number, self.ty("index"), self.location.get())
            }
            Symbols::PushConstants => self.at(entry, || self.push_constant(number)),
        };
        self.bind_symbol(name, size);
        size
    }

    fn push_constant(&'c self, number: usize) -> Value<'c> {
        let layout = format!("#hal.pipeline.layout<constants = {}, bindings = []>", 2 * number + 2);
        let [low, high] = [0, 1].map(|half| {
            let load = self.op("hal.interface.constant.load", &[]).attribute("layout", &layout);
            let word = load.attribute("ordinal", &format!("{} : index", 2 * number + half));
            self.number(word.result(self.ty("i32")), ElementType::U32, 1).convert(ElementType::I64)
        });
        (low | high.binary("arith.shli", 32)).to_index().value()
    }
}

fn block_arguments<'c>(block: BlockRef<'c, 'c>) -> Vec<Value<'c>> {
    (0..block.argument_count())
        .filter_map(|position| block.argument(position).ok())
        .map(Into::into)
        .collect()
}
