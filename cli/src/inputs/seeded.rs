//! Inputs that are made from a seed, for trying a model out.

use anyhow::{Context, Result, ensure};
use knok_run::{Limit, Port, Tensor, Value};
use knok_run_ir::Bindings;

/// A size for each symbol, and the notes on those that `pinned` leaves open.
pub fn usual_sizes(ports: &[Port], pinned: &[(String, usize)]) -> (Bindings, Vec<String>) {
    let symbols = ports.iter().flat_map(|port| &port.ty.shape).flat_map(|size| size.symbols());
    // With an empty KV cache, a decoder's other lengths of one agree.
    let usual = |name: String| {
        let size = i64::from(!Port::is_cache_length(&name));
        (name, size)
    };
    let mut sizes: Bindings = symbols.map(usual).collect();
    let open = [1, 0].map(|size| {
        let is_open =
            |name: &&String| sizes[*name] == size && pinned.iter().all(|pin| pin.0 != **name);
        (size, sizes.keys().filter(is_open).map(|name| format!("{name:?}")).collect::<Vec<_>>())
    });
    sizes.extend(pinned.iter().map(|(name, size)| (name.clone(), *size as i64)));
    let note = |(size, names): &(i64, Vec<String>)| {
        format!("using a size of {size} for {}; --dim NAME=N sets another", names.join(", "))
    };
    (sizes, open.iter().filter(|(_, names)| !names.is_empty()).map(note).collect())
}

pub fn make(ports: &[Port], sizes: &Bindings, seed: u64) -> Result<Vec<(String, Value)>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let make = |port: &Port| {
        let ty = port.ty.substitute(sizes);
        let shape = ty
            .static_shape()
            .with_context(|| format!("input {:?} has the type {ty}", port.name))?;
        let count = Tensor::checked_len(&shape)? * ty.element.part().map_or(1, |_| 2);
        let limit = Limit::FoldedElements;
        ensure!(count <= limit.get(), "a seeded input {:?} of {ty} is past {limit}", port.name);
        if port.is_strings() {
            let strings = (0..count).map(|_| random.u8(0..2).to_string());
            return Ok((port.name.clone(), Value::strings(shape, strings)?));
        }
        // Zero and one are valid for nearly any index, mask or flag.
        let draw = |_| {
            if ty.in_parts().element.is_float() {
                2.0 * random.f64() - 1.0
            } else {
                f64::from(random.u8(0..2))
            }
        };
        let tensor =
            super::aligned(&Tensor::from_floats(ty.element, &shape, (0..count).map(draw))?)?;
        Ok((
            port.name.clone(),
            if port.is_sequence() { Value::sequence([tensor]) } else { tensor.into() },
        ))
    };
    ports.iter().filter(|port| !port.has_default()).map(make).collect()
}
