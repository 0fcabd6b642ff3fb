//! A few lines that say what an output holds.

use knok_run::Tensor;
use serde_json::{Value, json};

const FIRST_SHOWN: usize = 8;
const TOP_SHOWN: usize = 3;

/// The summary as text and as JSON.
pub fn summarise(name: &str, value: &knok_run::Value) -> (String, Value) {
    if let Ok(tensor) = value.to_tensor() {
        return of_tensor(name, &tensor);
    }
    let Some(tensors) = value.as_sequence() else {
        return (format!("{name:?}: nothing\n"), json!({ "name": name, "none": true }));
    };
    let parts =
        tensors.iter().enumerate().map(|(i, tensor)| of_tensor(&format!("{name}[{i}]"), tensor));
    let (texts, summaries): (Vec<_>, Vec<_>) = parts.unzip();
    let text = format!("{name:?}: a sequence of {}\n{}", tensors.len(), texts.concat());
    (text, json!({ "name": name, "sequence": summaries }))
}

fn of_tensor(name: &str, tensor: &Tensor) -> (String, Value) {
    let (values, is_float) = (tensor.to_floats(), tensor.element_type().is_float());
    let mut text = format!("{name:?}: {}\n", tensor.ty());
    let mut json = json!({ "name": name, "element_type": tensor.element_type().to_string(), "shape": tensor.shape() });
    if values.is_empty() {
        return (text, json);
    }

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
        let integers: Vec<i128> = tensor.to_integers().into_iter().take(FIRST_SHOWN).collect();
        json["first"] = json!(integers);
        integers.iter().map(i128::to_string).collect()
    };
    text += &format!(
        "  values  {}{}\n",
        first.join(" "),
        if tensor.len() > FIRST_SHOWN { " .." } else { "" }
    );

    // Complex numbers have no order, so their range is that of their magnitudes.
    let values = if is_complex {
        values.as_chunks().0.iter().map(|&[x, y]| x.hypot(y)).collect()
    } else {
        values
    };
    let numbers = || values.iter().copied().filter(|value| !value.is_nan());
    let nans = values.len() - numbers().count();
    let (min, max) = (numbers().fold(f64::NAN, f64::min), numbers().fold(f64::NAN, f64::max));
    let mean = numbers().sum::<f64>() / (values.len() - nans) as f64;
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

    // One row of floats is what a classifier gives.
    if is_float && nans == 0 && matches!(tensor.shape(), [1, (2..)] | [1, (2..), 1, 1]) {
        let mut ranked: Vec<(usize, f64)> = values.iter().copied().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(TOP_SHOWN);
        let classes: Vec<String> = ranked
            .iter()
            .map(|&(class, score)| format!("class {class} ({})", number(score)))
            .collect();
        text += &format!("  top     {}\n", classes.join(", "));
        json["top"] =
            ranked.iter().map(|(class, score)| json!({ "class": class, "score": score })).collect();
    }
    (text, json)
}

fn number(value: f64) -> String {
    match value.abs() {
        size if size.fract() == 0.0 && size < 1e9 => format!("{value}"),
        0.01..1e5 => format!("{value:.4}"),
        _ => format!("{value:.2e}"),
    }
}
