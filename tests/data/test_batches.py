import tracemalloc

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm import FeatureGrouping, models
from keras_fglstm.batches import Batches
from keras_fglstm.data import Cohort, load_events, simulate


def test_each_epoch_has_every_stay_once_with_its_own_label():
    ids = np.arange(10)
    cohort = Cohort(ids.reshape(10, 1, 1), y=ids, static=ids[:, None])
    batches, orders = Batches(cohort, 4, shuffle=True, static=True), []
    for _ in range(2):
        epoch = [batches[i] for i in range(len(batches))]
        for (x, static), y in epoch:
            assert_array_equal(x[:, 0, 0], y)
            assert_array_equal(static[:, 0], y)
        orders.append([stay for _, y in epoch for stay in y])
        batches.on_epoch_end()
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(ids)


@pytest.mark.backends
def test_predictions_line_up_with_a_cohort_that_has_no_labels():
    data = simulate(10, 2, 2)
    cohort = Cohort(np.nan_to_num(data.x), static=data.static)[::-1]
    x, static = keras.Input((2, 2)), keras.Input((3,))
    model = keras.Model([x, static], x[:, 0, :1] + static[:, :1])
    risk = model.predict(Batches(cohort, 4, static=True), verbose=0)
    assert_allclose(risk, cohort.x[:, 0, :1] + cohort.static[:, :1], rtol=1e-6)


def test_adapting_and_fitting_copy_no_tensor():
    x = np.full((6000, 100, 100), np.nan, np.float32)
    x[:, 0] = np.arange(100)
    cohort = Cohort(x, y=np.arange(6000) % 2)
    model = keras.Sequential([keras.Input((100, 100)), keras.layers.Lambda(lambda x: x[:, 0])])
    model.add(keras.layers.Dense(1))
    model.compile("adam", "mse")
    grouping = FeatureGrouping()
    tracemalloc.start()
    train, validation, _ = cohort.split()
    grouping.adapt(train)
    model.fit(Batches(train, shuffle=True), validation_data=Batches(validation), verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_the_hourly_eicu_tables_reach_a_trained_model(data_dir, monkeypatch):
    """The lines of docs/tutorials/tables.md."""
    monkeypatch.chdir(data_dir / "eicu-demo-hourly" / "mortality24")
    keras.utils.set_random_seed(0)
    tables = {"labels": "outc.parquet", "static": "sta.parquet"}
    cohort = load_events(
        "dyn.parquet", "stay_id", "time", window_minutes=60, horizon_hours=24, **tables
    )
    train, validation, test = cohort.split(stratify=True)
    model = models.paper_model("fglstm", train.x, units=4)
    model.fit(train.x, train.y, validation_data=(validation.x, validation.y), epochs=5)
    print(model.evaluate(test.x, test.y))
    assert model.evaluate(train.x, train.y)[1] > 0.75


def test_whole_stays_are_padded_to_their_batch():
    lengths = np.repeat([3, 20, 100], 4)
    cohort = Cohort([np.full((n, 1), n) for n in lengths], y=[np.full(n, n) for n in lengths])
    batches = Batches(cohort, 2, shuffle=True)
    for x, y in (batches[i] for i in range(1, 6)):
        assert x.shape[1] == {3: 8, 20: 24, 100: 128}[np.nanmax(x)]
        assert_array_equal(x, y)
    assert Batches(cohort.relabel(lengths), 4)[0][0].shape == (4, 8, 1)
    uneven = Cohort([np.zeros((n, 10)) for n in [1] * 1000 + [100_000]])
    with pytest.raises(ValueError, match="shuffle=True"):
        Batches(uneven)[0]


@pytest.mark.backends
def test_keras_evaluates_and_predicts_on_whole_stays():
    stays = [np.arange(n, dtype="float32")[:, None] for n in [2, 3, 2, 3, 2, 3, 2, 20]]
    cohort = Cohort(stays, y=stays)
    x = keras.Input((None, 1))
    model = keras.Model(x, 2 * x)
    assert_array_equal(model.predict(Batches(cohort, 2), verbose=0), 2 * cohort.x)
    total = keras.Model(x, keras.ops.sum(keras.ops.nan_to_num(x), axis=1))
    total.compile(loss="mae")
    cohort = cohort.relabel([stay.sum() + 1 for stay in stays])
    assert total.evaluate(Batches(cohort, 2), verbose=0) == pytest.approx(1)
