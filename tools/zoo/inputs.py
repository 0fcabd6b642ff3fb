"""The seeded inputs that zoo.toml describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import ROOT

Entry = dict[str, Any]
Feeds = dict[str, NDArray[Any]]


def photos(shape: list[int], random: np.random.Generator) -> NDArray[np.float32]:
    from sklearn.datasets import load_sample_images

    count, _, height, width = shape
    images = load_sample_images().images
    crops = []
    for number in range(count):
        image = images[number % len(images)]
        top = random.integers(image.shape[0] - height + 1)
        left = random.integers(image.shape[1] - width + 1)
        crops.append(image[top : top + height, left : left + width].transpose(2, 0, 1))
    return np.ascontiguousarray((np.stack(crops) / 255 - 0.45) / 0.225, dtype=np.float32)


def text_rows(count: int, length: int, random: np.random.Generator) -> list[str]:
    text = " ".join((ROOT / "LICENSE").read_text(encoding="utf-8").split())
    return [
        text[start : start + length] for start in random.integers(len(text) - length, size=count)
    ]


def printed(shape: list[int], random: np.random.Generator) -> NDArray[np.float32]:
    from PIL import Image, ImageDraw

    count, _, height, width = shape
    pages = [Image.new("RGB", (width, height), "white") for _ in range(count)]
    for page in pages:
        lines = "\n".join(text_rows(height // 40, 40, random))
        ImageDraw.Draw(page).multiline_text((6, 6), lines, "black", font_size=28, spacing=14)
    return np.ascontiguousarray(np.stack(pages).transpose(0, 3, 1, 2) / 127.5 - 1, dtype=np.float32)


def make_input(recipe: Entry, random: np.random.Generator) -> NDArray[Any]:
    if "value" in recipe:
        return np.array(recipe["value"])
    if "values" in recipe:
        is_float = np.array(recipe["values"]).dtype.kind == "f"
        return np.array(recipe["values"], dtype=np.float32 if is_float else np.int64)
    shape: list[int] = recipe["shape"]
    match recipe["fill"]:
        case "normal":
            return random.standard_normal(shape, dtype=np.float32) * np.float32(
                recipe.get("scale", 1)
            )
        case "photo":
            return photos([1, *shape][-4:], random).reshape(shape)
        case "print":
            return printed(shape, random)
        case "text":
            return np.array(
                [list(row.encode()) for row in text_rows(shape[0], shape[1], random)], np.int32
            )
        case "integers":
            return random.integers(recipe["below"], size=shape, dtype=np.int64)
        case "mask":
            lengths = np.array(recipe["lengths"])[:, None]
            return np.broadcast_to(np.arange(shape[1]) < lengths, shape).astype(np.int64)
        case other:
            raise ValueError(f"zoo.toml: there is no fill {other!r}")


def make_inputs(case: Entry, seed: int) -> Feeds:
    random = np.random.default_rng(seed)
    return {name: make_input(recipe, random) for name, recipe in case.items()}
