"""The seeded inputs that zoo.toml describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def make_input(recipe: Entry, random: np.random.Generator) -> NDArray[Any]:
    if "values" in recipe:
        is_float = isinstance(recipe["values"][0], float)
        return np.array(recipe["values"], dtype=np.float32 if is_float else np.int64)
    shape: list[int] = recipe["shape"]
    match recipe["fill"]:
        case "normal":
            return random.standard_normal(shape, dtype=np.float32)
        case "photo":
            return photos(shape, random)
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
