"""Greedy decoding on ONNX Runtime: the reference for the tests, and the peer of the benchmark."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tools.zoo.inputs import Feeds

PAST, PRESENT = "past_key_values", "present"


class Step(NamedTuple):
    feeds: Feeds
    token: int


def greedy(session: Any, prompt: list[int]) -> Iterator[Step]:
    """Each call's inputs and the token that it picks, without end."""
    ports, names = session.get_inputs(), [port.name for port in session.get_outputs()]
    cache = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in ports
        if port.name.startswith(PAST)
    }
    new, seen = prompt, 0
    while True:
        given = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
            "position_ids": np.arange(seen, seen + len(new))[None],
            "use_cache_branch": np.array([seen > 0]),
            **cache,
        }
        feeds = {port.name: given[port.name] for port in ports}
        results = dict(zip(names, session.run(None, feeds), strict=True))
        cache = {name: results[name.replace(PAST, PRESENT)] for name in cache}
        new, seen = [int(results["logits"][0, -1].argmax())], seen + len(new)
        yield Step(feeds, new[0])
