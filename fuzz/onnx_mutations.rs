//! Changes that keep a model a valid message, and so reach its operators.

use fastrand::Rng;
use onnx_protobuf::{GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto};
use protobuf::Message;

pub fn mutate(bytes: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut model = ModelProto::parse_from_bytes(bytes).ok()?;
    let random = &mut Rng::with_seed(seed.into());
    match random.u8(..20) {
        0 => pick(&mut model.opset_import, random)?.version = random.i64(1..30),
        _ => change_graph(model.graph.as_mut()?, random)?,
    }
    model.write_to_bytes().ok()
}

fn pick<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    random.choice(items)
}

fn number(random: &mut Rng) -> i64 {
    match random.u8(..8) {
        0 => [i64::MIN, i64::MAX, -i64::MAX, i32::MAX.into(), i32::MIN.into()][random.usize(..5)],
        1 | 2 => 1 << random.u32(..63),
        _ => random.i64(-3..6),
    }
}

fn change_list<T: Default>(list: &mut Vec<T>, random: &mut Rng, set: impl Fn(&mut T, &mut Rng)) {
    match random.u8(..6) {
        0 => return drop(list.pop()),
        1 => list.push(T::default()),
        _ => {}
    }
    if let Some(item) = pick(list, random) {
        set(item, random);
    }
}

fn change_graph(graph: &mut GraphProto, random: &mut Rng) -> Option<()> {
    let given = graph.node.iter().flat_map(|node| &node.output);
    let names = Vec::from_iter(given.chain(graph.input.iter().map(|input| &input.name)).cloned());
    match random.u8(..10) {
        0..3 => change_input(pick(&mut graph.input, random)?, random),
        3 => {
            let input = pick(&mut graph.input, random)?;
            graph.initializer.push(as_constant(input, random)?);
        }
        4 | 5 => change_tensor(pick(&mut graph.initializer, random)?, random),
        _ => change_node(pick(&mut graph.node, random)?, &names, random)?,
    }
    Some(())
}

fn change_input(input: &mut ValueInfoProto, random: &mut Rng) {
    let ty = input.type_.mut_or_insert_default().mut_tensor_type();
    if random.u8(..6) == 0 {
        return ty.elem_type = random.i32(1..27);
    }
    change_list(&mut ty.shape.mut_or_insert_default().dim, random, |size, random| {
        match random.u8(..4) {
            0 => size.set_dim_param(random.char('a'..'d').into()),
            _ => size.set_dim_value(number(random)),
        }
    });
}

/// Shapes, axes and counts matter most where they are constants.
fn as_constant(input: &ValueInfoProto, random: &mut Rng) -> Option<TensorProto> {
    let ty = input.type_.tensor_type();
    let dims = Vec::from_iter(ty.shape.dim.iter().map(|size| size.dim_value()));
    let count = dims.iter().try_fold(1_i64, |count, &size| count.checked_mul(size));
    let values = Vec::from_iter((0..count.filter(|&count| count <= 64)?).map(|_| number(random)));
    let mut tensor = TensorProto {
        name: input.name.clone(),
        dims,
        data_type: ty.elem_type,
        ..Default::default()
    };
    match ty.elem_type {
        1 => tensor.float_data = values.iter().map(|&value| value as f32).collect(),
        7 => tensor.int64_data = values,
        _ => tensor.int32_data = values.iter().map(|&value| value as i32).collect(),
    }
    Some(tensor)
}

fn change_tensor(tensor: &mut TensorProto, random: &mut Rng) {
    let value = number(random);
    if let Some(word) = pick(tensor.raw_data.as_chunks_mut().0, random) {
        *word = value.to_le_bytes();
    } else if let Some(own) = pick(&mut tensor.float_data, random) {
        *own = [value as f32, 1.0 / value as f32, f32::NAN][random.usize(..3)];
    } else if tensor.data_type == 7 {
        change_list(&mut tensor.int64_data, random, |own, _| *own = value);
        if let [length] = &mut tensor.dims[..] {
            *length = tensor.int64_data.len() as i64;
        }
    }
}

fn change_node(node: &mut NodeProto, names: &[String], random: &mut Rng) -> Option<()> {
    if random.u8(..4) == 0 {
        let name = random.choice(names)?;
        change_list(&mut node.input, random, |input, _| input.clone_from(name));
        return Some(());
    }
    let attribute = pick(&mut node.attribute, random)?;
    match (attribute.g.as_mut(), attribute.t.as_mut()) {
        (Some(graph), _) => change_graph(graph, random)?,
        (_, Some(tensor)) => change_tensor(tensor, random),
        _ if attribute.ints.is_empty() => {
            (attribute.i, attribute.f) = (number(random), number(random) as f32)
        }
        _ => change_list(&mut attribute.ints, random, |own, random| *own = number(random)),
    }
    Some(())
}
