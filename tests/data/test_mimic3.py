import gzip
import shutil
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import load_mimic3
from keras_fglstm.data.databases.mimic3_items import PAPER_FEATURES, URINE

FOLEY, CREATININE, HEART_RATE = 226559, 50912, 211
HEADERS = {
    "ADMISSIONS": "SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,HOSPITAL_EXPIRE_FLAG",
    "PATIENTS": "SUBJECT_ID,GENDER,DOB",
    "ICUSTAYS": "HADM_ID,DBSOURCE",
    "DIAGNOSES_ICD": "HADM_ID,ICD9_CODE",
    "CHARTEVENTS": "HADM_ID,ITEMID,CHARTTIME,VALUENUM,ERROR",
    "LABEVENTS": "HADM_ID,ITEMID,CHARTTIME,VALUENUM",
    "OUTPUTEVENTS": "HADM_ID,ITEMID,CHARTTIME,VALUE",
}


def at(hours):
    return datetime(2150, 6, 1) + timedelta(hours=hours)


def write(folder, stays=1, **tables):
    """A database of 200-hour stays of adults, unless `tables` says otherwise."""
    tables.setdefault("ADMISSIONS", [(i, i, at(0), at(200), 0) for i in range(stays)])
    tables.setdefault("PATIENTS", [(i, "F", "2100-01-01 00:00:00") for i in range(stays)])
    for name, header in HEADERS.items():
        lines = [header, *(",".join(map(str, row)) for row in tables.get(name, []))]
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    return folder


def test_the_cohort_rules_and_their_counts(tmp_path, capsys):
    births = ["2132-06-01", "2132-06-02", "1850-06-01", "2100-01-01", "2100-01-01"]
    write(
        tmp_path,
        PATIENTS=[(i, "M", f"{day} 00:00:00") for i, day in enumerate(births)],
        ADMISSIONS=[(i, i, at(0), at(h), i % 2) for i, h in enumerate([48, 99, 99, 47.9, 99])],
        ICUSTAYS=[(0, "metavision"), (2, "metavision"), (2, "carevue")],
    )
    cohort = load_mimic3(tmp_path)
    assert (cohort.stay_ids.tolist(), cohort.static[:, 0].tolist()) == ([0, 2, 4], [18, 90, 50])
    printed = capsys.readouterr().out
    assert "-1  admissions under age 18" in printed
    assert "-1  admissions shorter than 48 hours" in printed
    assert load_mimic3(tmp_path, cohort="metavision").stay_ids.tolist() == [0]
    assert load_mimic3(tmp_path, cohort="carevue").stay_ids.tolist() == [2, 4]


def test_which_events_reach_the_tensor(tmp_path):
    rates = [(-1, 1, 0), (0, 60, 0), (0.2, 70, ""), (0.3, 1, 1), (1, "", 0), (48, 80, 0)]
    write(
        tmp_path,
        CHARTEVENTS=[(0, HEART_RATE, at(h), *rest) for h, *rest in [*rates, (48.01, 1, 0)]],
        LABEVENTS=[(0.0, i, at(2), v) for i, v in [(50811, 9), (51222, 11), (50855, 99)]]
        + [("", 51222, at(2), 5)],
    )
    cohort = load_mimic3(tmp_path)
    cells = {(int(s), int(f)): cohort.x[0, s, f] for s, f in np.argwhere(~np.isnan(cohort.x[0]))}
    assert cells == {(0, 0): 65, (143, 0): 80, (6, 41): 10}
    assert list(cohort.dropped.values()) == [1] * 6


def test_aki_cases_worked_out_here(tmp_path):
    def hourly(first, last, volume, item=FOLEY):
        return [(item, hour, volume) for hour in range(first, last + 1)]

    def creatinine(*pairs):
        return [(CREATININE, *pair) for pair in pairs]

    cases = [
        (creatinine((40, 1.1), (60, 1.4)), 60),
        (creatinine((40, 1.1), (60, 1.39)), None),
        (creatinine((10, 1.0), (58, 1.3)), 58),
        (creatinine((10, 1.0), (58.1, 1.3)), None),
        (creatinine((50, 2.0), (60, 1.0)), None),
        (creatinine((60, 1.0), (60, 2.0)), None),
        (creatinine((1, 1.0), (48, 1.5), (70, 2.5)), 48),
        (creatinine((190, 1.0), (201, 2.0)), None),  # after discharge
        (hourly(50, 56, 24), 56),
        (hourly(50, 70, 25), None),
        (hourly(50, 55, 0), None),  # six entries span five hours
        ([(FOLEY, 50, 100), (FOLEY, 70, 10), (FOLEY, 71, 10)], None),  # a gap in the charting
        ([(FOLEY, 50, 900), (FOLEY, 54, 90), (FOLEY, 58, 100)], 58),  # 190 ml in eight hours
        (hourly(50, 60, 15) + hourly(50, 60, 15, 226560), None),  # two routes add up
        (hourly(50, 60, 510, 227489) + hourly(50, 60, 500, 227488), 56),  # irrigant is no urine
        (hourly(10, 16, 0) + creatinine((60, 1.0), (70, 2.0)), 16),
        (creatinine((-20, 1.0), (10, 1.4)), 10),  # a baseline from before the admission
        (creatinine((-40, 1.0), (10, 1.4)), None),
        (creatinine((-30, 1.0), (-10, 1.4)), None),
        ([*hourly(50, 56, 10), (FOLEY, 53.5, 5000)], 56),  # an impossible volume hides nothing
    ]
    rows = [(i, item, at(h), v) for i, (events, _) in enumerate(cases) for item, h, v in events]
    write(
        tmp_path,
        len(cases),
        LABEVENTS=[row for row in rows if row[1] == CREATININE],
        OUTPUTEVENTS=[row for row in rows if row[1] != CREATININE],
    )
    onset = np.array([hour for _, hour in cases], float)
    cohort = load_mimic3(tmp_path, "aki")
    assert_array_equal(cohort.metadata["aki_onset"], onset)
    assert_array_equal(cohort.y, onset > 48)
    rest = load_mimic3(tmp_path, "aki", exclude_earlier_aki=True)
    assert set(cohort.stay_ids) - set(rest.stay_ids) == {6, 15, 16}


def test_a_baseline_is_the_patients_whatever_admission_it_bears(tmp_path):
    rows = [(0, "", -5, 1.0), (0, 0, 10, 1.4), (1, 77, -5, 1.0), (1, 1, 9, 1.4), (2, 2, 8, 1.4)]
    (write(tmp_path, 3) / "LABEVENTS.csv.gz").unlink()
    lines = [f"{s},{h},{CREATININE},{at(hour)},{value}\n" for s, h, hour, value in rows]
    (tmp_path / "LABEVENTS.csv").write_text(f"SUBJECT_ID,{HEADERS['LABEVENTS']}\n{''.join(lines)}")
    assert_array_equal(load_mimic3(tmp_path).metadata["aki_onset"], [10, 9, np.nan])


def test_the_dead_are_left_out_though_discharged_later(tmp_path):
    (write(tmp_path, 4) / "ADMISSIONS.csv.gz").unlink()
    deaths = enumerate(["", at(24), at(48), at(49)])
    lines = [f"{i},{i},{at(0)},{at(200)},{int(i > 0)},{death}\n" for i, death in deaths]
    (tmp_path / "ADMISSIONS.csv").write_text(f"{HEADERS['ADMISSIONS']},DEATHTIME\n{''.join(lines)}")
    cohort = load_mimic3(tmp_path)
    assert cohort.stay_ids.tolist() == [0, 3]
    assert cohort.dropped == {"admissions with death by hour 48": 2}


def test_an_impossible_urine_volume_is_no_feature(tmp_path):
    rows = [(0, FOLEY, at(0), 4999), (0, FOLEY, at(0), 5000)]
    cohort = load_mimic3(write(tmp_path, OUTPUTEVENTS=rows))
    assert (np.nanmax(cohort.x), cohort.dropped) == (4999, {"impossible urine volumes": 1})


def test_a_table_may_lie_in_a_folder_of_its_own_name(tmp_path):
    path = write(tmp_path, CHARTEVENTS=[(0, HEART_RATE, at(1), 80, 0)]) / "CHARTEVENTS.csv.gz"
    content = path.read_bytes()
    path.unlink()
    path.mkdir()
    (path / path.name).write_bytes(content)
    assert np.nanmax(load_mimic3(tmp_path).x) == 80


def test_icd9_cases_worked_out_here(tmp_path):
    cases = {"0389": [0], "389": [5], "1398": [0], "1400": [1], "7599": [13], "7742": [], "": []}
    cases |= {"78900": [14], "7907": [15], "7991": [16], "99591": [17], "V5861": [18]}
    cases |= {"E8798": [19], "E0000": [19]}
    write(tmp_path, len(cases), DIAGNOSES_ICD=list(enumerate(cases)))
    y = load_mimic3(tmp_path, "icd9").y
    assert [np.flatnonzero(row).tolist() for row in y] == list(cases.values())


def test_frequent_features_are_counted_in_training_stays_before_the_horizon(tmp_path):
    train, _, test = load_mimic3(write(tmp_path, 10)).split(seed=5)
    seen, unseen = train.stay_ids[0], test.stay_ids[0]
    rows = [(seen, 7, 1)] * 3 + [(seen, 5, 1)] * 2 + [(seen, 6, 1)]
    rows += [(unseen, 8, 1)] * 9 + [(seen, 9, 49)] * 9
    write(tmp_path, 10, CHARTEVENTS=[(stay, item, at(h), item, 0) for stay, item, h in rows])
    cohort = load_mimic3(tmp_path, features=2, seed=5)
    assert cohort.features == ["Item (7)", "Item (5)"]
    assert cohort.x[seen, 3].tolist() == [7, 5]
    assert_array_equal(cohort.split()[0].stay_ids, train.stay_ids)


def test_a_missing_or_cut_off_table_is_an_error(tmp_path):
    # Long enough for the cut to lie past the first block that is read.
    path = write(tmp_path) / "CHARTEVENTS.csv.gz"
    text = HEADERS["CHARTEVENTS"] + f"\n0,211,{at(1)},60,0" * 400_000
    path.write_bytes(gzip.compress(text.encode(), 1)[:-2000])
    with pytest.raises(ValueError, match=r"cut off.*CHARTEVENTS"):
        load_mimic3(tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="CHARTEVENTS"):
        load_mimic3(tmp_path)


@pytest.fixture(scope="module")
def demo(data_dir):
    return load_mimic3(data_dir / "mimic-iii-demo")


@pytest.fixture(scope="module")
def tables(data_dir):
    """The demo by pandas. Event tables gain `hours` and the stay's `length`."""

    def read(name, **options):
        return pd.read_csv(data_dir / "mimic-iii-demo" / f"{name}.csv.gz", **options)

    stays = read("ADMISSIONS", parse_dates=["admittime", "dischtime"]).set_index("hadm_id")
    result = {"DIAGNOSES_ICD": read("DIAGNOSES_ICD", dtype={"icd9_code": str}), "ADMISSIONS": stays}
    for name in ("CHARTEVENTS", "LABEVENTS", "OUTPUTEVENTS"):
        wanted = {"subject_id", "hadm_id", "itemid", "charttime", "error", "iserror"}
        wanted.add("value" if name == "OUTPUTEVENTS" else "valuenum")
        rows = read(name, usecols=wanted.__contains__, parse_dates=["charttime"])
        start, hour = rows.hadm_id.map(stays.admittime), pd.Timedelta(hours=1)
        length = (rows.hadm_id.map(stays.dischtime) - start) / hour
        result[name] = rows.assign(hours=(rows.charttime - start) / hour, length=length)
    return result


def test_the_demo_cohort(demo):
    assert (demo.shape, len(set(demo.patient_ids)), demo.y.sum()) == ((114, 144, 100), 86, 29)
    assert sum(len(set(part.patient_ids)) for part in demo.split()) == 86


def test_the_demo_tensor_equals_pandas(demo, tables):
    parts = [tables[name] for name in ("CHARTEVENTS", "LABEVENTS", "OUTPUTEVENTS")]
    rows = pd.concat([p.rename(columns={"valuenum": "value"}) for p in parts], ignore_index=True)
    rows = rows[rows.hours.between(0, 48) & (rows.error != 1) & (rows.iserror != 1)]
    feature = {item: i for i, items in enumerate(PAPER_FEATURES.values()) for item in items}
    stay = rows.hadm_id.map({hadm_id: i for i, hadm_id in enumerate(demo.stay_ids)})
    step = ((rows.hours * 3600).round() // 1200).clip(upper=143)
    rows = rows.assign(stay=stay, step=step, feature=rows.itemid.map(feature))
    means = rows.groupby(["stay", "step", "feature"]).value.mean()
    expected = np.full(demo.shape, np.nan)
    expected[tuple(np.array(means.index.tolist(), int).T)] = means
    assert_allclose(demo.x, expected, rtol=1e-6, atol=1e-6)


def test_the_demo_aki_labels_equal_a_loop(demo, tables):
    labs = tables["LABEVENTS"].query("itemid == 50912").dropna(subset="valuenum")
    labs = labs.drop(columns="hadm_id").merge(tables["ADMISSIONS"].reset_index(), on="subject_id")
    labs["hours"] = (labs.charttime - labs.admittime) / pd.Timedelta(hours=1)
    labs = labs[labs.charttime <= labs.dischtime]
    outputs = tables["OUTPUTEVENTS"].query("0 <= hours <= length and iserror != 1 and value < 5000")
    outputs = outputs[outputs.itemid.isin([*URINE, 227488]) & outputs.value.notna()]
    outputs = outputs.assign(value=outputs.value.where(outputs.itemid != 227488, -outputs.value))
    expected = []
    for stay in demo.stay_ids:
        tests = labs[labs.hadm_id == stay][["hours", "valuenum"]].to_numpy().tolist()
        onsets = [t for t, v in tests for s, u in tests if 0 < t - s < 48.001 and v - u > 0.2999]
        onsets = [hour for hour in onsets if hour >= 0]
        entries = list(outputs[outputs.hadm_id == stay].groupby("hours").value.sum().items())
        for last, (end, _) in enumerate(entries):
            volume = 0
            for i in range(last, 0, -1):
                if entries[i][0] - entries[i - 1][0] > 4.001 or entries[i][1] < 0:
                    break
                volume += entries[i][1]
                if (elapsed := end - entries[i - 1][0]) > 5.999:
                    onsets += [end] * (volume / elapsed < 24.9999)
                    break
        expected.append(min(onsets, default=np.nan))
    assert_allclose(demo.metadata["aki_onset"], expected)
    assert demo.metadata["aki"].sum() == np.greater(expected, 48).sum() > 10


def test_the_demo_icd9_labels_equal_numeric_ranges(demo, tables):
    codes = tables["DIAGNOSES_ICD"]
    edges = [1, 140, 240, 280, 290, 320, 390, 460, 520, 580, 630, 680, 710, 740, 760, 780, 790]
    number = pd.to_numeric(codes.icd9_code.str[:3], errors="coerce")
    group = pd.cut(number, [*edges, 797, 800, 1000], right=False, labels=False)
    group = group.fillna(codes.icd9_code.str[0].map({"V": 19, "E": 20}))
    counts = pd.crosstab(codes.hadm_id, group)
    columns = [*range(14), *range(15, 21)]
    expected = counts.reindex(demo.stay_ids, columns=columns, fill_value=0) > 0
    assert_array_equal(demo.metadata["icd9"], expected)


def test_changing_every_later_event_of_the_demo_changes_no_input(demo, tables, data_dir, tmp_path):
    for name in ("ADMISSIONS", "PATIENTS"):
        shutil.copy(data_dir / "mimic-iii-demo" / f"{name}.csv.gz", tmp_path)
    for name in ("CHARTEVENTS", "LABEVENTS", "OUTPUTEVENTS"):
        rows = tables[name].convert_dtypes()
        rows.loc[rows.hours.fillna(0) > 48, ["itemid", *rows.filter(like="value")]] = CREATININE
        pl.from_pandas(rows).write_csv(tmp_path / f"{name}.csv")
    changed = load_mimic3(tmp_path)
    assert_array_equal(changed.x, demo.x)
    assert_array_equal(changed.static, demo.static)
    assert (changed.metadata["aki"] != demo.metadata["aki"]).any()
