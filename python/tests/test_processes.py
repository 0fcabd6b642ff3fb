"""Threads, signals, forks and pickles."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import knok_run
import pytest
from numpy.testing import assert_allclose

from models import LAYER, LOOP, layer, loop_inputs, noise

ENDLESS = 1 << 60


def test_another_thread_runs_during_a_call_and_ends_it():
    session, options = knok_run.InferenceSession(LOOP), knok_run.RunOptions()
    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    with pytest.raises(knok_run.CancelledError):
        session.run(None, loop_inputs(ENDLESS), options)
    options.terminate = False
    assert session.run(None, loop_inputs(1), options)[0][0] == 1


def test_a_timeout():
    with pytest.raises(TimeoutError):
        knok_run.import_onnx(LOOP).compile().run(loop_inputs(ENDLESS), timeout=0.1)


def test_threads_share_a_session():
    session, inputs = knok_run.InferenceSession(LAYER), [noise(rows, 4) for rows in range(200)]
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda x: session.run(["y"], {"x": x})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        assert_allclose(y, layer(x), atol=1e-5)


def test_ctrl_c_ends_a_call_and_leaves_the_session_whole(run_python):
    printed = run_python(f"""
        import os, signal, threading, knok_run, models
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = knok_run.InferenceSession(models.LOOP)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            session.run(None, models.loop_inputs({ENDLESS}))
        except KeyboardInterrupt:
            print(session.run(None, models.loop_inputs(1))[0][0])
    """)
    assert printed == ["1.0"]


def test_a_child_that_is_forked_during_a_call_works(run_python):
    printed = run_python(f"""
        import os, sys, threading, time, knok_run, models
        session, options = knok_run.InferenceSession(models.LOOP), knok_run.RunOptions()
        arguments = [None, models.loop_inputs({ENDLESS}), options]
        threading.Thread(target=session.run, args=arguments, daemon=True).start()
        time.sleep(0.2)
        if os.fork() == 0:
            print(session.run(None, models.loop_inputs(1))[0][0])
            print(knok_run.import_onnx(models.LAYER).compile()(models.noise(2, 4))[0].size)
            sys.exit()
        print(os.wait()[1])
    """)
    assert printed == ["1.0", "6", "0"]


def test_a_child_that_is_forked_during_a_compile_is_told_so(run_python, tmp_path):
    printed = run_python(f"""
        import os, threading, knok_run, models
        model = knok_run.import_onnx(models.LAYER)
        compiling = threading.Thread(target=lambda: model.compile(cache_dir={str(tmp_path)!r}))
        compiling.start()
        while not os.listdir({str(tmp_path)!r}):
            pass
        if os.fork() == 0:
            try:
                model.compile()
            except knok_run.ForkError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """)
    assert printed == ["True", "0"]


@pytest.mark.parametrize("is_bundle", [False, True])
def test_a_pickle_needs_no_file(tmp_path, is_bundle):
    path = tmp_path / "model"
    if is_bundle:
        knok_run.import_onnx(LAYER).save_bundle(path)
        session = knok_run.load(path)
    else:
        path.write_bytes(LAYER)
        session = knok_run.import_onnx(path).compile()
    x = noise(2, 4)
    pickled = pickle.dumps((session, x))
    path.unlink()
    program = "import pickle, sys; session, x = pickle.load(sys.stdin.buffer)\n"
    program += "pickle.dump(session(x), sys.stdout.buffer)"
    answer = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert_allclose(pickle.loads(answer)[0], layer(x), atol=1e-5)
