"""Generating text, and embedding it."""

import queue
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from knok_run import _native, _setup
from knok_run._options import AnyPath, Keywords, Options, located
from knok_run.errors import IgnoredOptionWarning

Prompt = str | Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Sampling:
    """The keywords of a generation. What is not given comes from the model's configs."""

    max_tokens: int | None = None
    temperature: float | None = None
    """Zero is greedy."""
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()
    """The text ends before any of these."""

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", [self.stop])


class SamplingKeywords(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: Sequence[str]


class Generation(NamedTuple):
    """What a call generated."""

    text: str
    token_ids: list[int]
    finish_reason: str
    """`stop` or `length`."""
    prompt_tokens: int
    cached_tokens: int
    """How many of the prompt's tokens the KV cache held already."""
    prompt_tokens_per_second: float
    tokens_per_second: float


class Generator(_setup.Holder[_native.Generator]):
    """A decoder-only language model, from a file, a bundle or `hf:OWNER/REPO`.

    It keeps its KV cache, so a call reads only what differs from the last one's text. Calls take
    turns. It pickles with its path.
    """

    def __init__(
        self,
        model: AnyPath,
        backend: str | None = None,
        *,
        tokenizer: AnyPath | None = None,
        **options: Unpack[Keywords],
    ) -> None:
        self._path, self._options = located(model), Options(backend, **options)
        self._tokenizer = None if tokenizer is None else located(tokenizer)
        if ignored := self._load().ignored_settings:
            warnings.warn(
                f"the model's {', '.join(ignored)} is not followed", IgnoredOptionWarning, 2
            )

    def _open(self) -> _native.Generator:
        return _native.Generator(self._path, self._tokenizer, self._options)

    def _turns(self, prompt: Prompt, raw: bool) -> str | list[tuple[str, str]]:
        if not isinstance(prompt, str):
            return [(message["role"], message["content"]) for message in prompt]
        return [("user", prompt)] if self._native.has_chat_template and not raw else prompt

    def generate(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        timeout: float | None = None,
        **sampling: Unpack[SamplingKeywords],
    ) -> Generation:
        """Answers a text, or the last of a list of messages with a `role` and a `content`.

        A text is continued as it is if it is `raw`, or if the model has no chat template.
        """
        turns, bounds = self._turns(prompt, raw), _native.Bounds(timeout)
        return Generation(*self._native.generate(turns, Sampling(**sampling), bounds, None))

    def stream(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        timeout: float | None = None,
        **sampling: Unpack[SamplingKeywords],
    ) -> Iterator[str]:
        """`generate` that gives the text in pieces. Closing the iterator ends the generation."""
        turns, bounds, settings = (
            self._turns(prompt, raw),
            _native.Bounds(timeout),
            Sampling(**sampling),
        )
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        outcome: Future[object] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._native.generate(turns, settings, bounds, pieces.put))
            except Exception as error:
                outcome.set_exception(error)
            pieces.put(None)

        worker = threading.Thread(target=work)
        worker.start()
        try:
            yield from iter(pieces.get, None)
            outcome.result()
        finally:
            bounds.terminate = True
            worker.join()


class Embedder(_setup.Holder[_native.Embedder]):
    """A sentence encoder, from a file, a bundle or `hf:OWNER/REPO`. It pickles with its path.

    `pooling` (`mean`, `cls`, `last` or `max`), `normalize` and `max_length` are by default those
    of sentence-transformers' configs. A model that has none needs `pooling`.
    """

    def __init__(
        self,
        model: AnyPath,
        backend: str | None = None,
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        tokenizer: AnyPath | None = None,
        **options: Unpack[Keywords],
    ) -> None:
        self._path, self._options = located(model), Options(backend, **options)
        self._tokenizer = None if tokenizer is None else located(tokenizer)
        self._recipe = pooling, normalize, max_length
        self._load()

    def _open(self) -> _native.Embedder:
        return _native.Embedder(self._path, self._tokenizer, self._recipe, self._options)

    @property
    def width(self) -> int:
        """The length of a vector."""
        return self._native.width()

    @property
    def max_length(self) -> int:
        """The most tokens of a text."""
        return self._native.max_length()

    def embed(self, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """A row for each text, or the vector of just one. It warns of the texts that it cuts."""
        vectors, cut = self._native.embed([texts] if isinstance(texts, str) else list(texts))
        if cut:
            warnings.warn(
                f"{cut} of {len(vectors)} texts were cut to {self.max_length} tokens", stacklevel=2
            )
        return vectors.reshape(-1) if isinstance(texts, str) else vectors
