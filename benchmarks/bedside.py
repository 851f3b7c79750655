"""Time one patient's update and explanation, and a ward of 1,000 beds, on simulated stays.

python benchmarks/bedside.py [ward]
"""

import sys
import time

import keras
import numpy as np
from keras import ops

from keras_fglstm import FGLSTM, GRUD, FeatureGrouping, Stream, Ward, models
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.explain import integrated_gradients
from keras_fglstm.loop.backend import backend


def build(x, layer, projection, **grouping):
    first = FeatureGrouping(**grouping)
    first.adapt(x)
    head = [keras.layers.Dense(projection, "relu"), keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input((None, x.shape[2])), first, layer, *head])


def milliseconds(function, repeats):
    """The median, after a first call that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times[1:])


def measure(name, model, x):
    stream, stay = Stream(model), x[:1]
    row = stay[:, 0]
    early = milliseconds(lambda: stream.update(row, "one"), 144)
    milliseconds(lambda: stream.update(row, "one"), 1000)
    late = milliseconds(lambda: stream.update(row, "one"), 144)
    ward = milliseconds(lambda: stream.update(x[:, 0], range(64)), 20)
    predict = milliseconds(lambda: model.predict(stay, verbose=0), 7)
    on_batch = milliseconds(lambda: model.predict_on_batch(stay), 15)
    print(
        f"{name}: update {early:.2f} ms, after 1,000 more steps {late:.2f} ms, of 64 patients "
        f"{ward:.1f} ms; predict {predict:.1f} ms ({predict / early:.0f} updates), "
        f"predict_on_batch {on_batch:.1f} ms ({on_batch / early:.0f})"
    )
    gradient = backend.compiled(lambda _, batch: ops.grad(model)(batch), xla=False)
    batch = ops.convert_to_tensor(np.repeat(stay, 50, axis=0))
    passes = milliseconds(lambda: ops.convert_to_numpy(gradient(None, batch)), 9)
    explained = milliseconds(lambda: integrated_gradients(model, stay), 9)
    print(
        f"{name}: explanation {explained:.0f} ms; 50 compiled gradient passes as one batch "
        f"{passes:.0f} ms; ratio {explained / passes:.2f}",
        flush=True,
    )


def measure_ward(late, beds=1000, hours=240):
    """A bed has about ten events an hour. A quarter of the features come `late` hours late."""
    cohort = simulate(beds, hours, 40, hours=hours)
    x, names, statics = cohort.x, cohort.features, cohort.static_features

    model = models.train(simulate(400, 48, 40, per_step=True), epochs=1, verbose=False)
    ward = Ward(model, accept_shift=["trend"])
    for bed, static in enumerate(cohort.static):
        ward.admit(bed, 0, dict(zip(statics, static, strict=True)))
    delays, observing, answering = late * (np.arange(len(names)) % 4 == 3), [], []
    for hour in range(hours):
        events = [
            (bed, hour - delay + 0.5, name, value)
            for column, (name, delay) in enumerate(zip(names, delays.tolist(), strict=True))
            for bed, value in enumerate(x[:, hour - delay, column].tolist())
            if hour >= delay and value == value
        ]
        start = time.perf_counter()
        for event in events:
            ward.observe(*event)
        observed = time.perf_counter()
        ward.risk(hour + 0.99)
        observing.append(1000 * (observed - start))
        answering.append(1000 * (time.perf_counter() - observed))
        if hour + 1 in (24, hours):  # report the last twelve hours
            stays = Cohort(x[:, : hour + 1], names, static=cohort.static, static_features=statics)
            again = milliseconds(
                lambda stays=stays: models.predict(model, stays, accept_shift=True), 3
            )
            print(
                f"Ward of {beds:,} beds, results {late} h late, hour {hour + 1}: risk "
                f"{np.median(answering[-12:]):.0f} ms (at most {max(answering[1:]):.0f} after the "
                "first), "
                f"{len(events):,} observe calls {np.median(observing[-12:]):.0f} ms "
                f"(at most {max(observing):.0f}); "
                f"models.predict on whole stays, already in windows, {again:.0f} ms",
                flush=True,
            )


def measure_streams():
    x = simulate(64, 144, 100).x
    measure("FG-LSTM, the paper's size", build(x, FGLSTM(21, 100, zoneout=0.42), 477), x)
    measure("GRU-D, the paper's size", build(x, GRUD(187), 191, deltas=True), x)
    x = simulate(64, 48, 37).x
    measure("FG-LSTM, 48 steps of 37 features", build(x, FGLSTM(8, 37), 64), x)


if __name__ == "__main__":
    if sys.argv[1:] != ["ward"]:
        measure_streams()
    measure_ward(late=0)
    measure_ward(late=3)
