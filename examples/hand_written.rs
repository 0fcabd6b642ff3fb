//! Reads a number, by the quick-start model between hand-written steps. All three are one module.

use knok_run::ElementType::{F32, I64};
use knok_run::{Backend, Function, GraphBuilder, Model, Result, Tensor};

const CLASSIFIER: &[u8] = include_bytes!("../models/digits.onnx");

/// Eight characters for each digit.
const PAGE: [&str; 8] = [
    " ######    ##     ####  ",
    "     ##   ###    ##  ## ",
    "    ##    ###    ##  ## ",
    "    ##     ##    ##  ## ",
    "   ##      ##    ##  ## ",
    "   ##      ##    ##  ## ",
    "  ##       ##    ##  ## ",
    "  ##       ##     ####  ",
];

fn main() -> Result<()> {
    let classifier = knok_run::import_onnx_bytes(CLASSIFIER)?;

    // A function has no types of its own: each call gives it some.
    let stretch_contrast = Function::new("stretch_contrast", |_, [x]| {
        let raised = (x - x.min(..))?;
        Ok([(raised / raised.max(..)?.maximum(1e-6))?])
    });

    let graph = GraphBuilder::trace(|g| {
        let page = g.input("page", "u8[8,digits,8]".parse()?)?;
        let count = page.size(1)?;
        let [_, number, confidence] = g.while_loop(
            [g.scalar(I64, 0)?, g.scalar(I64, 0)?, g.scalar(F32, 1.0)?],
            |[place, _, _]| place.less(&count),
            |[place, number, confidence]| {
                let [small] = g.call(&stretch_contrast, [page.gather(1, place)?.convert(F32)])?;
                let doubled = small.reshape([8, 1, 8, 1])?.broadcast([8, 2, 8, 2])?;

                let [probabilities] = g.call(&classifier, [doubled.reshape([1, 1, 16, 16])])?;

                let digit = probabilities.remove_axis(0)?.argmax(0)?;
                Ok([(place + 1)?, (number * 10 + digit)?, (confidence * probabilities.max(..))?])
            },
        )?;
        g.output("number", number)?;
        g.output("confidence", confidence)
    })?;

    let ink = PAGE
        .concat()
        .bytes()
        .map(|letter| if letter == b'#' { 30 } else { 220_u8 })
        .collect::<Vec<_>>();
    let page = Tensor::new([8, PAGE[0].len() / 8, 8], ink)?;
    let outputs = Model::from(graph).compile(Backend::LlvmCpu)?.run([("page", page)])?;

    println!("{}", PAGE.join("\n"));
    let (number, confidence) =
        (outputs["number"].as_slice::<i64>()?, outputs["confidence"].as_slice::<f32>()?);
    println!("That is {}, with a probability of {:.2}.", number[0], confidence[0]);
    Ok(())
}
