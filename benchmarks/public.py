"""Time the public functions on a small and a large simulated cohort, as a Markdown table.

python benchmarks/public.py

The database loaders, and comparisons with other libraries, are in the scripts beside this one.
"""

import io
import sys
import tempfile
import time
from functools import partial
from itertools import chain
from pathlib import Path

import keras
import keras_tuner
import matplotlib.pyplot as plt
import numpy as np

import keras_fglstm as fg
from keras_fglstm import data, estimators, evaluation, explain, models, tuning
from keras_fglstm.batches import Batches
from keras_fglstm.export import export

SIZES = {"Small": (200, 20, 5), "Large": (10_000, 96, 50)}  # stays, steps, features
LONG = 10_000  # milliseconds, beyond which a call is timed only once


def calls(size, folder):
    """Yield each name and a function to time. Later ones use what earlier ones made."""
    cohort = data.simulate(*size)
    x, y, static, risk = cohort.x, cohort.y, cohort.static, cohort.metadata["risk"]
    batch, features = x[:64], size[2]
    stay, step, feature = np.nonzero(~np.isnan(x))
    events = {"id": stay, "hours": step, "name": feature, "value": x[stay, step, feature]}

    def drawn(plot, *arguments):
        return lambda: (plot(*arguments).savefig(io.BytesIO()), plt.close("all"))

    yield "simulate", lambda: data.simulate(*size)
    yield "load_events", lambda: data.load_events(events, window_minutes=60, horizon_hours=size[1])
    yield "Cohort.split, folds", lambda: (cohort.split(stratify=True), list(cohort.folds()))
    yield "Cohort.report", cohort.report
    yield "Cohort.save", lambda: cohort.save(folder / "cohort.npz")
    yield "Cohort.load", lambda: data.Cohort.load(folder / "cohort.npz")
    yield "Cohort.plot_missingness", drawn(cohort.plot_missingness)
    yield "summarize", lambda: data.summarize(cohort)
    yield "Batches, one epoch", lambda: list(Batches(cohort, shuffle=True))

    grouping = fg.FeatureGrouping(deltas=True)
    others = (fg.Standardize, fg.Impute, fg.TimeDifferences, fg.PercentileEmbedding, fg.Winsorize)
    for layer in (grouping, *(make() for make in others), fg.Summaries(), fg.Indicators()):
        if layer is grouping or isinstance(layer, fg.PercentileEmbedding):
            yield f"{type(layer).__name__}.adapt", lambda layer=layer: layer.adapt(x)
        elif hasattr(layer, "adapt"):
            layer.adapt(batch)
        yield f"{type(layer).__name__}, 64 stays", lambda layer=layer: layer(batch)
    yield "StaticFeatures.adapt", lambda: fg.StaticFeatures().adapt(static)
    grouped, fglstm, grud = grouping(batch), fg.FGLSTM(8, features), fg.GRUD(64)
    dense = fg.MaskedDense(8 * features, fg.group_mask(3 * features, 8 * features, features))
    for layer in (fglstm, grud, dense):
        yield f"{type(layer).__name__}, 64 stays", lambda layer=layer: layer(grouped)
    yield "FGLSTM.to_lstm", fglstm.to_lstm
    yield "GRUD.imputed, 64 stays", lambda: grud.imputed(grouped)

    yield "paper_model", lambda: models.paper_model("fglstm", x, static)
    yield "recommended", lambda: models.recommended(x, static)
    yield "train, one epoch", lambda: models.train(cohort, epochs=1, verbose=False)
    trained = models.train(cohort[:200], epochs=1, verbose=False)
    shuffled = cohort.with_columns(x[..., ::-1], cohort.features[::-1])
    yield "predict", lambda: models.predict(trained, cohort)
    yield "predict, columns in another order", lambda: models.predict(trained, shuffled)
    yield "Keras's predict, for comparison", lambda: trained.predict([x, static], verbose=0)
    classifier = estimators.SeriesClassifier(epochs=1).fit(cohort[:200], y[:200])
    yield "SeriesClassifier.predict_proba", lambda: classifier.predict_proba(cohort)
    yield "SeriesClassifier.fit, one epoch", lambda: classifier.fit(cohort, y)
    yield "additive_model", lambda: explain.additive_model(x)
    model = explain.additive_model(x)
    yield "integrated_gradients, 1 stay", lambda: explain.integrated_gradients(model, x[:1])
    yield "contributions, 64 stays", lambda: explain.contributions(model, batch)
    found, stream = explain.integrated_gradients(model, x[:1]), fg.Stream(model)
    yield "plot_attributions", drawn(explain.plot_attributions, x[0], found[0])
    yield "plot_importance", drawn(explain.plot_importance, np.nan_to_num(x))
    decaying = keras.Sequential([keras.Input((None, features)), grouping, grud])
    yield "plot_decay", drawn(explain.plot_decay, decaying)
    yield "plot_risk", drawn(explain.plot_risk, risk[: size[1]])
    yield "Stream.update, 64 stays", lambda: stream.update(batch[:, 0])
    yield "Stream.save, load", lambda: (stream.save(p := folder / "s.npz"), stream.load(p, model))
    yield "export to ONNX", lambda: export(model, folder / "model.onnx", batch)

    yield "score", lambda: evaluation.score(y, risk)
    yield "evaluate", lambda: evaluation.evaluate(y, risk, cohort.patient_ids)
    yield "compare", lambda: evaluation.compare(y, risk, risk**2)
    yield "evaluate_subgroups", lambda: evaluation.evaluate_subgroups(y, risk, static[:, 1] > 0)
    labels = np.stack([y, 1 - y], axis=1), np.stack([risk, 1 - risk], axis=1)
    yield "evaluate_multilabel", lambda: evaluation.evaluate_multilabel(*labels)
    yield "choose_threshold", lambda: evaluation.choose_threshold(y, risk)
    yield "fit_recalibration", lambda: evaluation.fit_recalibration(y, risk)
    yield "write_report", lambda: evaluation.write_report(folder / "report.html", y, risk)


def early_warning(size, folder):
    """Likewise, with a label at each step."""
    whole = data.simulate(*size, per_step=True)
    x, onset, patients = whole.x, whole.metadata["onset"], whole.patient_ids
    stay, step, feature = np.nonzero(~np.isnan(x))
    events = {"id": stay, "hours": step, "name": feature, "value": x[stay, step, feature]}
    yield (
        "load_events, whole stays",
        lambda: data.load_events(events, window_minutes=60, horizon_hours=None),
    )
    yield "label_event", lambda: data.label_event(whole, onset, 12)
    timed = partial(data.label_time_to_event, whole, onset, np.full(len(x), 48.0), per_step=True)
    yield "label_time_to_event", timed
    trends, clock = fg.Trends(6), fg.Clock(size[1])
    yield "Trends.adapt", lambda: trends.adapt(whole)
    yield "Trends, 64 stays", lambda: trends(x[:64])
    yield "Clock, 64 stays", lambda: clock(x[:64])
    yield "train at each step, one epoch", lambda: models.train(whole, epochs=1, verbose=False)
    hourly = models.train(whole[:200], epochs=1, verbose=False)
    yield "predict at each step", lambda: models.predict(hourly, whole)
    yield "Keras's predict at each step", lambda: hourly.predict([x, whole.static], verbose=0)
    yield "attribute at each step, 1 stay", lambda: explain.attribute(hourly, whole[:1])

    risk, rules = models.predict(hourly, whole), {"window_minutes": whole.window_minutes}
    choose = partial(
        evaluation.choose_alarm_threshold, onset, risk, false_alarms_per_day=1, **rules
    )
    yield "choose_alarm_threshold", choose
    rules["threshold"] = choose()
    yield "evaluate_alarms", lambda: evaluation.evaluate_alarms(onset, risk, patients, **rules)
    yield "evaluate at each step", lambda: evaluation.evaluate(whole.y, risk, patients)
    times, options = timed().y, {"target": "survival", "horizons": [12]}
    yield "evaluate, survival at each step", lambda: evaluation.evaluate(times, risk, **options)


def proposals(size, folder):
    """Likewise, after as many trials as the cohort has steps."""
    space, rng = keras_tuner.HyperParameters(), np.random.default_rng(0)
    for name in "abcde":
        space.Float(name, 0, 1)
    scored = [(dict(zip("abcde", row, strict=True)), row[0]) for row in rng.random((size[1], 5))]
    scored.append((space.values, 0.0))  # or the defaults would come next
    yield "propose", lambda: tuning.propose(space, scored)


def milliseconds(function):
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    rows = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            parts = (part(size, Path(folder)) for part in (calls, early_warning, proposals))
            for name, function in chain.from_iterable(parts):
                first = milliseconds(function)
                second = first if first > LONG else milliseconds(function)
                cold = f" (first {first:,.0f})" if first > 2 * second + 100 else ""
                rows.setdefault(name, []).append(f"{second:,.{int(second < 10)}f}{cold}")
                print(name, rows[name][-1], file=sys.stderr, flush=True)
    print("| Milliseconds | " + " | ".join(SIZES) + " |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
