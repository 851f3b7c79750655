"""Real stays of Challenge 2019, fed to a ward as a hospital would send them."""

import itertools
import tarfile

import keras
import numpy as np
import pandas as pd

from keras_fglstm import FGLSTM, FeatureGrouping, StaticFeatures, Ward, models
from keras_fglstm.data import Table, load_events

PATIENTS, HOURS, RESTART = 500, 50, 30
VITALS = ["HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp", "EtCO2"]
STATICS = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]


def first_patients(archive_path):
    with tarfile.open(archive_path, "r|xz") as archive:
        files = itertools.islice((member for member in archive if member.isfile()), PATIENTS)
        texts = [archive.extractfile(member).read().decode().splitlines() for member in files]
    rows = [[stay, *line.split("|")] for stay, text in enumerate(texts) for line in text[1:]]
    table = pd.DataFrame(np.array(rows, float), columns=["stay", *texts[0][0].split("|")])
    return table.astype({"stay": int})[table["ICULOS"] <= HOURS]


def briefly_trained(cohort):
    keras.utils.set_random_seed(0)
    grouping, scale, width = FeatureGrouping(deltas=True), StaticFeatures(), cohort.shape[2]
    grouping.adapt(cohort)
    scale.adapt(cohort)
    inputs = [keras.Input((None, width)), keras.Input((len(STATICS),))]
    series = keras.layers.Dense(1)(FGLSTM(2, width, return_sequences=True)(grouping(inputs[0])))
    static = keras.layers.Reshape((1, 1))(keras.layers.Dense(1)(scale(inputs[1])))
    model = keras.Model(inputs, keras.ops.sigmoid(series + static))
    model.compile("adam", "binary_crossentropy")
    first = cohort[:16]
    model.train_on_batch([first.x, first.static], np.nan_to_num(first.y))
    return model


def test_late_labs_and_a_restart_give_what_predict_does(data_dir, tmp_path):
    table = first_patients(data_dir / "challenge-2019-a.tar.xz")
    source = Table(table, time_unit="hours")
    options = {"window_minutes": 60, "horizon_hours": None, "per_step": True}
    cohort = load_events(source, "stay", "ICULOS", label="SepsisLabel", static=STATICS, **options)
    model = briefly_trained(cohort)
    wanted = models.predict(model, [cohort.x, cohort.static])  # of one length, to compile once

    events = table.melt(["stay", "ICULOS"], cohort.features).dropna()
    sent = events["ICULOS"] + np.where(events["variable"].isin(VITALS), 0, 3)
    by_hour = dict(iter(events.sample(frac=1, random_state=0).groupby(sent)))
    ward = Ward(model)
    for stay, static in table.groupby("stay")[STATICS].first().iterrows():
        ward.admit(stay, 0, static)
    found = np.full_like(wanted, np.nan)
    for hour in range(cohort.shape[1] + 3):
        if hour in by_hour:
            ward.observe_many(by_hour[hour].itertuples(index=False))
        if hour == RESTART:
            ward.save(tmp_path / "ward.npz")
            ward = Ward.load(tmp_path / "ward.npz", model)
        ward.risk(hour)  # without the labs of the last three hours, which then change it
        for stay, risk in ward.risk(hour - 3).items():
            found[stay, hour - 3] = risk
        for stay in np.flatnonzero(cohort.lengths == hour - 2):
            ward.discharge(stay)
    exists = np.arange(cohort.shape[1]) < cohort.lengths[:, None]
    np.testing.assert_allclose(found[exists], wanted[exists], atol=1e-5, equal_nan=False)
    assert not ward.patients
