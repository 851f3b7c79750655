"""The kernels against the portable loop, and what they promise of threads and memory."""

import contextlib
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops

import keras_fglstm as fg
from keras_fglstm import FGLSTM, GRUD
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.layers.cell import Inputs
from keras_fglstm.loop.backend import backend
from keras_fglstm.loop.kernel import cells, dense, grouped

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy


def portable():
    return mock.patch.object(type(backend), "run", lambda _, call, given, __: call.portable(given))


@contextlib.contextmanager
def on_kernel(module=grouped, name="forward"):
    with mock.patch.object(module, name, wraps=getattr(module, name)) as kernel:
        yield
    assert kernel.called


def random_case(seed):
    """A built layer, its input, its initial states and its mask."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    stays, steps = int(rng.choice([1, 2, 5, 19, 35])), int(rng.integers(2, 40))
    groups = (
        int(rng.integers(1, 20)) if seed % 3 else rng.permutation([0, 0, 0, 1, 2, 2, 3]).tolist()
    )
    features = groups if isinstance(groups, int) else len(groups)
    names = ("return_sequences", "go_backwards", "use_bias", "skip_unmeasured")
    options = {name: bool(rng.integers(2)) for name in names}
    rates = {name: rng.choice([0, 0.3]) for name in ("dropout", "recurrent_dropout", "zoneout")}
    layer = FGLSTM(
        int(rng.integers(1, 20)), groups, return_state=True, seed=seed, **options, **rates
    )
    x = rng.normal(size=(stays, steps, int(rng.integers(2, 4)) * features)).astype("float32")
    x[..., features : 2 * features] = rng.random((stays, steps, features)) < 0.3
    x[..., :features] *= 1 + 300 * (rng.random((stays, steps, features)) < 0.02 * (seed % 2))
    mask = rng.random((stays, steps)) < rng.random((stays, 1)) + 0.2 if seed % 4 else None
    if mask is not None:
        x[~mask] = np.nan
    layer.build(x.shape)
    return layer, x, list(rng.normal(size=(2, stays, layer.units)).astype("float32")), mask


def random_grud(seed):
    """Like `random_case`."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    stays, steps = int(rng.choice([1, 5, 19, 140])), int(rng.integers(2, 40))
    units, features = rng.integers(1, 60, 2).tolist()
    options = {n: bool(rng.integers(2)) for n in ("return_sequences", "go_backwards", "use_bias")}
    rates = {name: rng.choice([0, 0.3]) for name in ("dropout", "recurrent_dropout", "zoneout")}
    layer = GRUD(units, return_state=True, summed=[0] * (seed % 2), seed=seed, **options, **rates)
    x = rng.normal(size=(stays, steps, 3 * features)).astype("float32")
    values, indicators, deltas = np.split(x, 3, axis=2)
    values *= 1 + 300 * (rng.random(values.shape) < 0.02 * (seed % 2))
    indicators[:], deltas[:] = indicators > 0.5, deltas.clip(0, 1)
    mask = rng.random((stays, steps)) < rng.random((stays, 1)) + 0.2 if seed % 4 else None
    if mask is not None:
        mask[0] &= stays == 1
        x[~mask] = rng.choice([np.nan, -9])
    layer.build(x.shape)
    return (
        layer,
        x,
        [rng.normal(size=(stays, n)).astype("float32") for n in (units, features)],
        mask,
    )


def random_states(layer, stays):
    return [np.random.default_rng(0).random((stays, n), "float32") for n in layer.state_size]


def for_kernel(layer, x):
    """A layer's kernel, and inputs for it."""
    layer.build(x.shape)
    weights = tuple(map(array, layer.cell.tensors()))
    return layer.cell.fused(), Inputs(weights, random_states(layer, len(x)), x)


def outputs_and_gradients(layer, x, states, mask, training=True):
    fixed = [v.value for v in layer.non_trainable_variables]

    def outputs(weights, x, states):
        options = {"initial_state": states, "mask": mask, "training": training}
        return layer.stateless_call(weights, fixed, x, **options)[0]

    def projected(*given):
        rng, results = np.random.default_rng(1), outputs(*given)
        return sum(
            ops.sum(y * ops.convert_to_tensor(rng.normal(size=y.shape), "float32")) for y in results
        )

    given = keras.tree.map_structure(ops.convert_to_tensor, (layer.get_weights(), x, states))
    found = outputs(*given), ops.grad(projected, (0, 1, 2))(*given)
    return [array(ops.convert_to_tensor(tensor)) for tensor in keras.tree.flatten(found)]


def agree(found, wanted, share=1e-5):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, atol=share * max(1, np.nanmax(abs(b), initial=0)), rtol=0)


# XLA compiles the portable loop for each case, which takes seconds.
@pytest.mark.parametrize("seed", range(4 if backend.compiles else 60))
@pytest.mark.parametrize(("drawn", "kernel"), [(random_case, grouped), (random_grud, dense)])
@pytest.mark.usefixtures("on_cpu")
def test_both_loops_give_the_same_outputs_and_gradients(drawn, kernel, seed, monkeypatch):
    monkeypatch.setattr(grouped, "SEGMENT_BYTES", 30_000 if seed % 2 else 10**7)
    monkeypatch.setattr(dense, "KEPT_BYTES", 300_000 if seed % 3 else 10**7)
    case, training = drawn(seed), seed % 5 != 3
    with on_kernel(kernel, "backward"):
        found = outputs_and_gradients(*case, training)
    # A saturated gate's slope is its last bit, and a weight's gradient is that times the input.
    last_bit = np.finfo("float32").eps * np.nanmax(abs(case[1]), initial=0)
    # GRUD needs that room only in XLA with its optimizations off, as scripts/test has them.
    share = max(1e-5, last_bit) if kernel is grouped or backend.compiles else 1e-5
    with portable():
        agree(found, outputs_and_gradients(*case, training), share)
    assert all(np.isfinite(result).all() for result in found)


def test_nan_spoils_its_own_stay_and_group_in_both_loops():
    x = np.random.default_rng(0).normal(size=(9, 5, 6)).astype("float32")
    x[3, 2, 1] = np.nan
    layer = FGLSTM(2, 3, return_sequences=True)
    found = array(layer(x))
    with portable():
        agree([found], [array(layer(x))])
    assert np.argwhere(np.isnan(found)).tolist() == [[3, t, u] for t in (2, 3, 4) for u in (1, 4)]


def test_nan_spoils_its_own_stay_of_grud_in_both_loops():
    x = np.ones((9, 5, 6), "float32")
    x[3, 2, 1] = np.nan
    layer = GRUD(2, return_sequences=True)
    found = array(layer(x))
    with portable():
        agree([found], [array(layer(x))])
    assert np.argwhere(np.isnan(found)).tolist() == [[3, t, u] for t in (2, 3, 4) for u in (0, 1)]


@pytest.mark.parametrize("loop", [contextlib.nullcontext, portable])
def test_a_group_that_skips_is_an_lstm_on_its_own_measured_steps(loop):
    x = simulate(10, steps=9, features=3).x
    grouping = fg.FeatureGrouping(deltas=True)
    grouping.adapt(x)
    grouped_x, plain = array(grouping(x)), FGLSTM(2, [0, 1, 1], return_sequences=True)
    layer = FGLSTM(2, [0, 1, 1], return_sequences=True, skip_unmeasured=True)
    with loop():
        found = array(layer(grouping(x)))
    plain.build(grouped_x.shape)
    plain.set_weights(layer.get_weights())
    for group, features in enumerate(([0], [1, 2])):
        measured = ~np.isnan(x[..., features]).all(axis=-1)
        wanted = array(plain.to_lstm()(grouped_x, mask=ops.convert_to_tensor(measured)))
        agree([found[..., group::2]], [wanted[..., group::2]])


def test_skipping_needs_indicators():
    x = simulate(10, steps=4, features=2).x
    for options in ({"indicators": False}, {"indicators": False, "deltas": True}):
        grouping = fg.FeatureGrouping(**options)
        grouping.adapt(x)
        with pytest.raises(ValueError, match=r"FeatureGrouping\(deltas=True\)"):
            keras.Sequential([keras.Input((None, 2)), grouping, FGLSTM(1, 2, skip_unmeasured=True)])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("on_cpu")
def test_preprocessing_is_the_same_in_both_loops(seed):
    rng = np.random.default_rng(seed)
    x = simulate(
        int(rng.integers(12, 30)), int(rng.integers(2, 30)), int(rng.integers(2, 40)), seed
    ).x
    x[..., 0] = rng.random(x.shape[:2]).cumsum(axis=1)
    cohort, options = Cohort(x.copy(), summed=["1"]), {"time_column": 0} if seed else {}
    x[0, 1, 1] = np.inf
    for layer in (fg.FeatureGrouping(deltas=True, **options), fg.Summaries(**options)):
        layer.adapt(cohort)
        with on_kernel(cells, "follow"):
            found = array(layer(x))
        with portable():
            np.testing.assert_allclose(found, array(layer(x)), atol=1e-5)


@pytest.fixture(params=["FGLSTM", "GRUD"])
def layer(request):
    """One of 30 units, for inputs of width 3."""
    return (
        FGLSTM(30, 1, return_state=True)
        if request.param == "FGLSTM"
        else GRUD(30, return_state=True)
    )


@pytest.mark.usefixtures("on_cpu")
def test_no_bit_depends_on_the_threads(layer, monkeypatch):
    x = np.random.default_rng(0).integers(2, size=(70, 200, 3)).astype("float32")
    (kernel, given), results = for_kernel(layer, x), []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(outputs_and_gradients(layer, x, given.states, None))
    np.testing.assert_equal(results[1:], results[:1] * 2)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: kernel.forward(given, False)[0], range(8)))
    np.testing.assert_equal(found, results[0][:1] * 8)


def test_a_very_long_stay_needs_little_more_memory_than_its_input(layer, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    kernel, given = for_kernel(layer, np.ones((16, 20_000, 3), "float32"))
    kernel.backward(given._replace(x=given.x[:, :2]), given.states, False)
    tracemalloc.start()  # which sees Numba's memory too
    kernel.backward(given, given.states, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 8e6 < peak < 30e6  # all steps would take over 150 MB


def test_wrong_shapes_are_refused_before_the_kernel_starts(layer):
    kernel, given = for_kernel(layer, x := np.ones((4, 5, 3), "float32"))
    wrong = {"x": x[..., :2], "mask": np.ones((4, 6), bool), "states": [x[:1, 0]] * 2}
    for name, value in (wrong | {"weights": [w[:0] for w in given.weights]}).items():
        with pytest.raises(ValueError, match="must have the shape"):
            kernel.forward(given._replace(**{name: value}), False)
    assert layer(x[:0])[0].shape == (0, 30)


@pytest.mark.skipif(backend.compiles, reason="one backend is enough, and PyTorch compiles nothing")
@pytest.mark.usefixtures("on_cpu")
def test_the_kernel_stays_in_bounds_and_runs_where_nothing_can_be_cached(tmp_path):
    package = Path(fg.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (
        tmp_path / package.name / "loop/kernel/__pycache__"
    ).touch()  # even root cannot write in a file
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    settings = {"NUMBA_BOUNDSCHECK": "1", "KERAS_HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "both_loops"]
    environment = os.environ | nowhere | settings
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert not list(tmp_path.rglob("*.nbc"))
