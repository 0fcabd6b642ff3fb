"""The package's own names."""

import re
import unittest

import jax
import jax.numpy as jnp
import knok_run
import knok_run.backend
import numpy as np
import onnx
import onnx.backend.test
import pytest
from numpy.testing import assert_allclose

from models import LAYER, WEIGHTS, layer, model, noise


@pytest.mark.parametrize("backend", ["llvm-cpu", "vmvx"])
def test_a_bundle_runs_on_each_of_its_backends(backend):
    bundle = knok_run.import_onnx(onnx.load_from_string(LAYER)).to_bundle(["llvm-cpu", "vmvx"])
    session, x = knok_run.load(bundle, backend), noise(2, 4)
    assert (session.backend, session.inputs[0][:3]) == (backend, ("x", "float32", ["batch", 4]))
    assert_allclose(session.run({"x": x})["y"], layer(x), atol=1e-5)


def test_inner_tensors_as_outputs():
    x = noise(2, 4)
    [product] = knok_run.import_onnx(LAYER).with_outputs(["product"]).compile()(x)
    assert_allclose(product, x @ WEIGHTS, atol=1e-5)


def test_an_export_of_jax_with_a_symbolic_size_and_an_unused_argument():
    def function(x, unused, weights):
        return jnp.tanh(x @ weights), x.sum()

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), np.float32)
    exported = jax.export.export(jax.jit(function))(rows, noise(2), WEIGHTS)
    arguments = noise(5, 4), noise(2), WEIGHTS
    outputs = knok_run.import_stablehlo(exported).compile()(*arguments)
    for own, expected in zip(outputs, function(*arguments), strict=True):
        assert_allclose(own, expected, atol=1e-5)


def test_stablehlo_text_with_weights():
    text, x = jax.jit(jnp.matmul).lower(noise(2, 4), WEIGHTS).as_text(), noise(2, 4)
    imported = knok_run.import_stablehlo(text)
    [y] = imported.with_weights({imported.inputs[1].name: WEIGHTS}).compile()(x)
    assert_allclose(y, x @ WEIGHTS, atol=1e-5)


def test_errors_have_types(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        knok_run.import_onnx(tmp_path / "absent.onnx")
    with pytest.raises(knok_run.ModelError):
        knok_run.import_onnx(LAYER[:40])
    with pytest.raises(knok_run.ModelError):
        knok_run.load(LAYER)
    with pytest.raises(knok_run.UnsupportedError, match="Invented"):
        knok_run.import_onnx(model("g (float[2] x) => (float[2] y) { y = Invented(x) }"))
    with pytest.raises(knok_run.OptionError, match="abacus"):
        knok_run.import_onnx(LAYER).compile("abacus")
    gather = model("g (float[2] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    with pytest.raises(knok_run.NodeError, match="Gather"):
        knok_run.import_onnx(gather).compile()([1, 2], [2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_onnx_backend_test():
    names = "add_bcast|basic_conv_with_padding|if|loop11|top_k|cast_FLOAT_to_BFLOAT16"
    names += "|sequence_insert_at_back|string_concat"
    tests = onnx.backend.test.BackendTest(knok_run.backend).test_suite
    chosen = [test for test in tests if re.search(rf"\.test_({names})_cpu$", test.id())]
    result = unittest.TestSuite(chosen).run(unittest.TestResult())
    assert (result.errors, result.failures, result.skipped) == ([], [], [])
    assert result.testsRun == len(names.split("|"))


def test_run_node():
    [y] = knok_run.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.arange(3)])
    assert y.tolist() == [0, -1, -2]
