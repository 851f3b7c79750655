"""Reading whole stays, and labels at each step, from tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events, load_meds, load_mimic3
from keras_fglstm.data.windows import step_of

nan = np.nan
ROWS = pd.DataFrame(
    {
        "id": [1, 1, 1, 2, 2],
        "hours": [1, 2, 4, 0, 1],
        "hr": [80, nan, nan, 70, 75],
        "age": [60, 60, 60, 45, 45],
        "sick": [0, nan, 1, 0, 0],
    }
)
SICK = [[nan, 0, nan, nan, 1], [0, 0, nan, nan, nan]]


def load(source, **options):
    return load_events(source, **{"window_minutes": 60, "horizon_hours": None} | options)


def test_steps_have_exact_edges():
    assert step_of([-0.1, 0, 0.333, 1 / 3, 5 / 3], 20).tolist() == [-1, 0, 0, 1, 5]


def test_whole_stays_equal_a_pandas_group_by():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"id": rng.integers(0, 30, 900), "hours": rng.exponential(8, 900)})
    events = events.assign(name=rng.choice(["a", "b"], 900), value=rng.normal(size=900))
    labels = pd.DataFrame({"id": np.arange(30).repeat(3), "hours": rng.uniform(0, 40, 90)})
    labels["days left"] = rng.random(90)
    with pytest.warns(UserWarning, match="a later, different one in the same window"):
        cohort = load(events, labels=labels, per_step=True, window_minutes=120)
    events["step"], labels["step"] = events.hours // 2, labels.hours // 2
    assert_array_equal(cohort.lengths, pd.concat([events, labels]).groupby("id").step.max() + 1)
    grid = pd.MultiIndex.from_product([range(30), range(cohort.shape[1])])
    x = events.pivot_table("value", ["id", "step"], "name").reindex(grid)
    y = labels.sort_values("hours").groupby(["id", "step"])["days left"].last().reindex(grid)
    assert_allclose(cohort.x.reshape(-1, 2), x, atol=1e-6)
    assert_allclose(cohort.y.ravel(), y, atol=1e-6)


def test_labels_come_from_any_shape_of_table():
    wide, long = ROWS.drop(columns="age"), ROWS.melt(["id", "hours", "sick"], "hr", "name")
    named = wide.melt(["id", "hours"], var_name="name")
    worded = named.assign(value=named.value.astype(object).replace({0: "well", 1: "ill"}))
    timed = Table(ROWS.assign(minutes=ROWS.hours * 60)[["id", "minutes", "sick"]], time="minutes")
    for source, options in [
        (wide, {}),
        (long, {}),
        (named, {}),
        (worded, {"positive": "ill"}),
        (wide, {"labels": timed}),
        (wide.dropna(subset="hr").drop(columns="sick"), {"labels": timed}),
    ]:
        cohort = load(source, label="sick", per_step=True, **options)
        assert (cohort.features, cohort.lengths.tolist()) == (["hr"], [5, 2])
        assert_array_equal(cohort.y[..., 0], SICK)


def test_labels_with_timestamps_and_a_horizon():
    admitted = pd.Timestamp("2024-03-01 08:30")
    rows = ROWS.assign(at=admitted + pd.to_timedelta(ROWS.hours, "h"), admitted=admitted)
    options = {"time": "at", "start": "admitted", "horizon_hours": 3, "per_step": True}
    cohort = load(
        rows[["id", "at", "admitted", "hr"]], labels=rows[["id", "at", "sick"]], **options
    )
    assert_array_equal(cohort.y[..., 0], np.array(SICK)[:, :3])
    assert cohort.dropped == {"labels after the horizon": 1}


@pytest.mark.parametrize("static", [None, ["age"]])
def test_new_stays_get_the_same_steps_with_or_without_labels(static):
    cohort = load(ROWS, label="sick", per_step=True, static=static)
    for rows in (ROWS, ROWS.drop(columns="sick")):
        new = load_events(rows, like=cohort)
        assert (new.features, new.horizon_hours, new.y) == (cohort.features, None, None)
        assert_array_equal(new.x, cohort.x)
        assert_array_equal(new.static, cohort.static)
    with pytest.raises(ValueError, match="training cohort's: 2"):
        load(ROWS, like=load(ROWS, horizon_hours=2))


def test_a_static_value_from_later_in_a_whole_stay_is_unknown(tmp_path):
    rows = ROWS.assign(hours=ROWS.hours + 1, age=[nan, 60, 60, 45, nan])
    for stay, own in rows.groupby("id"):
        own.drop(columns="id").to_csv(tmp_path / f"{stay}.psv", sep="|", index=False)
    cohort = load(Table(tmp_path, filename="id"), static=["age"])
    assert_array_equal(cohort.static[:, 0], [nan, 45])


def test_intervals_and_categories_in_whole_stays():
    drips = {"id": [1, 2], "hours": [0.5, 0], "until": [2.5, 0.25], "rate": [4, 8]}
    modes = {"id": [2, 2], "hours": [1, 1.5], "mode": ["AC", "PS"]}
    cohort = load([Table(drips, end="until", time_unit="hours"), Table(modes, categorical="mode")])
    assert_array_equal(cohort.x[..., 0], [[2, 4, 2], [2, 0, nan]])
    assert_array_equal(cohort.x[..., 1], [[nan] * 3, [nan, 0.5, nan]])


def test_a_copy_of_the_label_is_refused_but_a_steady_feature_is_not():
    rows = pd.DataFrame({"id": np.arange(200) // 20, "hours": np.arange(200) % 20})
    rows["sick"] = (rows.id % 2 * rows.hours > 12) * 1
    with pytest.raises(ValueError, match="'well', which repeats, negates"):
        load(rows.assign(well=1 - rows.sick), label="sick", per_step=True)
    two = rows[rows.id < 2].assign(sick=rows.id, age=50 + rows.id)
    assert load(two, label="sick", per_step=True).features == ["age"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (ROWS.assign(hours=[1, 2, 1e7, 0, 1]), {}, r"hour 1e\+07 for stay 1"),
        (ROWS.assign(hours=[1, 2, 9e4, 0, 1]), {"max_gb": 1e-4}, "max_gb"),
        (ROWS, {"label": "sick"}, "per_step=True"),
        (ROWS, {"label": "sick", "positive": 1}, "per_step=True"),
        (ROWS, {"per_step": True}, "labels= or label="),
        (ROWS, {"per_step": True, "labels": {1: 0, 2: 1}}, "need their times"),
        (ROWS, {"per_step": True, "label": "ill"}, "label='ill'"),
        (ROWS.assign(hours=1), {"per_step": True, "label": "sick"}, "one label at a time"),
    ],
)
def test_what_cannot_be_read_right_is_refused(source, options, message):
    with pytest.raises(ValueError, match=message):
        load(source, **options)


@pytest.mark.parametrize("loader", [load_meds, load_mimic3])
def test_databases_need_a_horizon(loader, tmp_path):
    with pytest.raises(ValueError, match="needs a horizon"):
        loader(tmp_path, horizon_hours=None)


def test_hourly_kidney_injury_equals_its_tables(data_dir):
    folder = data_dir / "eicu-demo-hourly" / "aki"
    tables = {"labels": folder / "outc.parquet", "static": folder / "sta.parquet"}
    cohort = load(folder / "dyn.parquet", stay="stay_id", time="time", per_step=True, **tables)
    rows = pd.read_parquet(folder / "dyn.parquet").merge(pd.read_parquet(tables["labels"]))
    rows = rows.sort_values(["stay_id", "time"])
    assert_allclose(cohort.x_rows, rows[cohort.features], rtol=1e-6)
    assert_array_equal(cohort.label_rows[:, 0], rows.label)
