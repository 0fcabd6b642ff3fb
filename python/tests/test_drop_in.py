"""`InferenceSession` beside ONNX Runtime's."""

import pickle
import queue
from pathlib import Path

import knok_run
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from models import LAYER, layer, model, noise

DIGITS = Path(__file__).parents[2] / "models" / "digits.onnx"

CASES = {
    "tensors": (LAYER, {"x": noise(5, 4)}),
    "no rows": (LAYER, {"x": noise(0, 4)}),
    "lists": (LAYER, {"x": [[1, 2, 3, 4.5]]}),
    "types": (
        model("""g (double[?] a, uint8[2] b, bool c, float16[n] d)
            => (float[?] w, int32[2] x, bool y, float16[n] z) {
            w = Cast<to = 1>(a)
            x = Cast<to = 6>(b)
            y = Not(c)
            z = Neg(d)
        }"""),
        {
            "a": np.arange(3.0),
            "b": np.array([0, 255], "u1"),
            "c": np.array(True),
            "d": np.ones(2, "f2"),
        },
    ),
    "sizes from data": (
        model("g (float[n] x) => (int64[1, found] y) { y = NonZero(x) }"),
        {"x": np.array([0, 1, 0, 2], "f")},
    ),
    "sequences": (
        model("g (seq(float[?]) s, float[2] x) => (seq(float[?]) y) { y = SequenceInsert(s, x) }"),
        {"s": [noise(3), noise(1)], "x": noise(2)},
    ),
    "strings": (
        model("""g (string[n] x) => (string[n] y) {
            y = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_strings = ["c", "d"]>(x)
        }"""),
        {"x": np.array(["b", "a", "é"], object)},
    ),
    "maps": (
        model("""g (float[n, 2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x)
        }"""),
        {"x": noise(3, 2)},
    ),
    "an overridden initializer": (
        model("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=noise(2)),
        {"x": noise(2), "w": noise(2)},
    ),
}


def both(source):
    return knok_run.InferenceSession(source), onnxruntime.InferenceSession(source)


def assert_same(own, peer):
    assert type(own) is type(peer)
    if isinstance(peer, list):
        for pair in zip(own, peer, strict=True):
            assert_same(*pair)
    elif isinstance(peer, np.ndarray) and peer.dtype.kind == "f":
        assert_allclose(own, peer, rtol=1e-4, atol=1e-5, strict=True)
    elif isinstance(peer, np.ndarray):
        assert_array_equal(own, peer, strict=True)
    else:
        assert own == peer


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_descriptions_are_those_of_onnx_runtime(case):
    source, feeds = CASES[case]
    own, peer = both(source)
    assert_same(own.run(None, feeds), peer.run(None, feeds))
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        lists = [
            [(port.name, port.type, port.shape) for port in getattr(one, method)()]
            for one in (own, peer)
        ]
        assert lists[0] == lists[1]


@pytest.mark.parametrize("source", [DIGITS, str(DIGITS), DIGITS.read_bytes()], ids=type)
def test_a_model_is_a_path_or_bytes(source):
    own, peer = both(source)
    feeds = {own.get_inputs()[0].name: noise(1, 1, 16, 16)}
    assert_same(own.run(None, feeds), peer.run(None, feeds))


@pytest.mark.parametrize("names", [["best"], ["best", "y"], []])
def test_a_subset_of_outputs_in_any_order(names):
    own, peer = both(LAYER)
    feeds = {"x": noise(3, 4)}
    assert_same(own.run(names, feeds), peer.run(names, feeds))


def test_metadata():
    proto = onnx.load_from_string(LAYER)
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = (
        "maker",
        "org",
        "é",
        7,
    )
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    own, peer = (one.get_modelmeta() for one in both(proto.SerializeToString()))
    assert vars(own) == {name: getattr(peer, name) for name in vars(own)}
    assert own.custom_metadata_map == {"character": "a\nb"}


@pytest.mark.parametrize("api", [knok_run, onnxruntime], ids=lambda api: api.__name__)
def test_ort_values_and_io_binding(api):
    session, x = api.InferenceSession(LAYER), noise(2, 4)
    value = api.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.device_name()) == (
        [2, 4],
        "tensor(float)",
        "cpu",
    )
    assert value.data_ptr() == x.ctypes.data
    assert_same(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), layer(x))

    binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("best")
    for _ in range(2):
        value.update_inplace(noise(2, 4))
        session.run_with_iobinding(binding)
        assert_same(y, layer(x))
    assert_same(binding.copy_outputs_to_cpu(), session.run(None, {"x": x}))

    binding.bind_output("y", "cpu", 0, np.float32, [1, 3], y.ctypes.data)
    with pytest.raises(Exception, match="1, ?3"):
        session.run_with_iobinding(binding)


def test_run_async():
    answers, x = queue.Queue(), noise(2, 4)
    session = knok_run.InferenceSession(LAYER)
    session.run_async(["y"], {"x": x}, lambda *answer: answers.put(answer), "tag")
    [y], tag, failure = answers.get(timeout=60)
    assert (tag, failure) == ("tag", "")
    assert_same(y, layer(x))


def test_options_that_are_followed():
    options = knok_run.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 2)
    session = pickle.loads(pickle.dumps(knok_run.InferenceSession(LAYER, options)))
    assert session.get_inputs()[0].shape == [2, 4]
    assert session._native.threads() == 1
    with pytest.raises(knok_run.InputError, match='"x"'):
        session.run(None, {"x": noise(3, 4)})


def test_nothing_that_matters_is_ignored_silently():
    with pytest.warns(knok_run.IgnoredOptionWarning, match="Tensorrt"):
        session = knok_run.InferenceSession(LAYER, providers=["TensorrtExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    options = knok_run.SessionOptions()
    with pytest.warns(knok_run.IgnoredOptionWarning, match="denormal"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(knok_run.UnsupportedError):
        options.add_initializer("w", None)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_replace_onnxruntime(run_python):
    printed = run_python("""
        import knok_run
        knok_run.replace_onnxruntime()
        import onnxruntime, models
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        session = onnxruntime.InferenceSession(models.LAYER, providers=["CPUExecutionProvider"])
        print(type(session) is knok_run.InferenceSession)
        try:
            session.run(None, {})
        except InvalidArgument:
            print("refused")
        try:
            import onnxruntime.quantization
        except ImportError:
            print("absent")
    """)
    assert printed == ["True", "refused", "absent"]
