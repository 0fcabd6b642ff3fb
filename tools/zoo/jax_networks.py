"""A ResNet and a BERT encoder in plain JAX, with seeded weights, for tests and the benchmark."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

Tree = Any


class Network(NamedTuple):
    """`function(params, *inputs)`. Each input has its shape with symbols, as JAX spells that."""

    function: Callable[..., Any]
    params: Tree
    inputs: dict[str, NDArray[Any]]
    shapes: Sequence[str | None]

    def export(self) -> Any:
        shapes = (None, *self.shapes)
        arguments = jax.export.symbolic_args_specs((self.params, *self.inputs.values()), shapes)
        return jax.export.export(jax.jit(self.function))(*arguments)

    def save(self, folder: Path) -> tuple[Path, Path]:
        """The module, and the weights under their paths."""
        module, weights = folder / "model.mlirbc", folder / "weights.npz"
        module.write_bytes(self.export().mlir_module_serialized)
        leaves = jax.tree.leaves_with_path(self.params)
        names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        np.savez(weights, **{name: leaf for name, (_, leaf) in zip(names, leaves, strict=True)})
        return module, weights


class Weights:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def normal(self, *shape: int, deviation: float = 0.1, mean: float = 0) -> NDArray[Any]:
        return np.asarray(self.random.normal(mean, deviation, shape), np.float32)

    def dense(self, inputs: int, outputs: int) -> Tree:
        kernel = self.normal(inputs, outputs, deviation=inputs**-0.5)
        return {"kernel": kernel, "bias": self.normal(outputs)}

    def norm(self, width: int) -> Tree:
        return {"scale": self.normal(width, mean=1), "bias": self.normal(width)}

    def conv(self, size: int, inputs: int, outputs: int) -> Tree:
        kernel = self.normal(size, size, inputs, outputs, deviation=inputs**-0.5 / size)
        moments = {"mean": self.normal(outputs), "variance": self.normal(outputs, mean=1)}
        return {"kernel": kernel, **self.norm(outputs), **moments}


def dense(layer: Tree, x: Any) -> Any:
    return x @ layer["kernel"] + layer["bias"]


def conv(layer: Tree, x: Any, stride: int) -> Any:
    """With its batch norm."""
    padding = [(size // 2, size // 2) for size in layer["kernel"].shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, layer["kernel"], (stride, stride), padding, None, None, layout)
    factor = lax.rsqrt(layer["variance"] + 1e-5) * layer["scale"]
    return (x - layer["mean"]) * factor + layer["bias"]


def classify(params: Tree, pixels: Any) -> Any:
    x = jax.nn.relu(conv(params["stem"], pixels.transpose(0, 2, 3, 1), 2))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for block in params["blocks"]:
        stride = 2 if "shortcut" in block else 1
        y = conv(block["second"], jax.nn.relu(conv(block["first"], x, stride)), 1)
        x = jax.nn.relu(y + (conv(block["shortcut"], x, stride) if stride == 2 else x))
    return dense(params["head"], x.mean((1, 2)))


def resnet(width: int = 64, stages: int = 4, side: int = 224, classes: int = 1000) -> Network:
    """By default ResNet-18."""
    draw, blocks, channels = Weights(), [], width
    for outputs in (width << stage for stage in range(stages) for _ in range(2)):
        block = {"first": draw.conv(3, channels, outputs), "second": draw.conv(3, outputs, outputs)}
        blocks.append(
            block | ({"shortcut": draw.conv(1, channels, outputs)} if outputs > channels else {})
        )
        channels = outputs
    params = {
        "stem": draw.conv(7, 3, width),
        "blocks": blocks,
        "head": draw.dense(channels, classes),
    }
    return Network(
        classify, params, {"pixels": draw.normal(1, 3, side, side, deviation=1)}, ["batch, ..."]
    )


def layer_norm(layer: Tree, x: Any) -> Any:
    unit = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-12)
    return unit * layer["scale"] + layer["bias"]


HEAD_SIZE = 32


def encode(params: Tree, ids: Any, mask: Any) -> Any:
    x = layer_norm(params["norm"], params["words"][ids] + params["positions"][: ids.shape[1]])
    for layer in params["layers"]:
        q, k, v = (dense(layer[name], x).reshape(*ids.shape, -1, HEAD_SIZE) for name in "qkv")
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(HEAD_SIZE).item()
        weights = jax.nn.softmax(jnp.where(mask[:, None, None, :] > 0, scores, -1e9))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
        x = layer_norm(layer["first_norm"], x + dense(layer["out"], mixed))
        wide = jax.nn.gelu(dense(layer["up"], x), approximate=False)
        x = layer_norm(layer["second_norm"], x + dense(layer["down"], wide))
    return x


def bert(width: int = 384, layers: int = 6, words: int = 30522, tokens: int = 128) -> Network:
    """By default MiniLM-L6."""
    draw = Weights()

    def layer() -> Tree:
        square = {name: draw.dense(width, width) for name in ("q", "k", "v", "out")}
        norms = {"first_norm": draw.norm(width), "second_norm": draw.norm(width)}
        return (
            square
            | norms
            | {"up": draw.dense(width, 4 * width), "down": draw.dense(4 * width, width)}
        )

    tables = {"words": draw.normal(words, width), "positions": draw.normal(512, width)}
    params = tables | {"norm": draw.norm(width), "layers": [layer() for _ in range(layers)]}
    ids = draw.random.integers(0, words, (1, tokens), np.int32)
    mask = (np.arange(tokens)[None] < tokens - 3).astype(np.int32)
    return Network(encode, params, {"ids": ids, "mask": mask}, ["batch, _"] * 2)


# By the name of the zoo's model that has the same layers.
NETWORKS: dict[str, Callable[[], Network]] = {"resnet18": resnet, "minilm": bert}
