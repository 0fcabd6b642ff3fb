"""Judges a quantised model by its distance from the float model, beside ONNX Runtime's distance.

Such a model rounds its activations, so two correct runners differ by whole steps. They share how
far they end from the float model. docs/conformance.md has the measurements behind the margin.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import ROOT
from tools.zoo.inputs import Entry, Feeds, photos

TEXT = ROOT / "LICENSE"
PASSAGES_IN_A_GROUP = 32


def passages(tokenizer_file: Path, lengths: list[int], seed: int) -> list[Feeds]:
    """Batches of real text with rows of these lengths, padded to the longest."""
    from tokenizers import Tokenizer

    tokenizer, random = Tokenizer.from_file(str(tokenizer_file)), np.random.default_rng(seed)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    first, *words, last = tokenizer.encode(TEXT.read_text(encoding="utf-8")).ids
    batches = []
    for _ in range(PASSAGES_IN_A_GROUP):
        ids = np.zeros((len(lengths), max(lengths)), dtype=np.int64)
        for row, length in zip(ids, lengths, strict=True):
            start = random.integers(len(words) - length)
            row[:length] = [first, *words[start : start + length - 2], last]
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        batches.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    return batches


def photo_batches(entry: Entry, count: int, seed: int) -> list[Feeds]:
    """Batches of `count` crops, for the one input of a model of pictures."""
    [(name, given)], random = entry["cases"][0].items(), np.random.default_rng(seed)
    crops = photos([PASSAGES_IN_A_GROUP * count, *given["shape"][1:]], random)
    return [{name: batch} for batch in np.split(crops, PASSAGES_IN_A_GROUP)]


def data_sets(folder: Path, group: int) -> list[Path]:
    parent = folder / f"passages_{group}"
    return [parent / f"test_data_set_{number}" for number in range(PASSAGES_IN_A_GROUP)]


def distance_ratio(sets: Iterable[Path], run: Callable[[Path], NDArray[Any]]) -> float:
    """How far `run` ends from the float model's outputs, over how far ONNX Runtime does."""
    import onnx

    own, peer = 0.0, 0.0
    for data in sets:
        exact, quantised = (
            onnx.numpy_helper.to_array(onnx.load_tensor(data / name)).astype(np.float64)
            for name in ("float_0.pb", "output_0.pb")
        )
        found = run(data)
        own += np.square(found - exact).sum() if found.shape == exact.shape else np.inf
        peer += np.square(quantised - exact).sum()
    return float(np.sqrt(own / peer))
