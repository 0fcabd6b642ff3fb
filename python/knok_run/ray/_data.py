"""Ray Data."""

from typing import Any

import numpy as np
import ray.data

from knok_run.errors import InputError
from knok_run.ray._shared import Source, open_in_worker, put


class Predictor:
    """The callable class for `Dataset.map_batches`. It takes what `put` gives.

    The model's inputs are the columns of their names, and its outputs are added as columns.
    """

    def __init__(self, bundle: Any, backend: str | None = None) -> None:
        self.session = open_in_worker(bundle, backend)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        ports = [port for port in self.session.inputs if port.name in batch]
        # Arrow gives a column of lists as an array of objects.
        is_nested = {
            port.name: port.dtype != "str" and batch[port.name].dtype == object for port in ports
        }
        outputs = self.session.run(
            {
                name: np.stack(batch[name]) if nested else batch[name]
                for name, nested in is_nested.items()
            }
        )
        rows = len(next(iter(batch.values())))
        for name, output in outputs.items():
            if np.shape(output)[:1] != (rows,):
                raise InputError(f'the output "{name}" has no first axis of {rows} rows')
        return batch | outputs


def map_batches(
    dataset: Any,
    model: Source,
    *,
    batch_size: int = 32,
    workers: int | None = None,
    num_cpus: float = 1,
    backend: str = "llvm-cpu",
    **options: Any,
) -> Any:
    """`dataset` with the model's outputs as further columns.

    There are so many `workers`, or else as many as Ray finds room for. Other keywords go to
    `Dataset.map_batches`.
    """
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(put(model, backend), backend),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=batch_size,
        batch_format="numpy",
        num_cpus=num_cpus,
        **options,
    )
