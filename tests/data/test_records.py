"""What hospitals' records hold, and the ways in which they come."""

import gzip
import tarfile
from datetime import datetime, time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def load(source, **options):
    return load_events(source, **{"window_minutes": 60, "horizon_hours": 3} | options)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    return folder


def test_one_file_for_each_patient(tmp_path):
    files = {
        "p1.psv": "hours|hr|k\n0|60|4\n1|61|NaN",
        "ward/p2.csv.gz": "Exported today\nk,hours\n5,2\n",
        "p3.1.psv": "hours|hr|k\n",
        "p4.psv": "hours|hr|k\r\n\r\n0|64|\r\n",
    }
    cohort = load(Table(write(tmp_path, files), filename="id"))
    assert (cohort.stay_ids.tolist(), cohort.features) == (["p1", "p2", "p3.1", "p4"], ["hr", "k"])
    assert_array_equal(cohort.x[..., 0], [[60, 61, nan], [nan] * 3, [nan] * 3, [64, nan, nan]])
    assert_array_equal(cohort.x[:2, :, 1], [[4, nan, nan], [nan, nan, 5]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("7.csv", "hours,hr\n0,60,5\n", "fit the header.*7.csv"),
        ("7.csv", 'hours,hr\n0,"60\n', "quote must close.*7.csv"),
        ("7.csv", "time,hr\n0,60\n", r"\['hours'\].*7.csv"),
        ("7.csv", "", "empty.*7.csv"),
        ("7.csv", "id,hours,hr\n7,0,60\n", "own name.*7.csv"),
        ("copy/7.csv", "hours,hr\n0,60\n", "own name.*copy"),
    ],
)
def test_the_one_bad_file_among_many_is_named(tmp_path, name, text, message):
    write(tmp_path, {f"{i}.csv": "hours,hr\n0,60\n" for i in range(20)} | {name: text})
    with pytest.raises(ValueError, match=message):
        load(Table(tmp_path, filename="id"))


def test_hidden_files_and_folders_are_not_data(tmp_path):
    names = ["a.csv", ".ipynb_checkpoints/a.csv", "_temporary/0/a.csv", "._a.csv", "~$a.csv"]
    folder = write(tmp_path / ".data", dict.fromkeys(names, "id,hours,urine\n1,0,100\n"))
    for source in (folder, folder / "**" / "*.csv", [folder, folder / "a.csv"]):
        assert load(source, summed=["urine"]).x[0, 0, 0] == 100


def test_partitions_are_columns(tmp_path):
    rows = {"id": ["01", "2"], "hours": [0, 0], "name": ["a/b c", "k"], "value": [1, 2]}
    pq.write_to_dataset(pa.table(rows), tmp_path / "x=1", partition_cols=["name", "id"])
    for source in (tmp_path / "x=1", tmp_path / "x=1" / "*" / "*" / "*.parquet"):
        cohort = load(source)
        assert (cohort.stay_ids.tolist(), cohort.features) == (["01", "2"], ["a/b c", "k"])
        assert_array_equal(cohort.x[:, 0], [[1, nan], [nan, 2]])
    wide = write(tmp_path / "wide", {"year=2020/a.csv": "id,hours,hr\n1,0,60\n"})
    assert load(wide).features == ["hr"]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    day = datetime(2024, 3, 1)
    sheets = {
        "Vitals": [["Ward 4"], [], ["ID", "date", "at", "hr"], [7, day, time(0, 30), 1.234]],
        "Stays": [["id", "admitted", "age"], [7, day, "> 89"]],
    }
    sheets["Vitals"] += [[], [7, day, time(14, 0), "ERROR"], ["7", day, time(2, 0), "70"]]
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "ward.xlsx")
    options = {"time": ("date", "at"), "start": "admitted"}
    cohort = load(path, static=Table(path, sheet="Stays"), **options)
    assert_allclose(cohort.x.ravel(), [1.234, nan, 70])
    assert (cohort.stay_ids.tolist(), cohort.static.tolist()) == ([7], [[89]])
    for static, message in [(path, "'Vitals', 'Stays'.*sheet="), (Table(path, sheet="x"), "'x'")]:
        with pytest.raises(ValueError, match=message):
            load(path, static=static, **options)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_lists_of_frames_and_of_arrays():
    arrays = [np.array([[0, 60.5]]), np.empty((0, 2)), np.array([[0, 70], [2, 72]])]
    frames = [pd.DataFrame(array, columns=["hours", "hr"]) for array in arrays]
    expected = [[60.5, nan, nan], [nan] * 3, [70, nan, 72]]
    for table in (
        Table(frames, filename="id"),
        Table(arrays, columns=["hours", "hr"], filename="id"),
    ):
        assert_array_equal(load(table).x[..., 0], expected)
    named = [frames[2].assign(id=9), frames[0].iloc[:, ::-1].assign(id=8)]
    assert_array_equal(load(named).x[..., 0], expected[::2])
    for source, message in [(frames, "filename="), (arrays, r"Cohort\(arrays\)")]:
        with pytest.raises(ValueError, match=message):
            load(source)


def test_a_category_is_each_levels_share_of_its_window():
    wide = pd.DataFrame({"id": 1, "hours": [0, 0.2, 0.4, 2, 2, 9], "hr": 80})
    wide["mode"] = ["AC", "SIMV", "ac", "SIMV", "NA", "late"]
    for rows in (wide, wide.melt(["id", "hours"], var_name="name")):
        train = load(Table(rows, categorical="mode"))
        assert train.features == ["hr", "mode=AC", "mode=SIMV"]
        assert_allclose(train.x[0, :, 1:], [[2 / 3, 1 / 3], [nan, nan], [0, 1]])
    new = load({"id": [1, 1], "hours": [0, 1], "hr": [1, 2], "Mode": ["simv", "CPAP"]}, like=train)
    assert_array_equal(new.x[0, :, 1:], [[0, 1], [0, 0], [nan, nan]])
    assert new.dropped == {"levels of 'mode' that were not asked for": 1}
    assert load(Table(wide, categorical="mode"), features=["mode"]).features == train.features[1:]
    with pytest.raises(ValueError, match="cannot be summed"):
        load(Table(wide, categorical="mode"), summed=["mode=AC"])


INFUSIONS = pd.DataFrame(
    [(1, -1, 0.5, 4), (1, 0.25, 1, 8), (2, 2.5, 99, 6), (2, 3, 4, 9), (2, -2, 0, 9)],
    columns=["id", "hours", "end_hours", "drug"],
)


def test_an_infusion_is_its_mean_rate_or_its_amount():
    table = Table(INFUSIONS, end="end_hours")
    assert_array_equal(load(table).x[..., 0], [[8, 0, nan], [nan, nan, 3]])
    assert_array_equal(load(table, horizon_hours=2.75).x[1, :, 0], [nan, nan, 2])
    with pytest.raises(ValueError, match="per="):
        load(table, summed=["drug"])
    bolus = Table({"id": [1], "hours": [0.1], "drug": [20]})
    amounts = load([Table(INFUSIONS, end="end_hours", per="minutes"), bolus], summed=["drug"])
    assert_array_equal(amounts.x[..., 0], [[500, 0, nan], [nan, nan, 180]])
    with pytest.raises(ValueError, match="rates and single values"):
        load([table, bolus])


def test_a_category_may_hold_for_an_interval():
    rows = {"id": [1, 1], "hours": [0.5, 1.25], "end_hours": [1.25, 2], "mode": ["AC", "PS"]}
    cohort = load(Table(rows, end="end_hours", categorical="mode"))
    assert cohort.x[0].tolist() == [[0.5, 0], [0.25, 0.75], [0, 0]]


@pytest.mark.parametrize("end", [None, 0.5])
def test_an_interval_needs_an_end_after_its_start(end):
    with pytest.raises(ValueError, match=r"needs an end.*stay 1"):
        load(Table({"id": [1], "hours": [1], "end_hours": [end], "drug": [1]}, end="end_hours"))


def test_codes_for_missing():
    wide = pd.DataFrame({"id": 1, "hours": [0, 0, 1], "co": ["-200,0", "2,5", "n.d."], "be": -200})
    static = Table({"id": [1, 2], "age": [-1, 5], "y": [0, -1], "sex": ["-1", "F"]}, missing=[-1])
    for rows in (wide, wide.melt(["id", "hours"], var_name="name")):
        table = Table(rows, missing={"co": [-200, "N.D."]})
        cohort = load(table, static=static, label="y", features=["co", "be"])
        assert_array_equal(cohort.x, [[[2.5, -200], [nan, -200], [nan, nan]]])
        assert_array_equal(cohort.static, [[nan]])
        assert np.nanmin(load(Table(rows, missing=[-200, "n.d."])).x) == 2.5


def test_real_numbers_among_text_keep_their_value():
    rows = {"id": [1] * 3, "hours": [0, 1, 2], "a": [1.234, "36,6", "1.234"]}
    assert_allclose(load(Table(rows, decimal=",")).x.ravel(), [1.234, 36.6, 1234])


def test_bounds_are_read_and_counted():
    rows = {"id": [1] * 3, "hours": [0, 1, 2], "tni": ["<0,01", "≥ 50", "0,5"]}
    cohort = load(rows, static={"id": [1], "age": ["> 89"]})
    assert_allclose(cohort.x.ravel(), [0.01, 50, 0.5])
    assert cohort.static.tolist() == [[89]]
    assert "'tni' read as their bound, as in '> 89': 2." in cohort.report()
    with pytest.raises(ValueError, match="'>30'"):
        load(rows, labels={1: ">30"})


def test_renaming_columns_and_features():
    rows = {"Stay": [1] * 3, "t": [0, 0, 60], "item": [211, 220045, 51], "value": [60, 80, 120]}
    rename = {"stay": "id", "t": "minutes", 211: "HR", 220045: "HR"}
    cohort = load(Table(rows, rename=rename, time="minutes", feature="item", value="value"))
    assert cohort.features == ["51", "HR"]
    assert_array_equal(cohort.x[0, :2], [[nan, 70], [120, nan]])


def test_rows_that_repeat_exactly_are_counted():
    rows = pd.DataFrame(
        {"id": [1, 1, 1, 2, 1], "hours": 0, "a": [1, 1, 1, 1, 2], "b": [2, 2, 2, 2, 1]}
    )
    assert "of source, all kept: 2." in load(rows).report()
    assert "of source, all kept: 4." in load(rows.melt(["id", "hours"], var_name="name")).report()
    assert "repeats" not in load(rows[2:]).report()


def test_a_table_of_patients():
    events = {"id": [1, 2, 3, 4], "hours": [0] * 4, "hr": [1, 2, 3, 4], "mrn": [8, 7, 8, 5]}
    people = Table({"MRN": ["007", "008", "009"], "sex": ["F", "M", "X"]}, per_patient=True)
    cohort = load(events, static=[people])
    assert cohort.static_features == ["sex=F", "sex=M"]
    assert_array_equal(cohort.static, [[0, 1], [1, 0], [0, 1], [nan, nan]])


def test_a_static_value_first_known_after_the_horizon_is_unknown():
    rows = {
        "id": [1, 1, 2, 2, 3],
        "hours": [0, 9, 0, 9, 9],
        "hr": [1] * 5,
        "kg": [None, 7, 8, None, 9],
    }
    assert_array_equal(load(rows, static=["kg"]).static.ravel(), [nan, 8, 9])


def test_challenge_2019_loads_from_its_folder(data_dir, tmp_path):
    with tarfile.open(data_dir / "challenge-2019-a.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "challenge-2019" / "training_setA"
    static = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
    table = Table(folder, filename="stay", time_unit="hours")
    cohort = load_events(table, "stay", "ICULOS", window_minutes=60, static=static)
    assert cohort.shape == (20_336, 48, 34)
    for i in range(0, len(cohort), 199):
        rows = pd.read_csv(folder / f"{cohort.stay_ids[i]}.psv", sep="|")
        assert_allclose(cohort.static[i], rows[static].iloc[0], rtol=1e-6)
        rows = rows[rows.ICULOS <= 48]
        means = rows.groupby(rows.ICULOS.clip(upper=47))[cohort.features].mean()
        assert_allclose(cohort.x[i], means.reindex(range(48)), rtol=1e-6)


def test_linked_folders_are_read_once_and_backups_never(tmp_path):
    row = "id,hours,urine\n{},0,100\n"
    write(tmp_path, {f"a/{name}": row.format(1) for name in ("1.csv", "1.csv~", "1.csv.bak")})
    write(tmp_path, {"b/2.csv": row.format(2)})
    for name, target in [("other", "b"), ("loop", "a")]:
        (tmp_path / "a" / name).symlink_to(tmp_path / target)
    assert load(tmp_path / "a", summed=["urine"]).x[:, 0, 0].tolist() == [100, 100]


def test_unusual_kinds_of_column(tmp_path):
    rows = {
        "id": [1, 2],
        "t": np.array([60, 120], "m8[m]"),
        "a": np.ma.array([1, 9.0], mask=[0, 1]),
    }
    rows["b"] = pd.arrays.SparseArray([0, 5])
    static = pd.DataFrame({"age": pd.cut([30, 70], [0, 50, 99])}, pd.RangeIndex(1, 3, name="id"))
    static.astype(str).to_parquet(tmp_path / "static.parquet")
    empty = pd.DataFrame(columns=["id", "t", "name", "value", "unit"])
    for table in (static, tmp_path / "static.parquet"):
        cohort = load([Table(rows), Table(empty)], time="t", static=table)
        assert_array_equal(cohort.x[[0, 1], [1, 2]], [[1, 0], [nan, 5]])
        assert cohort.static_features == ["age=(0, 50]", "age=(50, 99]"]


def test_a_summed_rate_has_the_unit_of_its_amount():
    rates = INFUSIONS.assign(drug_unit="mg/h")
    bolus = Table({"id": [1], "hours": [0.1], "drug": [20], "drug_unit": ["mg"]})
    cohort = load([Table(rates, end="end_hours", per="hours"), bolus], summed=["drug"])
    assert (cohort.x[0, 0, 0], cohort.units) == (28, {"drug": "mg"})
    with pytest.raises(ValueError, match=r"per='minutes'.*'mg/h'"):
        load(Table(rates, end="end_hours", per="minutes"), summed=["drug"])
