//! A few lines that say what an output holds.

use knok_run::Tensor;
use knok_run_ir::archive::Blob;
use serde_json::{Value, json};

use crate::ranking::{Ranked, Ranking};

const FIRST_SHOWN: usize = 8;
const ROWS_SHOWN: usize = 32;
/// A large output is read in parts, which are widened one at a time.
const PART_ELEMENTS: usize = 1 << 16;

/// With more outputs, only the first is described.
pub const MOST_IN_FULL: usize = 12;
const GROUPS_SHOWN: usize = 8;

/// The `texts` of all outputs. If they are many, the others than the first get a line for each type.
pub fn shortened(texts: &[String], summaries: &[Value]) -> String {
    if texts.len() <= MOST_IN_FULL {
        return texts.concat();
    }
    let mut groups: Vec<(&str, Vec<&Value>)> = Vec::new();
    for (text, summary) in texts.iter().zip(summaries).skip(1) {
        let ty =
            text.lines().next().and_then(|line| line.rsplit_once("\": ")).map_or("", |(_, ty)| ty);
        match groups.iter_mut().take(GROUPS_SHOWN).find(|(own, _)| *own == ty) {
            Some((_, members)) => members.push(summary),
            None => groups.push((ty, vec![summary])),
        }
    }
    let line = |(ty, members): &(&str, Vec<&Value>)| {
        let more = if members.len() > 1 {
            format!(" and {} more", members.len() - 1)
        } else {
            String::new()
        };
        format!("{:?}{more}: {ty}\n", members[0]["name"].as_str().unwrap_or_default())
    };
    let with_nan = summaries[1..].iter().filter(|own| own["nan_count"].as_u64() > Some(0)).count();
    let nan_note = if with_nan > 0 {
        format!(", and {with_nan} of the others hold NaN")
    } else {
        String::new()
    };
    let lines = String::from_iter(groups.iter().take(GROUPS_SHOWN).map(line));
    format!(
        "{}{lines}There are {} outputs{nan_note}. --json or --output NAME describes each.\n",
        texts[0],
        texts.len()
    )
}

/// The summary as text and as JSON.
pub fn summarise(name: &str, value: &knok_run::Value, ranking: &Ranking) -> (String, Value) {
    if let Some(strings) = value.as_strings() {
        let (shape, first) = (value.shape(), &strings[..strings.len().min(FIRST_SHOWN)]);
        let shown =
            Vec::from_iter(first.iter().map(|string| format!("\"{}\"", legible(string)))).join(" ");
        let more = if first.len() < strings.len() { " .." } else { "" };
        let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join(",");
        let text = format!("{name:?}: string[{sizes}]\n  values  {shown}{more}\n");
        return (
            text,
            json!({ "name": name, "element_type": "string", "shape": shape, "first": first }),
        );
    }
    if let Ok(tensor) = value.to_tensor() {
        let by_keys = value.map_keys().map(|keys| ranking.or_labels(keys.names()));
        return of_tensor(name, &tensor, by_keys.as_ref().unwrap_or(ranking));
    }
    let Some(tensors) = value.as_sequence() else {
        return (format!("{name:?}: nothing\n"), json!({ "name": name, "none": true }));
    };
    let parts = tensors
        .iter()
        .enumerate()
        .map(|(i, tensor)| of_tensor(&format!("{name}[{i}]"), tensor, ranking));
    let (texts, summaries): (Vec<_>, Vec<_>) = parts.unzip();
    let text = format!("{name:?}: a sequence of {}\n{}", tensors.len(), texts.concat());
    (text, json!({ "name": name, "sequence": summaries }))
}

fn of_tensor(name: &str, tensor: &Tensor, ranking: &Ranking) -> (String, Value) {
    let mut text = format!("{name:?}: {}\n", tensor.ty());
    let mut json = json!({ "name": name, "element_type": tensor.element_type().to_string(), "shape": tensor.shape() });
    let Some(start) = parts(tensor).next() else { return (text, json) };
    let (values, is_float) = (start.to_floats(), tensor.element_type().is_float());

    let is_complex = tensor.element_type().part().is_some();
    let first: Vec<String> = if is_complex {
        let pairs = &values.as_chunks::<2>().0[..tensor.len().min(FIRST_SHOWN)];
        json["first"] = json!(pairs);
        let sign = |y: f64| if y.is_sign_negative() { '-' } else { '+' };
        pairs
            .iter()
            .map(|&[x, y]| format!("{}{}{}i", number(x), sign(y), number(y.abs())))
            .collect()
    } else if is_float {
        json["first"] = json!(values[..values.len().min(FIRST_SHOWN)]);
        values.iter().take(FIRST_SHOWN).map(|&value| number(value)).collect()
    } else {
        let integers: Vec<i128> = start.to_integers().into_iter().take(FIRST_SHOWN).collect();
        json["first"] = json!(integers);
        integers.iter().map(i128::to_string).collect()
    };
    text += &format!(
        "  values  {}{}\n",
        first.join(" "),
        if tensor.len() > FIRST_SHOWN { " .." } else { "" }
    );

    // Complex numbers have no order, so their range is that of their magnitudes.
    let sizes = |part: Tensor| match is_complex {
        true => part.to_floats().as_chunks().0.iter().map(|&[x, y]| x.hypot(y)).collect(),
        false => part.to_floats(),
    };
    let (mut min, mut max, mut sum, mut count) = (f64::NAN, f64::NAN, 0.0, 0);
    for value in parts(tensor).flat_map(sizes).filter(|value| !value.is_nan()) {
        (min, max, sum, count) = (min.min(value), max.max(value), sum + value, count + 1);
    }
    let (mean, nans) = (sum / count as f64, tensor.len() - count);
    let nan_note = if nans > 0 { format!(", besides {nans} NaN") } else { String::new() };
    text +=
        &format!("  range   {} to {}, mean {}{nan_note}\n", number(min), number(max), number(mean));
    for (key, value) in [
        ("min", json!(min)),
        ("max", json!(max)),
        ("mean", json!(mean)),
        ("nan_count", json!(nans)),
    ] {
        json[key] = value;
    }
    add_best(&ranking.best(tensor), &mut text, &mut json);
    (text, json)
}

fn parts(tensor: &Tensor) -> impl Iterator<Item = Tensor> {
    let (element, bytes) = (tensor.element_type(), tensor.blob().bytes());
    bytes.chunks(PART_ELEMENTS * element.bytes()).filter_map(move |part| {
        let shape = vec![part.len() / element.bytes()];
        Tensor::from_blob(element, shape, Blob::new(bytes.slice_ref(part))).ok()
    })
}

fn add_best(rows: &[Vec<Ranked>], text: &mut String, json: &mut Value) {
    let words = |best: &Ranked| {
        let label = best.label.map(|label| format!(" \"{}\"", legible(label))).unwrap_or_default();
        format!("class {}{label} ({})", best.class, number(best.score))
    };
    let entry = |best: &Ranked| match best.label {
        Some(label) => json!({ "class": best.class, "label": label, "score": best.score }),
        None => json!({ "class": best.class, "score": best.score }),
    };
    let listed = |row: &[Ranked], gap: &str| Vec::from_iter(row.iter().map(words)).join(gap);
    match rows {
        [] => {}
        [row] => {
            let is_labelled = row.iter().any(|best| best.label.is_some());
            *text += &format!(
                "  top     {}\n",
                listed(row, if is_labelled { "\n          " } else { ", " })
            );
            json["top"] = row.iter().map(entry).collect();
        }
        _ => {
            for (position, row) in rows.iter().enumerate().take(ROWS_SHOWN) {
                *text += &format!("  row {position:<3} {}\n", listed(row, ", "));
            }
            text.extend((rows.len() > ROWS_SHOWN).then_some("  ..\n"));
            json["top_by_row"] =
                rows.iter().map(|row| Value::from_iter(row.iter().map(entry))).collect();
        }
    }
}

/// Unlike `escape_debug`, it keeps the accents and marks that many scripts are written with.
fn legible(label: &str) -> String {
    let shown =
        |own: char| if own.is_control() { own.escape_debug().collect() } else { own.to_string() };
    label.chars().map(shown).collect()
}

fn number(value: f64) -> String {
    match value.abs() {
        size if size.fract() == 0.0 && size < 1e9 => format!("{value}"),
        0.01..1e5 => format!("{value:.4}"),
        _ => format!("{value:.2e}"),
    }
}
