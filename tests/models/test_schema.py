"""A model knows its inputs: by name, unit, window and range."""

import csv
import os
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

from keras_fglstm import FGLSTM, FeatureGrouping, Schema, StaticFeatures, Stream, models
from keras_fglstm.data import Cohort, Table, load_events, load_physionet2012, simulate
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import schema_of

RNG = np.random.default_rng(0)
STAYS = [f"patient-{i:03}" for i in range(60)]
EVENTS = pd.DataFrame(
    [
        (stay, hour, name, round(RNG.normal(mean, sd), 2), unit)
        for stay in STAYS
        for hour in range(4)
        for name, mean, sd, unit in [
            ("Temp", 37, 0.6, "C"),
            ("Glucose", 130, 25, "mg/dL"),
            ("Dose", 20, 4, "mg"),
        ]
        if RNG.random() < 0.7
    ],
    columns=["id", "hours", "name", "value", "unit"],
)
STATIC = pd.DataFrame({"id": STAYS, "age": RNG.integers(20, 90, 60), "sex": ["F", "M"] * 30})
WINDOWS = {"window_minutes": 60, "horizon_hours": 4, "summed": ["Dose"]}


@pytest.fixture(scope="module")
def cohort():
    labels = pd.DataFrame({"id": STAYS, "died": RNG.integers(2, size=60)})
    return load_events(EVENTS, static=STATIC, labels=labels, **WINDOWS)


@pytest.fixture(scope="module")
def model(cohort):
    return models.train(cohort, epochs=2, verbose=False)


@pytest.fixture(scope="module")
def risk(model, cohort):
    return model.predict([cohort.x, cohort.static], verbose=0)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    model.save(path)
    return path


def changed(name, function, events=EVENTS):
    return events.assign(value=events.value.mask(events.name == name, function(events.value)))


def test_the_file_has_the_schema_and_no_patients_data(path):
    schema = Schema.of(path)
    assert schema.features == ["Dose", "Glucose", "Temp"]
    assert schema.static_features == ["age", "sex=F", "sex=M"]
    assert schema.units == {"Dose": "mg", "Glucose": "mg/dL", "Temp": "C"}
    assert (schema.window_minutes, schema.horizon_hours, schema.summed) == (60, 4, ["Dose"])
    assert (schema.categories, schema.label_names) == ({"sex": ["F", "M"]}, ["died"])
    with zipfile.ZipFile(path) as archive:
        assert not any(b"patient-" in archive.read(name) for name in archive.namelist())


HAND_OVER = """
import sys
from keras_fglstm.data import load_events
cohort = load_events("today.csv", static="static.csv", like="model.keras")
assert "keras" not in sys.modules
from keras_fglstm import models
print(*models.predict("model.keras", cohort)[:, 0])
"""


def test_a_file_and_a_shuffled_table_give_the_same_risks_in_a_new_process(path, risk):
    wide = EVENTS.pivot(index=["id", "hours"], columns="name", values="value").reset_index()
    wide = wide.sample(frac=1, random_state=0)[["Temp", "hours", "Dose", "id", "Glucose"]]
    wide.rename(columns=str.upper).to_csv(path.with_name("today.csv"), index=False, sep=";")
    static = STATIC[["sex", "age", "id"]][::-1]
    static.to_csv(path.with_name("static.csv"), index=False, quoting=csv.QUOTE_ALL)
    command, environment = (
        [sys.executable, "-c", HAND_OVER],
        os.environ | {"KERAS_BACKEND": "torch"},
    )
    done = subprocess.run(command, cwd=path.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.float32(done.stdout.split()), risk[:, 0], atol=1e-5)


def test_a_cohort_loaded_without_the_model_is_matched_by_name(model, risk):
    women = STATIC.sex == "F"
    extra = EVENTS[EVENTS.name == "Temp"].assign(name="Albumin")
    events = pd.concat([EVENTS, extra]).replace("Glucose", "GLUCOSE")
    events = events[events.id.isin(STATIC.id[women])]
    other = load_events(events, static=STATIC[women][["sex", "id", "age"]], **WINDOWS)
    assert other.static_features == ["sex=F", "age"]
    np.testing.assert_allclose(models.predict(model, other), risk[women], atol=1e-6)
    np.testing.assert_allclose(Stream(model).update(other), risk[women], atol=1e-5)


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (EVENTS, {"window_minutes": 30}, "windows of 60 minutes"),
        (EVENTS, {"summed": []}, "summed"),
        (EVENTS, {"static": None}, r"static variables.*'age'"),
        (EVENTS.replace("mg/dL", "mmol/L"), {}, "'Glucose' in the unit 'mg/dL'"),
        (EVENTS.replace("Temp", "Temperature"), {}, r"\['Temp'\], beside \['Temperature'\]"),
        (changed("Temp", lambda v: 1.8 * v + 32), {}, "'Temp'.*°F for °C"),
        (changed("Glucose", lambda v: v / 18), {}, "'Glucose'.*mg/dL and mmol/L"),
        (changed("Dose", lambda v: v * 1000), {}, "'Dose'.*mg and g"),
        (EVENTS, {"static": STATIC.assign(age=STATIC.age * 12)}, "'age'.*months and years"),
    ],
)
def test_what_the_model_would_misread_is_refused(model, events, options, message):
    other = load_events(events, **{"static": STATIC} | WINDOWS | options)
    stream = Stream(model)
    for use in (lambda: models.predict(model, other), lambda: stream.update(other)):
        with pytest.raises(ValueError, match=message):
            use()
    assert not stream.state


def test_measurements_after_the_horizon_are_refused(model):
    late = EVENTS.assign(hours=EVENTS.hours + 2)
    with pytest.raises(ValueError, match="first 4 hours"):
        models.predict(model, load_events(late, static=STATIC, **WINDOWS | {"horizon_hours": 8}))


def test_the_caller_can_accept_a_shift_or_an_absence(model, cohort):
    hot = load_events(changed("Temp", lambda v: v + 60), static=STATIC, like=model)
    wanted = model.predict([hot.x, hot.static], verbose=0)
    np.testing.assert_allclose(models.predict(model, hot, accept_shift=["temp"]), wanted, atol=1e-6)
    with pytest.raises(ValueError, match="'Temp'"):
        models.predict(model, hot, accept_shift=["Dose"])
    with pytest.raises(ValueError, match="accept_shift must name"):
        models.predict(model, hot, accept_shift=["Tmp"])
    with pytest.raises(ValueError, match="'Temp'"):
        Stream(model).update([hot.x[:, 0], hot.static])

    fewer = load_events(EVENTS[EVENTS.name != "Temp"], static=STATIC[["id", "age"]], **WINDOWS)
    x, static = cohort.x.copy(), cohort.static.copy()
    x[..., 2] = static[:, 1:] = np.nan
    found = models.predict(model, fewer, absent=["Temp", "sex"])
    np.testing.assert_allclose(found, model.predict([x, static], verbose=0), atol=1e-6)


def test_one_very_sick_patient_is_never_refused(model):
    sick = EVENTS.assign(value=EVENTS.value.mask(EVENTS.id == STAYS[0], EVENTS.value * 30))
    cohort = load_events(sick, static=STATIC, like=model)
    for stays in (1, 3, 60):
        assert np.isfinite(models.predict(model, cohort[:stays])).all()


def test_other_units_and_wards_in_real_data(challenge_dir):
    cohort = load_physionet2012(challenge_dir, window_minutes=60)
    wards = [cohort[cohort.static[:, i] == 1] for i in range(4, 8)]
    for trained, matcher in ((ward, Matcher(schema_of(ward))) for ward in wards):
        for ward in (ward for ward in wards if ward is not trained):
            dead = ward[ward.y == 1]
            assert not any(map(matcher.shifted, (ward, dead, dead[:3], dead[:25])))
    factors = {"Glucose": 1 / 18, "Creatinine": 88.4, "FiO2": 100, "Weight": 2.2, "Lactate": 9}
    factors |= {"Bilirubin": 17.1, "PaO2": 1 / 7.5, "Albumin": 10, "Mg": 1 / 2.43}
    x = cohort[4000:].x * np.float32([factors.get(name, 1) for name in cohort.features])
    found = Matcher(schema_of(cohort[:4000])).shifted(
        cohort[4000:].with_columns(x, cohort.features)
    )
    assert found.keys() == factors.keys()
    assert all("unit mistake between" in message for message in found.values())


def test_a_stream_takes_rows_by_name(model, cohort):
    by_position, by_frame, by_dict = Stream(model), Stream(model), Stream(model)
    wanted = by_position.update([cohort.x[:, 0], cohort.static])
    frame = pd.DataFrame(cohort.x[:, 0], columns=cohort.features)[["Temp", "Dose", "Glucose"]]
    for row in ([frame, cohort.static], pd.concat([STATIC, frame], axis=1)):
        by_frame.reset()
        np.testing.assert_allclose(by_frame.update(row), wanted, atol=1e-6)
    row = frame.iloc[0].dropna().to_dict() | {"sex": "f", "age": STATIC.age[0]}
    np.testing.assert_allclose(by_dict.update(row, "bed 1"), wanted[:1], atol=1e-6)
    for bad, message in [
        ([frame[["Temp", "Dose"]], cohort.static], r"none for \['Glucose'\]"),
        ({"Tmp": 37, "sex": "F", "age": 50}, r"\['Tmp'\], which it does not know"),
        ({"Temp": "high", "sex": "F", "age": 50}, "needs numbers"),
        ({"Temp": 37}, "static variables"),
    ]:
        with pytest.raises(ValueError, match=message):
            Stream(model).update(bad)


def test_a_model_of_a_bare_array_goes_by_position_and_has_no_names_to_lend(cohort):
    bare = models.paper_model("fglstm", cohort.x, units=2, projection=2)
    assert Schema.of(bare) is None
    np.testing.assert_allclose(models.predict(bare, cohort), bare(cohort.x), atol=1e-6)
    with pytest.raises(ValueError, match="bare array"):
        load_events(EVENTS, like=bare)


def test_like_asks_for_statics_only_if_the_model_reads_them(cohort, model, path):
    series_only = models.paper_model("fglstm", cohort, units=2, projection=2)
    assert load_events(EVENTS, like=series_only).static is None
    for like in (model, path, str(path), Schema.of(path)):
        with pytest.raises(ValueError, match="age"):
            load_events(EVENTS, like=like)
    with pytest.raises(ValueError, match="unit"):
        load_events(Table(EVENTS.replace("mg/dL", "mmol/L")), static=STATIC, like=path)


def test_a_file_that_is_no_model_is_named(cohort, tmp_path):
    cohort.save(tmp_path / "cohort.npz")
    with pytest.raises(ValueError, match=r"Cohort\.load"):
        load_events(EVENTS, like=tmp_path / "cohort.npz")
    with pytest.raises(FileNotFoundError):
        load_events(EVENTS, like=tmp_path / "none.keras")


def test_a_file_of_weights_brings_its_schema_and_its_summed_features(cohort, tmp_path):
    def sequential():
        return keras.Sequential([keras.Input((None, 3)), FeatureGrouping(), FGLSTM(1, 3)])

    saved, other = sequential(), sequential()
    saved.layers[0].adapt(cohort)
    saved.save_weights(tmp_path / "a.weights.h5")
    other.load_weights(tmp_path / "a.weights.h5")
    assert Schema.of(other) == Schema.of(saved) is not None
    np.testing.assert_array_equal(other(cohort.x), saved(cohort.x))
    other.layers[0].adapt(cohort.x)
    assert Schema.of(other) is None


def test_layers_adapted_to_other_columns_are_refused():
    a, layers = simulate(20, 2, 2), [FeatureGrouping(), FeatureGrouping()]
    layers[0].adapt(a)
    layers[1].adapt(a.with_columns(a.x, a.features[::-1]))
    x = keras.Input((None, 2))
    with pytest.raises(ValueError, match="one schema"):
        models.predict(keras.Model(x, layers[0](x) + layers[1](x)), a)
    with pytest.raises(ValueError, match="a cohort that has none"):
        StaticFeatures().adapt(Cohort(a.x))
