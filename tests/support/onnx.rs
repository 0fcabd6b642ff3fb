//! Writes ONNX models with an encoder that shares no code with the importer.

use std::path::{Path, PathBuf};

use knok_run::{ElementType, Model, Session, Tensor};
use onnx_protobuf::attribute_proto::AttributeType;
use onnx_protobuf::tensor_shape_proto::Dimension;
use onnx_protobuf::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto, TypeProto, ValueInfoProto,
};
use protobuf::Message;

pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    Floats(&'a [f32]),
    Text(&'a str),
    Texts(&'a [&'a str]),
    Graph(&'a Onnx),
    /// The integer attribute of this name in the call of the function.
    OfCall(&'a str),
}

/// A model under construction. Each node is named after its first output.
#[derive(Clone)]
pub struct Onnx {
    pub graph: GraphProto,
    functions: Vec<FunctionProto>,
    opset: i64,
}

fn type_code(element: ElementType) -> i32 {
    let names =
        "- f32 u8 i8 u16 i16 i32 i64 - bool f16 f64 u32 u64 c64 c128 bf16 f8e4m3fn - - - u4 i4";
    names.split(' ').position(|name| name == element.to_string()).unwrap() as i32
}

pub fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: type_code(tensor.element_type()),
        raw_data: tensor.as_bytes().to_vec(),
        ..Default::default()
    }
}

impl Onnx {
    pub fn new(opset: i64) -> Self {
        Self { graph: GraphProto::new(), functions: Vec::new(), opset }
    }

    pub fn input(mut self, name: &str, ty: &str) -> Self {
        let (ty, mut info) =
            (super::ty(ty), ValueInfoProto { name: name.to_owned(), ..Default::default() });
        let tensor = info.type_.mut_or_insert_default().mut_tensor_type();
        tensor.elem_type = type_code(ty.element);
        let shape = tensor.shape.mut_or_insert_default();
        for size in &ty.shape {
            let mut dimension = Dimension::new();
            match size.as_symbol() {
                Some(symbol) => dimension.set_dim_param(symbol.to_owned()),
                None => dimension.set_dim_value(size.as_constant().unwrap()),
            }
            shape.dim.push(dimension);
        }
        self.graph.input.push(info);
        self
    }

    /// Makes the last input a sequence of what it was.
    pub fn in_sequence(self) -> Self {
        self.wrap_input(|outer, inner| outer.mut_sequence_type().elem_type = Some(inner).into())
    }

    pub fn optional(self) -> Self {
        self.wrap_input(|outer, inner| outer.mut_optional_type().elem_type = Some(inner).into())
    }

    pub fn of_strings(self) -> Self {
        self.wrap_input(|outer, inner| {
            *outer = inner;
            outer.mut_tensor_type().elem_type = 8;
        })
    }

    pub fn of_any_rank(self) -> Self {
        self.wrap_input(|outer, inner| {
            outer.mut_tensor_type().elem_type = inner.tensor_type().elem_type
        })
    }

    fn wrap_input(mut self, wrap: impl FnOnce(&mut TypeProto, TypeProto)) -> Self {
        let ty = &mut self.graph.input.last_mut().unwrap().type_;
        let inner = ty.take().unwrap();
        wrap(ty.mut_or_insert_default(), inner);
        self
    }

    /// Inputs with no declared type, as those of functions and bodies are.
    pub fn parameters(mut self, names: &str) -> Self {
        self.graph.input.extend(names.split(", ").map(named));
        self
    }

    /// Defines `local.NAME`.
    pub fn function(mut self, name: &str, body: &Onnx) -> Self {
        let names = |ports: &[ValueInfoProto]| ports.iter().map(|port| port.name.clone()).collect();
        self.functions.push(FunctionProto {
            name: name.to_owned(),
            domain: "local".to_owned(),
            input: names(&body.graph.input),
            output: names(&body.graph.output),
            node: body.graph.node.clone(),
            opset_import: body.opsets(),
            ..Default::default()
        });
        self
    }

    pub fn constant(self, name: &str, tensor: Tensor) -> Self {
        self.initializer(tensor_proto(name, &tensor))
    }

    pub fn list(self, name: &str, values: &[i64]) -> Self {
        self.constant(name, super::list(values))
    }

    pub fn initializer(mut self, tensor: TensorProto) -> Self {
        self.graph.initializer.push(tensor);
        self
    }

    /// Adds a node written as `y = Add(a, b)` or `y, z = domain.Op(a, , c)`.
    pub fn node(mut self, text: &str, attributes: &[(&str, Attribute)]) -> Self {
        let (outputs, call) = text.split_once(" = ").unwrap();
        let (operator, inputs) = call.strip_suffix(')').unwrap().split_once('(').unwrap();
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let names = |list: &str| {
            list.split_terminator(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>()
        };
        self.graph.node.push(NodeProto {
            name: names(outputs).into_iter().find(|name| !name.is_empty()).unwrap(),
            op_type: operator.to_owned(),
            domain: domain.to_owned(),
            input: names(inputs),
            output: names(outputs),
            attribute: attributes.iter().map(|(name, value)| attribute(name, value)).collect(),
            ..Default::default()
        });
        self
    }

    /// Adds nodes that have no attributes, with `;` between them.
    pub fn nodes(self, text: &str) -> Self {
        text.split(';').fold(self, |model, node| model.node(node.trim(), &[]))
    }

    /// Adds outputs, with `, ` between them.
    pub fn output(mut self, names: &str) -> Self {
        self.graph.output.extend(names.split(", ").map(named));
        self
    }

    fn opsets(&self) -> Vec<OperatorSetIdProto> {
        let opset = |(domain, version): (&str, i64)| OperatorSetIdProto {
            domain: domain.to_owned(),
            version,
            ..Default::default()
        };
        [("", self.opset), ("com.microsoft", 1), ("local", 1)].map(opset).into()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let model = ModelProto {
            ir_version: 8,
            graph: Some(self.graph.clone()).into(),
            opset_import: self.opsets(),
            functions: self.functions.clone(),
            ..Default::default()
        };
        model.write_to_bytes().unwrap()
    }

    pub fn import(&self) -> knok_run::Result<Model> {
        knok_run::import_onnx_bytes(self.bytes())
    }

    pub fn save(&self, folder: &Path) -> PathBuf {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("model.onnx"), self.bytes()).unwrap();
        folder.join("model.onnx")
    }

    #[track_caller]
    pub fn evaluate(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.import().unwrap().graph().unwrap().evaluate(inputs).unwrap()
    }

    #[track_caller]
    pub fn session(&self) -> Session {
        self.import().unwrap().compile_with(&super::options()).unwrap()
    }

    /// A session that cannot compile again.
    #[track_caller]
    pub fn bundled(&self) -> Session {
        let folder = tempfile::tempdir().unwrap();
        let (path, backends) = (folder.path().join("model.knok"), [knok_run::Backend::LlvmCpu]);
        self.import().unwrap().save_bundle(&path, &backends, &super::options()).unwrap();
        Session::load_with(path, &super::options()).unwrap()
    }

    /// Checks the compiled model, by default and as it is compiled for each shape.
    #[track_caller]
    pub fn assert_runs(&self, inputs: &[Tensor], expected: &[Tensor]) {
        assert_eq!(run(&self.session(), inputs), expected);
        let pinned =
            self.import().unwrap().compile_with(&super::options().symbolic(false)).unwrap();
        assert_eq!(run(&pinned, inputs), expected, "compiled for these shapes");
    }

    /// Checks the evaluator and the code for all shapes too.
    #[track_caller]
    pub fn assert_gives(&self, inputs: &[Tensor], expected: &[Tensor]) {
        assert_eq!(self.evaluate(inputs), expected, "in the evaluator");
        self.assert_runs(inputs, expected);
        let symbolic =
            self.import().unwrap().compile_with(&super::options().symbolic(true)).unwrap();
        assert_eq!(run(&symbolic, inputs), expected, "with symbolic sizes");
    }
}

#[track_caller]
pub fn run(session: &Session, inputs: &[Tensor]) -> Vec<Tensor> {
    let outputs = session.run_in_order(inputs).unwrap();
    outputs.iter().map(|(_, value)| value.to_tensor().unwrap()).collect()
}

fn named(name: &str) -> ValueInfoProto {
    ValueInfoProto { name: name.to_owned(), ..Default::default() }
}

fn attribute(name: &str, value: &Attribute) -> AttributeProto {
    let of = |kind: AttributeType| AttributeProto {
        name: name.to_owned(),
        type_: kind.into(),
        ..Default::default()
    };
    match *value {
        Attribute::Int(i) => AttributeProto { i, ..of(AttributeType::INT) },
        Attribute::Ints(ints) => AttributeProto { ints: ints.to_vec(), ..of(AttributeType::INTS) },
        Attribute::Float(f) => AttributeProto { f, ..of(AttributeType::FLOAT) },
        Attribute::Floats(floats) => {
            AttributeProto { floats: floats.to_vec(), ..of(AttributeType::FLOATS) }
        }
        Attribute::Text(text) => AttributeProto { s: text.into(), ..of(AttributeType::STRING) },
        Attribute::Texts(texts) => {
            let strings = texts.iter().map(|&text| text.into()).collect();
            AttributeProto { strings, ..of(AttributeType::STRINGS) }
        }
        Attribute::OfCall(name) => {
            AttributeProto { ref_attr_name: name.to_owned(), ..of(AttributeType::INT) }
        }
        Attribute::Graph(model) => {
            AttributeProto { g: Some(model.graph.clone()).into(), ..of(AttributeType::GRAPH) }
        }
    }
}

/// A transformer layer as PyTorch exports one: shapes computed in the graph, and attention, layer
/// norm and GELU taken apart. It has 2 heads of size 4, and takes `x` and `mask`.
pub fn exported_transformer_layer() -> Onnx {
    use Attribute::{Int, Ints};
    let mut model =
        Onnx::new(13).input("x", "f32[batch,length,8]").input("mask", "i64[batch,length]");
    for (seed, name) in ["wq", "wk", "wv", "wo"].into_iter().enumerate() {
        model = model.constant(name, super::noise(&[8, 8], seed as u64));
    }
    let scalars = [
        ("one", 1.0),
        ("two", 2.0),
        ("half", 0.5),
        ("root", std::f32::consts::SQRT_2),
        ("lowest", f32::MIN),
        ("epsilon", 1e-5),
    ];
    for (name, value) in scalars {
        model = model.constant(name, Tensor::scalar(value));
    }
    model
        .constant("gain", super::noise(&[8], 7))
        .list("outer", &[0, 1])
        .list("heads", &[2, -1])
        .list("middle", &[1, 2])
        .nodes("shape = Shape(x); leading = Gather(shape, outer)")
        .node("split = Concat(leading, heads)", &[("axis", Int(0))])
        .nodes("q0 = MatMul(x, wq); k0 = MatMul(x, wk); v0 = MatMul(x, wv)")
        .nodes("q1 = Reshape(q0, split); k1 = Reshape(k0, split); v1 = Reshape(v0, split)")
        .node("q = Transpose(q1)", &[("perm", Ints(&[0, 2, 1, 3]))])
        .node("k = Transpose(k1)", &[("perm", Ints(&[0, 2, 3, 1]))])
        .node("v = Transpose(v1)", &[("perm", Ints(&[0, 2, 1, 3]))])
        .node("m0 = Cast(mask)", &[("to", Int(1))])
        .nodes("m1 = Unsqueeze(m0, middle); m2 = Sub(one, m1); m3 = Mul(m2, lowest)")
        .nodes("s0 = MatMul(q, k); s1 = Div(s0, two); s2 = Add(s1, m3); p = Softmax(s2); a0 = MatMul(p, v)")
        .node("a1 = Transpose(a0)", &[("perm", Ints(&[0, 2, 1, 3]))])
        .nodes("a2 = Reshape(a1, shape); r = Add(a2, x)")
        .node("mean = ReduceMean(r)", &[("axes", Ints(&[-1]))])
        .nodes("centred = Sub(r, mean); squares = Pow(centred, two)")
        .node("variance = ReduceMean(squares)", &[("axes", Ints(&[-1]))])
        .nodes("n0 = Add(variance, epsilon); n1 = Sqrt(n0); n2 = Div(centred, n1); n = Mul(n2, gain)")
        .nodes("h = MatMul(n, wo); g0 = Div(h, root); g1 = Erf(g0); g2 = Add(g1, one); g3 = Mul(h, g2); y = Mul(g3, half)")
        .output("y")
}
