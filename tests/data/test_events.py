import bz2
import gzip
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LONG = pd.DataFrame(
    {
        "id": [10, 2, 2, 2, 10],
        "hours": [1.5, 0.25, 0.5, 2.0, 2.5],
        "name": ["Na", "HR", "HR", "HR", "HR"],
        "value": [140.0, 60.0, 70.0, 90.0, 55.0],
    }
)
WIDE = LONG.pivot(index=["id", "hours"], columns="name", values="value")
X = [[[65, nan], [90, nan]], [[nan, nan], [nan, 140]]]
ADMITTED = {2: datetime(2020, 3, 28, 23), 10: datetime(2300, 1, 1, 8, 30)}


def load(source, **options):
    return load_events(source, **{"window_minutes": 60, "horizon_hours": 2} | options)


def check(cohort):
    assert (cohort.stay_ids.tolist(), cohort.features) == ([2, 10], ["HR", "Na"])
    assert_array_equal(cohort.x, np.array(X, np.float32), strict=True)


@pytest.mark.parametrize("table", [LONG, WIDE.reset_index()], ids=["long", "wide"])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "csv.bz2", "csv.xz", "zip", "parquet"])
def test_files(tmp_path, table, suffix):
    path = tmp_path / f"events.{suffix}"
    table.to_parquet(path) if suffix == "parquet" else table.to_csv(path)
    check(load(path))


def test_compression_is_known_by_content(tmp_path):
    with pa.output_stream(tmp_path / "events", compression="zstd") as file:
        file.write(LONG.to_csv().encode())
    check(load(tmp_path / "events"))


@pytest.mark.parametrize(
    "table",
    [
        LONG.astype({"name": "category", "id": float}),
        LONG.astype(object),
        WIDE,
        pl.from_pandas(LONG).cast({"name": pl.Categorical}),
        pl.from_pandas(LONG).lazy(),
        pa.table(LONG),
        LONG.to_dict("list"),
    ],
)
def test_frames(table):
    check(load(table))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_glob_of_files_whose_columns_differ(tmp_path, suffix):
    wide = WIDE.reset_index()
    for i, part in enumerate([wide[:3].drop(columns="Na"), wide[3:].iloc[:, ::-1]]):
        getattr(part, f"to_{suffix}")(tmp_path / f"part-{i}.{suffix}", index=False)
    check(load(tmp_path / f"part-*.{suffix}"))
    check(load(tmp_path))


def test_a_large_file_with_text_in_its_last_row(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_fglstm.data.tables.scratch.HELD_BYTES", 1000)
    monkeypatch.setattr("keras_fglstm.data.tables.delimited.BLOCK_BYTES", 2**16)
    rows = LONG.to_csv(index=False, header=False) * 70_000
    (tmp_path / "events.csv").write_text(f"id,hours,name,value\n{rows}2,0,HR,ERROR\n")
    with pytest.warns(UserWarning, match="1 text values"):
        cohort = load(tmp_path / "events.csv")
    check(cohort)
    assert cohort.dropped["events after the horizon"] == 70_000


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations(tmp_path, unit):
    table = LONG.assign(hours=pd.to_timedelta(LONG.hours, "h").dt.as_unit(unit))
    pq.write_table(pa.table(table), tmp_path / "events.parquet")
    table.to_csv(tmp_path / "events.csv")
    for source in (table, tmp_path / "events.parquet", tmp_path / "events.csv"):
        check(load(source))


def test_numbers_in_another_unit():
    check(load(Table(LONG.assign(hours=LONG.hours * 60), time_unit="minutes")))


def test_timestamps_count_from_admission():
    start = LONG.id.map(ADMITTED)
    table = LONG.assign(hours=start + LONG.hours.map(lambda hours: timedelta(hours=hours)))
    stays = pd.DataFrame({"id": list(ADMITTED), "admitted": list(ADMITTED.values())})
    check(load(table.assign(admitted=start), start="admitted"))
    check(load(table, static=stays, start="admitted"))
    with pytest.raises(ValueError, match="start="):
        load(table)
    # The first stay spans the change to summer time.
    zoned = table.assign(hours=table.hours.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"))
    in_utc = stays.assign(admitted=stays.admitted.dt.tz_localize("UTC"))
    check(load(zoned, static=in_utc, start="admitted"))
    check(load(zoned.astype(str), static=in_utc.astype(str), start="admitted"))
    with pytest.raises(ValueError, match="time zone"):
        load(zoned, static=stays, start="admitted")


def test_labels_and_statics_join_by_id():
    labels = pd.DataFrame({"id": [30, 10, 2, 4], "died": [1, 0, 1, None]})
    static = pd.DataFrame(
        {
            "ID": [10, 4, 2],
            "age": ["50", "1", "NA"],
            "unit": ["icu", "x", "None"],
            "ward": [3, 1, 7],
            "subject_id": [8, 9, 8],
        }
    )
    cohort = load(LONG, labels=labels, static=Table(static, categorical=["ward"]))
    assert (cohort.stay_ids.tolist(), cohort.y.tolist()) == ([2, 10, 30], [1, 0, 1])
    assert_array_equal(cohort.x, [*X, np.full((2, 2), nan)])
    assert cohort.static_features == ["age", "unit=None", "unit=icu", "ward=3", "ward=7"]
    assert_array_equal(cohort.static, [[nan, 1, 0, 0, 1], [50, 0, 1, 1, 0], [nan] * 5])
    assert cohort.patient_ids.tolist() == ["8", "8", "stay 30"]
    assert cohort.dropped == {"events after the horizon": 1, "stays with no label": 1}


@pytest.mark.parametrize("labels", [{10: True, 2: False}, pd.Series(["yes", "No"], [10, 2])])
def test_labels_by_id(labels):
    assert load(LONG, labels=labels).y.tolist() == [0, 1]


def test_columns_with_a_role_are_no_inputs():
    table = WIDE.reset_index().eval("died = id == 2\nage = id * 5\npatient_id = 1")
    cohort = load(table, label="died", static=["age"])
    check(cohort)
    assert (cohort.y.tolist(), cohort.static.tolist()) == ([1, 0], [[10], [50]])
    stays = table[["id", "died", "age"]].assign(aki=0)
    cohort = load(LONG, labels=stays, label=["aki", "died"], static=stays)
    assert (cohort.y.tolist(), cohort.static_features) == ([[0, 1], [0, 0]], ["age"])


def test_events_after_the_horizon_change_nothing():
    later = pd.DataFrame({"id": 2, "hours": 2.001, "name": ["Lactate"] + ["hr"] * 9, "value": 1})
    check(load(pd.concat([LONG, later])))


def test_a_cohort_for_prediction_is_laid_out_like_the_training_cohort():
    static = {"id": [2, 10], "sex": ["F", "M"], "age": [1, 2]}
    train = load(LONG, static=static, features=["Na", "HR"], summed=["HR"])
    new = {"id": [7, 7, 8], "hours": [0, 0, 1], "name": ["hr", "HR", "pH"], "value": [1, 2, 3]}
    cohort = load_events(new, static={"id": [7, 8], "AGE": [9, 9], "sex": ["m", "X"]}, like=train)
    assert (cohort.features, cohort.static_features) == (train.features, train.static_features)
    assert_array_equal(cohort.x, [[[nan, 3], [nan, nan]], np.full((2, 2), nan)])
    assert cohort.static.tolist() == [[0, 1, 9], [0, 0, 9]]
    assert sum(cohort.dropped.values()) == 2
    wide = Table({"id": [7], "hours": [0], "pH": [7], "hr": [5]}, absent=["Na", "sex", "age"])
    assert_array_equal(load_events(wide, like=train).x, [[[nan, 5], [nan, nan]]])
    with pytest.raises(ValueError, match="sex=F"):
        load_events(new, static={"id": [7], "age": [9]}, like=train)
    with pytest.raises(ValueError, match="window_minutes=5"):
        load_events(new, window_minutes=5, like=train)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_quotes_in_names_and_paths_stay_text(tmp_path, suffix):
    names = {"id": 'a"; DROP TABLE x; --b', "hours": "it's", "name": "{0} %s", "value": "stay"}
    path = tmp_path / "o'brien [1] a=b" / f"x\"'); --.{suffix}"
    path.parent.mkdir()
    getattr(LONG.rename(columns=names), f"to_{suffix}")(path, index=False)
    check(load_events(Table(path, time_unit="hours"), *names.values(), 60, 2))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
@pytest.mark.parametrize("damage", ["half", "trailer", "checksum"])
def test_a_damaged_compressed_file_is_an_error(tmp_path, compress, damage):
    data = compress(b"id,hours,HR\n" + b"".join(b"%d,1,60\n" % i for i in range(40_000)))
    cuts = {"half": data[: len(data) // 2], "trailer": data[:-4]}
    (tmp_path / "x.csv.gz").write_bytes(cuts.get(damage, data[:-8] + bytes(4) + data[-4:]))
    with pytest.raises(ValueError, match="cut off or damaged"):
        load(tmp_path / "x.csv.gz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stay": "stay_id"}, r"stay_id.*columns=\['id'"),
        ({"feature": "name"}, "both feature and value"),
        ({"labels": {"id": [2, 2], "y": [0, 1]}}, "0.0 and 1.0 for stay 2"),
        ({"labels": {"id": [2], "y": [0], "z": [1]}}, "label="),
        ({"labels": {"id": [2], "y": ["dead"]}}, "'dead'"),
        ({"labels": {"id": ["A2"], "y": [1]}}, "Check the stay ids"),
        ({"static": {"id": [2], "discharged": ["2020-01-01"]}}, "columns="),
        ({"patient": "mrn"}, "patient='mrn'"),
        ({"window_minutes": 0}, "window_minutes=0"),
        ({"window_minutes": 1e-7}, r"19.2 GB.*max_gb"),
        ({"source": LONG.rename(columns={"name": "test"})}, "feature= and value="),
        ({"source": LONG.assign(hours=1e9)}, "times are hours"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        load(**{"source": LONG} | options)


def test_the_hourly_eicu_tables_equal_pandas(data_dir):
    folder = data_dir / "eicu-demo-hourly" / "mortality24"
    tables = {"labels": folder / "outc.parquet", "static": folder / "sta.parquet"}
    cohort = load_events(folder / "dyn.parquet", "stay_id", "time", None, None, 60, 24, **tables)
    rows = pd.read_parquet(folder / "dyn.parquet")
    rows["time"] = (rows.time // pd.Timedelta(hours=1)).clip(upper=23)
    expected = rows.groupby(["stay_id", "time"]).mean()[cohort.features].to_numpy()
    assert_allclose(cohort.x, expected.reshape(1367, 24, 48), rtol=1e-6, atol=1e-6)
    labels = pd.read_parquet(tables["labels"]).set_index("stay_id").label
    assert_array_equal(cohort.y, labels[cohort.stay_ids])


def test_text_labels_with_a_positive_value():
    labels = {"id": [2, 10, 11, 12], "status": ["Alive", " expired", "NA", ""]}
    cohort = load(LONG, labels=labels, positive="Expired")
    assert (cohort.stay_ids.tolist(), cohort.y.tolist()) == ([2, 10], [0, 1])
    with pytest.raises(ValueError, match="with positive="):
        load(LONG, labels=labels)
    with pytest.raises(ValueError, match=r"Alive.*positive='dead'"):
        load(LONG, labels=labels, positive="dead")


def test_minutes_are_not_silently_read_as_hours():
    table = {"id": [1] * 40, "offset": np.arange(40) * 3, "HR": np.arange(40.0)}
    with pytest.raises(ValueError, match="time_unit='minutes'"):
        load(table, time="offset")
    cohort = load(Table(table, time_unit="minutes"), time="offset")
    assert cohort.x.ravel().tolist() == [9.5, 29.5]
    assert load(Table(table, time_unit="hours"), time="offset").x[0, 0, 0] == 0


def test_a_column_of_row_ids_is_no_feature():
    rows = np.arange(200)
    table = {"id": rows % 2, "hours": rows / 100, "rowid": rows, "fluid": rows % 7}
    assert load(table).features == ["fluid"]
    assert load(table, features=["rowid"]).features == ["rowid"]
