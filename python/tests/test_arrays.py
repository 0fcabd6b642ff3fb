"""The forms that an input may have."""

import ctypes
import mmap
import resource

import jax.numpy as jnp
import knok_run
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from models import LAYER, layer, model, noise


@pytest.fixture(scope="module")
def session():
    return knok_run.import_onnx(LAYER).compile()


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def at_offset(array, offset):
    return np.frombuffer(bytes(offset) + array.tobytes(), array.dtype, offset=offset).reshape(
        array.shape
    )


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: at_offset(x, 4),
    "misaligned": lambda x: at_offset(x, 1),
    "subclass": lambda x: x.view(np.recarray),
    "DLPack": OnlyDlpack,
    "strided DLPack": lambda x: OnlyDlpack(np.asfortranarray(x)),
    "JAX": jnp.asarray,
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(session, layout):
    x = noise(6, 4)
    assert_allclose(session.run({"x": LAYOUTS[layout](x)})["y"], layer(x), atol=1e-5)


def test_an_input_is_neither_changed_nor_shared_with_an_output():
    text = "g (float[n] x) => (float[n] y, float[n] z) { y = Identity(x) z = Neg(x) }"
    x = noise(100_000)
    before = x.copy()
    y, z = knok_run.import_onnx(model(text)).compile()(x)
    assert_array_equal([y, -z], [before, before])
    y[:] = 0
    assert_array_equal(x, before)


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDlpack], ids=["NumPy", "DLPack"])
def test_a_contiguous_input_is_not_copied(wrap):
    text = "g (float[n] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }"
    session = knok_run.import_onnx(model(text)).compile()
    # Its pages do not exist until they are touched, and a copy would touch them all.
    x = np.frombuffer(mmap.mmap(-1, 256 << 20), np.float32)[1:]
    x[5] = 3
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert session(wrap(x), [5]) == [3]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000


def before_a_guard_page(array):
    size = array.nbytes - array.nbytes % -mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    placed = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    placed[:] = array
    return placed


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Tanh(x)",
        "y = Softmax(x)",
        "y = ReduceMax(x)",
        "y = Transpose<perm = [0, 1, 3, 2]>(x)",
        "y = MatMul(x, matrix)",
        "t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(t, x)",
        "t = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
        "y = Conv<strides = [2, 2]>(x, filters)",
        "y = Conv<group = 3, pads = [1, 1, 1, 1]>(x, depthwise)",
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)",
        "y = LayerNormalization(x, row)",
    ],
)
def test_nothing_past_an_input_is_read(nodes):
    weights = {
        "matrix": noise(37, 21),
        "filters": noise(8, 3, 3, 3),
        "depthwise": noise(3, 1, 3, 3),
        "row": noise(37),
    }
    weights = {name: array for name, array in weights.items() if name in nodes}
    source = model(f"g (float[1, 3, n, 37] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", **weights)
    x = noise(1, 3, 35, 37) / 4
    [y] = knok_run.import_onnx(source).compile()(before_a_guard_page(x))
    assert_allclose(y, onnxruntime.InferenceSession(source).run(None, {"x": x})[0], atol=1e-4)


@pytest.mark.parametrize("name", ["bfloat16", "int4"])
def test_the_types_of_ml_dtypes(name):
    text = f"g ({name}[3] x) => ({name}[3] y, float[3] z) {{ y = Identity(x) z = Cast<to = 1>(x) }}"
    x = np.array([-3, 0, 7], getattr(ml_dtypes, name))
    y, z = knok_run.import_onnx(model(text)).compile()(x)
    assert (y.dtype, y.tobytes(), z.tolist()) == (x.dtype, x.tobytes(), [-3, 0, 7])


@pytest.mark.parametrize(
    "feeds",
    [
        {},
        {"x": np.zeros((1, 4))},
        {"x": noise(1, 5)},
        {"x": [[1, 2], [3]]},
        {"x": "text"},
        {"x": None},
        {"x": object()},
        {"x": [[1e99] * 4]},
    ],
    ids=range(8),
)
def test_a_wrong_input_is_named(session, feeds):
    with pytest.raises(knok_run.InputError, match='"x"'):
        session.run(feeds)
