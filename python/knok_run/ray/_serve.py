"""Ray Serve. A request is a JSON object of the inputs, and its answer one of the outputs."""

import asyncio
import json
import math
from typing import Any

import numpy as np
import ray.serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from knok_run._values import plain
from knok_run.errors import InputError
from knok_run.ray._shared import Source, open_in_worker, put

MOST_BODY_BYTES = 64 << 20

Arrays = dict[str, Any]


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinities, so they are strings, as the command writes them."""
    if isinstance(value, np.ndarray):
        is_plain = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if is_plain else _as_json(value.tolist())
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


class Endpoint:
    """One replica."""

    def __init__(self, bundle: Any, backend: str, max_batch_size: int, batch_wait: float) -> None:
        self.session = open_in_worker(bundle, backend)
        self.inputs = {port.name: port for port in self.session.inputs}
        ports = [*self.inputs.values(), *(self.session.outputs or [])]
        # Requests share a call only if the batch is the first axis of every tensor, and no other.
        first = ports[0].shape[0] if ports and ports[0].shape else None
        self.has_batch = (
            isinstance(first, str)
            and self.session.outputs is not None
            and all(port.shape[:1] == [first] and first not in port.shape[1:] for port in ports)
        )
        self.in_a_batch.set_max_batch_size(max_batch_size)
        self.in_a_batch.set_batch_wait_timeout_s(batch_wait)

    def parse(self, body: bytes) -> Arrays:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the body is not JSON: {error}") from None
        if not isinstance(given, dict):
            raise InputError(f"the body must be an object with the inputs {list(self.inputs)}")
        arrays = {}
        for name, value in given.items():
            if name not in self.inputs:
                raise InputError(f"there is no input {json.dumps(name)}, only {list(self.inputs)}")
            if isinstance(value, dict) or value is None:
                raise InputError(f'input "{name}": expected nested lists')
            found = plain(value, self.inputs[name])
            arrays[name] = (
                np.array(found[1], object).reshape(found[0]) if isinstance(found, tuple) else found
            )
        return arrays

    def alone(self, request: Arrays) -> Arrays | InputError:
        try:
            return self.session.run(request)
        except InputError as error:
            return error

    def together(self, requests: list[Arrays]) -> list[Arrays | InputError]:
        """They have the same inputs, whose shapes differ only along the first axis."""
        if len(requests) > 1:
            joined = self.alone(
                {name: np.concatenate([own[name] for own in requests]) for name in requests[0]}
            )
            # One bad request must not fail the others.
            if not isinstance(joined, InputError):
                ends = np.cumsum([len(next(iter(own.values()))) for own in requests])
                parts = {name: np.split(output, ends[:-1]) for name, output in joined.items()}
                return [
                    {name: own[at] for name, own in parts.items()} for at in range(len(requests))
                ]
        return [self.alone(request) for request in requests]

    def answer(self, requests: list[Arrays]) -> list[Arrays | InputError]:
        groups: dict[object, list[int]] = {}
        for at, request in enumerate(requests):
            rows = {array.shape[:1] for array in request.values()}
            can_join = self.has_batch and len(rows) == 1 and () not in rows
            shapes = frozenset((name, array.shape[1:]) for name, array in request.items())
            groups.setdefault(shapes if can_join else at, []).append(at)
        answers: dict[int, Arrays | InputError] = {}
        for group in groups.values():
            answers.update(zip(group, self.together([requests[at] for at in group]), strict=True))
        return [answers[at] for at in range(len(requests))]

    @ray.serve.batch  # type: ignore[untyped-decorator]
    async def in_a_batch(self, requests: list[Arrays]) -> list[Arrays | InputError]:
        return await asyncio.to_thread(self.answer, requests)

    async def __call__(self, request: Request) -> JSONResponse:
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MOST_BODY_BYTES:
                return JSONResponse({"error": "the body is past the limit of 64 MB"}, 413)
        try:
            answer = await self.in_a_batch(self.parse(bytes(body)))
        except InputError as error:
            answer = error
        if isinstance(answer, InputError):
            return JSONResponse({"error": str(answer)}, 400)
        return JSONResponse(_as_json(answer))


def application(
    model: Source,
    *,
    replicas: int = 1,
    num_cpus: float = 1,
    max_batch_size: int = 16,
    batch_wait: float = 0.005,
    backend: str = "llvm-cpu",
    **actor_options: Any,
) -> Any:
    """The application for `ray.serve.run`. Other keywords go to each replica's actor.

    Requests that arrive within `batch_wait` seconds share a call, if the first axis of all inputs
    and outputs is one symbolic size. For a model that mixes its rows, give a `max_batch_size` of 1.
    """
    deployment = ray.serve.deployment(
        Endpoint,
        num_replicas=replicas,
        max_ongoing_requests=2 * max_batch_size,
        ray_actor_options={"num_cpus": num_cpus, **actor_options},
    )
    return deployment.bind(put(model, backend), backend, max_batch_size, batch_wait)


def serve(
    model: Source,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    blocking: bool = False,
    **options: Any,
) -> Any:
    """Starts Ray Serve, and runs the `application` of these keywords. It has no authentication."""
    ray.serve.start(http_options={"host": host, "port": port})
    return ray.serve.run(application(model, **options), blocking=blocking)
