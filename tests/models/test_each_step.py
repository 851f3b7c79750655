"""Labels at each step, whole stays, and the time to an event."""

import functools

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose

import keras_fglstm as fg
from keras_fglstm import evaluation, explain, models
from keras_fglstm.data import Cohort, label_time_to_event, profile, simulate
from keras_fglstm.export import export
from keras_fglstm.models.feeding import AllEpochs

array = ops.convert_to_numpy
TRAIN, TEST = simulate(700, steps=16, features=3, per_step=True).split(fractions=(0.7, 0.3))
SIZES = {"units": 2, "learning_rate": 0.02}


@functools.cache
def trained():
    return models.train(TRAIN, epochs=6, verbose=False)


def uneven(stays=256, longest=600):
    """Short stays without the outcome and a few long ones with it, and nothing else to go by."""
    rng = np.random.default_rng(0)
    lengths = np.where(np.arange(stays) % 16 == 1, rng.integers(100, 130, stays), 6)
    lengths[0] = longest
    y = [np.full(n, 100 <= n < 130) for n in lengths]
    return Cohort([rng.normal(size=(n, 1)) for n in lengths], ["a"], y=y)


def own(*middle, width=3, cohort=TRAIN, **options):
    grouping = fg.FeatureGrouping(**options)
    grouping.adapt(cohort)
    last = layers.Dense(1, "sigmoid")
    return keras.Sequential([keras.Input((None, width)), grouping, *middle, last])


@pytest.mark.backends
def test_hourly_risks_are_learned_and_end_with_the_stay():
    risk = models.predict(trained(), TEST)
    assert risk.shape == TEST.y.shape
    exists = np.arange(risk.shape[1]) < TEST.lengths[:, None]
    assert (np.isfinite(risk[..., 0]) == exists).all()
    assert evaluation.score(TEST.y, risk)["auroc"] > 0.75
    assert_allclose(
        trained().predict_on_batch([TEST.x, TEST.static])[exists], risk[exists], 0, 1e-5
    )


@pytest.mark.backends
def test_no_output_reads_a_later_step_or_the_length():
    whole = models.predict(trained(), TEST)
    for steps in (1, 7):
        cut = models.predict(trained(), TEST.with_columns(TEST.x[:, :steps], TEST.features))
        assert_allclose(cut, whole[:, :steps], atol=1e-6)


@pytest.mark.backends
def test_the_risk_moves_in_empty_hours_and_streams_saves_and_is_explained(tmp_path):
    x, static = TEST.x[:4, :12].copy(), TEST.static[:4]
    x[:, 4:], x[0] = np.nan, np.nan
    trained().save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    risk = trained().predict_on_batch([x, static])
    assert (np.diff(risk[:, 4:, 0]) != 0).all()
    stream = fg.Stream(model)
    assert_allclose(
        np.stack([stream.update([x[:, t], static]) for t in range(12)], 1), risk, 0, 1e-6
    )
    found = explain.attribute(model, [x[1:2], static[1:2]], steps=200, midpoint=True)
    assert_allclose(found.prediction, risk[1, -1], atol=1e-6)
    assert abs(found.error) < 0.02 * abs(found.prediction - found.baseline) + 1e-5


def test_the_model_that_reads_few_columns_exports(tmp_path):
    assert "Take" in [type(operation).__name__ for operation in trained().operations]
    for name in ("model.onnx", "model.tflite"):
        assert export(trained(), tmp_path / name, TEST[:4]) < 1e-4


@pytest.mark.backends
def test_a_labelled_hour_with_no_measurement_counts_in_the_loss():
    x = np.float32([[[1.0], [np.nan]], [[2.0], [np.nan]]]).repeat(32, axis=0)
    cohort = Cohort(x, ["a"], y=np.float32([[[0], [1]]]).repeat(64, axis=0))
    model = own(fg.FGLSTM(1, 1, return_sequences=True), width=1, cohort=cohort)
    model = models.train(cohort, model=model, epochs=30, learning_rate=0.1, verbose=False)
    assert_allclose(models.predict(model, cohort), 0.5, atol=0.05)  # masked, it would be 0


@pytest.mark.backends
def test_every_hour_counts_the_same_whatever_the_length_of_its_stay():
    cohort = uneven(longest=6)
    model = own(width=1, cohort=cohort, indicators=False)
    train, validation = cohort[:192], cohort[192:]
    assert len(AllEpochs(model, train, np.ones(train.lengths.sum()), 1, 64, 0).strata) > 1
    options = {"model": model, "epochs": 12, "learning_rate": 0.2, "verbose": False}
    model = models.train(train, validation, **options)
    # One stay in 16 has the outcome, and over half of the hours.
    assert np.nanmean(models.predict(model, train)) == pytest.approx(
        train.label_rows.mean(), abs=0.04
    )


def test_batches_hold_each_step_once_an_epoch_and_little_padding():
    cohort = uneven(stays=2048, longest=5000)
    model, steps = own(width=1, cohort=cohort), cohort.lengths.sum()
    batches = AllEpochs(model, cohort, np.arange(1.0, steps + 1), 1, 64, 0)
    weights = np.concatenate([batches[i][2] for i in range(len(batches))], axis=None)
    assert sorted(weights[weights > 0]) == list(range(1, steps + 1))
    assert len(weights) < 3.5 * steps  # padding each batch to its longest stay would give over 20
    for i in range(len(batches)):
        inputs, y, weights = batches[i]
        x, rows = np.concatenate([part.ravel() for part in inputs]), weights[weights > 0] - 1
        assert (x[weights > 0] == cohort.x_rows[rows.astype(int), 0]).all()
        assert (y[weights > 0] == cohort.label_rows[rows.astype(int)]).all()


def test_whole_stays_take_one_label_each():
    cohort = TRAIN.relabel(~np.isnan(TRAIN.metadata["onset"]))
    model = models.recommended(cohort, pairs=1, **SIZES)
    model = models.train(cohort, model=model, epochs=3, verbose=False)
    risk = models.predict(model, TEST)
    assert_allclose(risk, model.predict_on_batch(TEST.x), atol=1e-5)
    assert evaluation.score(~np.isnan(TEST.metadata["onset"]), risk)["auroc"] > 0.85


def test_a_model_with_a_horizon_refuses_longer_whole_stays():
    early = Cohort(TRAIN.x[:, :4], TRAIN.features, window_minutes=TRAIN.window_minutes)
    with pytest.raises(ValueError, match="first 12 hours"):
        models.predict(own(fg.FGLSTM(1, 3), cohort=early), TEST)


@pytest.mark.parametrize(
    "make",
    [
        lambda: own(impute="interpolate"),
        lambda: own(fg.Bidirectional(fg.FGLSTM(1, 3, return_sequences=True))),
        lambda: own(
            layers.Lambda(lambda x: x - ops.mean(x, 1, keepdims=True), mask=lambda x, m: m)
        ),
    ],
)
def test_a_model_that_reads_ahead_is_refused(make):
    with pytest.raises(ValueError, match="later step"):
        models.train(TRAIN, model=make(), verbose=False)


@pytest.mark.parametrize("target", ["binary", "multiclass", "regression"])
def test_each_target_is_learned_at_each_step(target):
    hours = np.broadcast_to(np.arange(16.0)[:, None], TRAIN.y.shape)
    y = {
        "binary": np.concatenate([hours > 3, TRAIN.y], axis=-1),
        "multiclass": np.minimum(hours // 3, 2),
        "regression": 1000 + 10 * hours,
    }[target]
    cohort = TRAIN.relabel(np.where(np.isnan(TRAIN.y), np.nan, y))
    model = models.recommended(cohort, target=target, **SIZES)
    model = models.train(cohort, target=target, model=model, epochs=5, verbose=False)
    found, known = models.predict(model, cohort), ~np.isnan(TRAIN.y[..., 0])
    found = found.argmax(axis=-1) if target == "multiclass" else found[..., 0]
    assert np.abs(found - y[..., 0])[known].mean() < 0.2 * y[known][:, 0].std()


def test_weights_for_stays_steps_and_classes_agree():
    cohort = TRAIN[:64]
    model = own(cohort=cohort)
    model.compile(keras.optimizers.SGD(0.1))  # Adam's first steps show only the gradient's sign

    def risks(**weights):
        found = models.train(cohort, model=model, epochs=2, verbose=False, **weights)
        return models.predict(found, cohort)

    by_class = risks(class_weight={1: 9})
    assert_allclose(risks(sample_weight=1 + 8 * cohort.y), by_class, atol=1e-6)
    by_stay = risks(sample_weight=np.arange(64))
    assert_allclose(risks(sample_weight=np.arange(64)[:, None].repeat(16, 1)), by_stay, atol=1e-6)
    assert np.nanmax(abs(by_class - by_stay)) > 1e-4


@pytest.mark.backends
def test_risks_by_horizon_are_right_under_heavy_censoring(tmp_path):
    rng = np.random.default_rng(0)
    group = rng.integers(0, 2, 40_000)
    rate, horizons = np.where(group, 0.05, 0.01), np.array([5, 10, 20])
    cohort = Cohort(group.reshape(-1, 1, 1), ["group"])
    cohort = label_time_to_event(
        cohort, 1 + rng.exponential(1 / rate), 1 + rng.exponential(12, 40_000)
    )
    model = own(layers.GlobalAveragePooling1D(), width=1, cohort=cohort)
    model.pop(), model.add(layers.Dense(3)), model.add(fg.CumulativeRisk(horizons))
    options = {"target": "survival", "horizons": horizons, "batch_size": 5000, "verbose": False}
    models.train(cohort, model=model, learning_rate=0.2, **options).save(tmp_path / "m.keras")
    # Leaving the censored stays out would give about 0.8 for 0.63.
    risk = models.predict(tmp_path / "m.keras", cohort)
    assert_allclose(risk, 1 - np.exp(-rate[:, None] * horizons), atol=0.025)
    with pytest.raises(ValueError, match=r"at the horizons \(5"):
        models.train(cohort, model=tmp_path / "m.keras", **options | {"horizons": [5, 10, 30]})


def test_the_time_to_an_event_is_learned_at_each_step():
    train, test = (
        label_time_to_event(c, c.metadata["onset"], 3 * c.lengths, per_step=True)
        for c in (TRAIN, TEST)
    )
    options = {"target": "survival", "horizons": [3, 9]}
    risk = models.predict(models.train(train, test, epochs=5, verbose=False, **options), test)
    assert np.nanmin(np.diff(risk)) >= 0
    assert evaluation.score(test.y, risk, **options)["auroc_3h"] > 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizons": [6]}, 'needs target="survival"'),
        ({"target": "survival", "horizons": [6]}, "two labels"),
        ({"sample_weight": np.ones((len(TRAIN), 3))}, "or for each step"),
        ({"validation": TEST.relabel(TEST.static[:, 1])}, "both for each stay"),
        ({"model": lambda: own(fg.FGLSTM(1, 3))}, "for each step"),
    ],
)
def test_bad_input_is_named(options, message):
    options = {name: value() if callable(value) else value for name, value in options.items()}
    with pytest.raises(ValueError, match=message):
        models.train(TRAIN, **options)


@pytest.mark.parametrize("horizons", [None, [6, 3], [0, 3], [np.inf], "6", [1e-9], [3, 1e4, 2e4]])
def test_bad_horizons_are_named(horizons):
    cohort = label_time_to_event(TRAIN, TRAIN.metadata["onset"], 3 * TRAIN.lengths, per_step=True)
    with pytest.raises(ValueError, match="horizon"):
        models.train(cohort, target="survival", horizons=horizons)


@pytest.mark.backends
@pytest.mark.parametrize("ages", [False, True])
def test_trends_are_what_a_loop_gives(ages):
    x = np.float32([np.nan, 4, np.nan, 0, 2, np.nan, np.nan]).reshape(1, -1, 1)
    layer = fg.Trends(memory=2, ages=ages)
    layer.adapt(x)
    z, kept, wanted = (x.ravel() - 2) / np.nanstd(x), np.exp(-1 / 2), []
    low = high = 0
    for t in range(7):
        seen = np.flatnonzero(~np.isnan(z[: t + 1]))
        if not len(seen):
            wanted.append([0] * 7)
            continue
        last, recent = z[seen[-1]], kept ** (t - seen)
        low, high = (last + kept * (end - last) * (t > seen[0]) for end in (low, high))
        low, high = min(low, last), max(high, last)
        means = np.average(z[seen], weights=recent), z[seen].mean()
        counts = len(seen) / (len(seen) + 3), recent.sum() / (recent.sum() + 1)
        wanted.append([last, *means, low, high, *counts])
    if ages:
        wanted = np.column_stack([wanted, [1 / 3, 0, 1 / 3, 0, 0, 1 / 3, 2 / 4]])
    assert_allclose(array(layer(x))[0], wanted, atol=1e-5)


def test_statistics_of_a_huge_cohort_come_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(profile, "MOST_VALUES", 4000)
    x = np.random.default_rng(0).normal(size=(5000, 10, 3)).astype("float32")
    x[..., 0] += np.arange(5000)[:, None] % 2  # a sample of every other stay would miss this
    x[..., 1], x[4321, 5, 1], x[7:, :, 2] = 0, 1, np.nan
    often, flag, rare = profile.measurements(np.split(x, 50))
    assert 2000 <= len(often.values) == often.counts.sum() <= 4020
    assert often.values.mean() == pytest.approx(0.5, abs=0.06)
    assert flag.values.max() == 1
    assert (rare.values == x[:7, :, 2].ravel()).all()
