"""The models that speed.py times, each behind the calls that a user would make."""

import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from keras import ops

from keras_fglstm import FGLSTM, GRUD, FeatureGrouping, group_mask
from keras_fglstm.data import load_mimic3, load_physionet2012


@dataclass(frozen=True)
class Case:
    """A model and its input. The defaults are the paper's size."""

    layer: str = "fglstm"
    units: int = 21
    groups: int | tuple = 100
    channels: int = 2
    steps: int = 144
    batch: int = 64
    extra: str = ""  # "noise", "mask", "grouping", "half empty" or a Challenge 2012 folder
    mimic: str = ""  # a MIMIC-III folder, whose raw records are then the input
    skip: bool = False
    call: str = "fit"
    jit: bool | str = "auto"
    python: str = ""  # which is to run `layer` from torch_rivals.py


class EinsumCell(keras.layers.Layer):
    """The obvious way to write FG-LSTM. Unequal groups are padded to the largest."""

    def __init__(self, units, groups):
        super().__init__()
        self.units, self.groups = units, groups
        self.count = groups if isinstance(groups, int) else max(groups) + 1
        self.state_size = [units * self.count] * 2

    def build(self, shape):
        members = [np.flatnonzero(g) for g in group_mask(shape[-1], self.count, self.groups).T]
        size = max(map(len, members))
        self.columns = np.array([np.resize(m, size) for m in members], "int32")
        self.kernel = self.add_weight((self.count, size, 4 * self.units))
        self.recurrent = self.add_weight((self.count, self.units, 4 * self.units))
        self.bias = self.add_weight((self.count, 4 * self.units), "zeros")

    def call(self, x, states):
        h, c = (ops.reshape(s, (-1, self.count, self.units)) for s in states)
        if isinstance(self.groups, int):
            x = ops.swapaxes(ops.reshape(x, (-1, self.columns.shape[1], self.count)), 1, 2)
        else:
            x = ops.take(x, self.columns, axis=1)
        z = ops.einsum("bgi,gio->bgo", x, self.kernel) + self.bias
        i, f, g, o = ops.split(z + ops.einsum("bgi,gio->bgo", h, self.recurrent), 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        h = ops.reshape(ops.sigmoid(o) * ops.tanh(c), (-1, self.state_size[0]))
        return h, [h, ops.reshape(c, (-1, self.state_size[0]))]


class Clock(keras.callbacks.Callback):
    """The time at the start, and when each batch's results have arrived."""

    def __init__(self):
        super().__init__()
        self.times = [time.perf_counter()]

    def on_train_batch_end(self, batch, logs=None):
        keras.tree.map_structure(ops.convert_to_numpy, logs)
        self.times.append(time.perf_counter())

    on_predict_batch_end = on_train_batch_end


def build(case):
    """A compiled model, and stays for it."""
    rng = np.random.default_rng(0)
    features = case.groups if isinstance(case.groups, int) else len(case.groups)
    x = rng.random((case.batch, case.steps, features * case.channels), "float32")
    if case.layer == "grud":
        x[..., features : 2 * features] = x[..., features : 2 * features] < 0.1
    first, noise = [], {}
    if case.mimic:
        cohort = load_mimic3(case.mimic, verbose=False)
        x, first = cohort.x, [FeatureGrouping(deltas=True)]
        first[0].adapt(cohort)
    elif case.extra == "noise":  # Table S4's FG-LSTM column
        first = [keras.layers.Dropout(0.017)]
        noise = {"zoneout": 0.417, "recurrent_dropout": 0.014, "output_dropout": 0.643}
    elif case.extra in ("mask", "half empty"):  # the first hides nothing, so nothing is saved
        first = [keras.layers.Masking()]
        x[rng.random(x.shape[:2]) < 0.5 * (case.extra != "mask")] = 0
    elif case.extra:
        if case.extra == "grouping":
            x = np.where(x[..., :features] < 0.1, x[..., -features:], np.nan)
        else:
            x = load_physionet2012(case.extra, "a").x[: 20 * case.batch]
        first = [FeatureGrouping()]
        first[0].adapt(x)
    layer = {
        "fglstm": lambda: FGLSTM(case.units, case.groups, skip_unmeasured=case.skip, **noise),
        "grud": lambda: GRUD(case.units),
        "einsum": lambda: keras.layers.RNN(EinsumCell(case.units, case.groups)),
        "lstm": lambda: keras.layers.LSTM(case.units, recurrent_initializer="glorot_uniform"),
        "gru": lambda: keras.layers.GRU(case.units),
    }[case.layer]()
    head = keras.layers.Dense(1, activation="sigmoid")
    model = keras.Sequential([keras.Input((None, x.shape[-1])), *first, layer, head])
    model.compile("adam", "binary_crossentropy", jit_compile=case.jit)
    return model, x


def outside_runner(case):
    """A `runner` whose model lives in another process, which ends with this one."""
    command = [case.python, Path(__file__).with_name("torch_rivals.py"), case.layer]
    rival = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(batches):
        print(batches, file=rival.stdin, flush=True)
        answer = next(line for line in rival.stdout if line.startswith("seconds:"))
        return np.array(answer.split()[1:], float)

    return run


def runner(case):
    """A function that runs some batches and returns the seconds that each took."""
    if case.python:
        return outside_runner(case)
    model, stays = build(case)

    def run(batches):
        x = np.resize(stays, (batches * case.batch, *stays.shape[1:]))
        options = {"batch_size": case.batch, "verbose": 0, "callbacks": [clock := Clock()]}
        if case.call == "fit":
            model.fit(x, np.arange(len(x)) % 2, **options)
        elif case.call == "predict":
            model.predict(x, **options)
        else:
            for _ in range(batches):
                clock.on_predict_batch_end(0, model(x[: case.batch]))
        return np.diff(clock.times)

    return run


def race(cases, rounds):
    """Each case's milliseconds a batch: the median of a round, in its best round.

    The cases take turns, so that a slow spell of the machine does not fall on one of them.
    """
    runners, results = [runner(case) for case in cases], [[] for _ in cases]
    sizes = []
    for run, result in zip(runners, results, strict=True):
        step = run(2)[1]
        sizes.append(int(np.clip(0.3 / step, 3, 20)) if step < 1 else 0)
        result.append(step)
    for _ in range(rounds):  # a step of a second or more is steady enough to time once
        for run, size, result in zip(runners, sizes, results, strict=True):
            if size:
                result.append(np.median(run(size + 1)[1:]))
    return [1000 * float(min(result[1:] or result)) for result in results]


def footprint(case):
    """The seconds that the first batch takes beyond a later one, and the peak memory in GB."""
    first, *_, later = runner(case)(2)
    return float(first - later), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def new_shape(case):
    """The longest that a training step waits because its batch size or length is new."""
    model, x = build(case)
    waits = []
    for stays, steps in [(64, 144), (50, 144), (50, 90), (33, 131), (7, 300)]:
        batch = np.resize(x, (stays, steps, x.shape[-1])), np.arange(stays) % 2
        times = [time.perf_counter()]
        for _ in range(2):
            model.train_on_batch(*batch)
            times.append(time.perf_counter())
        waits.append(times[1] - times[0] - (times[2] - times[1]))
    return max(waits[1:])
