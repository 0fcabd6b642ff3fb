"""Small models, in ONNX's text form."""

import numpy as np
import onnx
import onnx.parser

NOISE = np.random.default_rng(0)


def noise(*shape):
    return NOISE.standard_normal(shape, dtype=np.float32)


def model(text, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    proto = onnx.parser.parse_model(f"{header} {text}")
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    return proto.SerializeToString()


WEIGHTS = noise(4, 3)
LAYER = model(
    """layer (float[batch, 4] x) => (float[batch, 3] y, int64[batch] best) {
        product = MatMul(x, w)
        y = Relu(product)
        best = ArgMax<axis = 1, keepdims = 0>(product)
    }""",
    w=WEIGHTS,
)


def layer(x):
    return np.maximum(x @ WEIGHTS, 0)


# It takes as long as `rounds` says.
LOOP = model("""slow (int64 rounds, float[64] x) => (float[64] y) {
    y = Loop(rounds, , x) <body = step (int64 i, bool go, float[64] a) => (bool on, float[64] b) {
        on = Identity(go)
        b = Cos(a)
    }>
}""")


def loop_inputs(rounds):
    return {"rounds": np.array(rounds), "x": np.zeros(64, np.float32)}
