"""On a local cluster of two nodes, whose workers have no compiler and no model file."""

import json
import os
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import knok_run
import knok_run.ray
import numpy as np
import pyarrow
import pytest
import ray
from numpy.testing import assert_allclose
from ray.cluster_utils import Cluster

from models import LAYER, layer, noise

ROWS = 2000


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as of_workers:
        of_workers.setenv("KNOK_IREE_COMPILE", "/bin/false")
        of_workers.setenv("KNOK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        node = {"num_cpus": 2, "object_store_memory": 150 << 20}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
    try:
        ray.init(address=cluster.address)
        yield knok_run.ray.put(knok_run.import_onnx(LAYER))
    finally:
        ray.shutdown()
        cluster.shutdown()


def data_set(x):
    """With a column of lists, as Parquet files have."""
    return ray.data.from_arrow([pyarrow.table({"x": list(rows)}) for rows in np.split(x, 20)])


def test_map_batches(bundle):
    x = noise(ROWS, 4)
    result = knok_run.ray.map_batches(data_set(x), bundle, workers=1).take_batch(2 * ROWS)
    given = np.stack(result["x"])
    assert sorted(given.tolist()) == sorted(x.tolist())
    assert_allclose(result["y"], layer(given), atol=1e-5)


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(bundle, tmp_path):
    x, mark, middle = noise(ROWS, 4), tmp_path / "killed", ROWS // 2 + 50
    x[:, 0] = np.arange(ROWS)

    class Dying(knok_run.ray.Predictor):
        def __call__(self, batch):
            if middle in np.stack(batch["x"])[:, 0] and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            rows, node = len(batch["x"]), ray.get_runtime_context().get_node_id()
            return super().__call__(batch) | {
                "node": [node] * rows,
                "threads": [self.session.threads] * rows,
            }

    pool = ray.data.ActorPoolStrategy(size=2)
    mapped = data_set(x).map_batches(
        Dying, fn_constructor_args=[bundle], compute=pool, batch_size=25, num_cpus=1.5
    )
    result = mapped.take_batch(2 * ROWS)
    assert mark.exists()
    given = np.stack(result["x"])
    assert sorted(given[:, 0]) == list(range(ROWS))
    assert_allclose(result["y"], layer(given), rtol=1e-4, atol=1e-3)
    assert (len(set(result["node"])), set(result["threads"])) == (2, {1})


def test_serve(bundle):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            return 200, json.load(opener.open(f"http://127.0.0.1:{port}/", data, timeout=60))
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)["error"]

    knok_run.ray.serve(bundle, port=port, batch_wait=0.2)
    try:
        assert ray.serve.context._get_global_client().http_config.host == "127.0.0.1"
        good = [noise(rows, 4) for rows in (1, 3, 2, 5)]
        bad = [
            {},
            {"x": [[1, 2, 3]]},
            {"x": [[1], []]},
            {"x": "text"},
            {"x": None},
            {"x": 1},
            {"z": [1]},
        ]
        with ThreadPoolExecutor(16) as pool:
            answers = list(pool.map(post, [{"x": x.tolist()} for x in good] + bad))
        for x, (status, answer) in zip(good, answers, strict=False):
            assert status == 200
            assert_allclose(answer["y"], layer(x), atol=1e-5)
        for status, message in answers[len(good) :]:
            assert status == 400 and ('"x"' in message or "'x'" in message)
        assert post(b"{")[0] == 400
    finally:
        ray.serve.shutdown()
