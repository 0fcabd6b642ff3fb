//! Changes of the element type.

use knok_run_ir::ElementType::{self, F8E8M0, F32, I32, I64, U8};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Minifloat, ValueId};

use crate::onnx::Result;
use crate::onnx::item::Item;
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::tensor::STRING;

fn target(n: &mut Node) -> Result<ElementType> {
    n.element_type("to").and_then(|element| n.required("to", element))
}

pub fn cast(n: &mut Node) -> Items {
    if let (strings @ (Item::Strings(_) | Item::Joined(_)), true) =
        (n.item(0), n.int("to")? == Some(STRING.into()))
    {
        n.ignore("saturate");
        return Ok(vec![strings]);
    }
    Ok(target(n).and_then(|element| convert(n, element))?.into_iter().map(Item::Tensor).collect())
}

pub fn cast_like(n: &mut Node) -> Outputs {
    n.input(1).and_then(|like| convert(n, n.element(like)))
}

pub fn bit_cast(n: &mut Node) -> Outputs {
    let (x, element) = (n.input(0)?, target(n)?);
    n.give(v(x).bitcast(element))
}

fn convert(n: &mut Node, to: ElementType) -> Outputs {
    let (x, saturate) = (n.input(0)?, n.flag("saturate", true)?);
    let rounding = n.choice("round_mode", &["up", "down", "nearest"])?;
    n.give(match to {
        _ if to == n.element(x) => v(x),
        F8E8M0 => power_of_two(x, saturate, rounding),
        _ if to.is_narrow() && to.is_float() => narrow_float(v(x), to, saturate),
        // A float that does not fit is undefined. ONNX's reference makes it zero.
        _ if to.is_narrow() && n.element(x).is_float() => {
            let (low, high) = to.integer_range();
            let is_outside = move |whole| v(whole).less(low as i32) | v(whole).greater(high as i32);
            v(x).convert(I32).with(move |whole| is_outside(whole).select(0, whole)).convert(to)
        }
        _ if to.is_narrow() => v(x).convert(I64).convert(to),
        _ => v(x).convert(to),
    })
}

/// With `saturate`, what is too large becomes the largest finite number.
pub fn narrow_float(x: Expr, to: ElementType, saturate: bool) -> Expr {
    match Minifloat::of(to).filter(|_| saturate).map(|format| format.decode(format.largest)) {
        Some(largest) => x.convert(F32).maximum(-largest).minimum(largest).convert(to),
        None => x.convert(to),
    }
}

fn power_of_two(x: ValueId, saturate: bool, rounding: &str) -> Expr {
    const LEAST: i32 = 1 << 22;
    let carry = match rounding {
        "up" => 2 * LEAST - 1,
        "nearest" => LEAST,
        _ => 0,
    };
    (v(x).convert(F32).bitcast(I32) & i32::MAX).with(move |bits| {
        let exponent = v(bits).greater(LEAST).select((v(bits).convert(I64) + carry) >> 23, 0);
        let code = if saturate {
            exponent.minimum(254)
        } else {
            v(bits).less(LEAST).select(255, exponent)
        };
        v(x).convert(F32).is_nan().select(255, code).convert(U8).bitcast(F8E8M0)
    })
}
