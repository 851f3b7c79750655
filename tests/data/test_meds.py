from datetime import datetime, timedelta

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events, load_meds


def at(hours):
    return datetime(2020, 1, 1) + timedelta(hours=hours)


EVENTS = [
    (1, None, "GENDER//F", None),
    (1, datetime(1970, 1, 1), "MEDS_BIRTH", None),
    (1, at(0), "HR", 60),
    (1, at(1), "ICU_ADMISSION", None),
    (1, at(2), "HR", 70),
    (1, at(2.01), "HR", 999),
    (1, at(9), "HR", 80),
    (2, None, "HEIGHT", 180),
    (2, at(0.5), "HR", 50),
    (2, at(1), "HR", None),
    (3, at(1), "LAB//held_out_only", 1),
]
LABELS = [(3, at(2), False), (1, at(10), True), (1, at(2), False), (2, at(2), True)]


@pytest.fixture
def root(tmp_path):
    events = pd.DataFrame(EVENTS, columns=["subject_id", "time", "code", "numeric_value"])
    labels = pd.DataFrame(LABELS, columns=["subject_id", "prediction_time", "boolean_value"])
    splits = pd.DataFrame({"subject_id": [1, 2, 3], "split": ["train", "train", "held_out"]})
    for name, table in {
        "data/train/0": events[:-1],
        "data/held_out/0": events[-1:],
        "labels/0": labels.assign(integer_value=None),
        "metadata/subject_splits": splits,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        table.to_parquet(tmp_path / f"{name}.parquet")
    return tmp_path


def test_each_label_sees_the_hours_before_it(root):
    cohort = load_events(root, window_minutes=60, horizon_hours=2)
    assert (cohort.features, cohort.patient_ids.tolist()) == (["HR"], [1, 1, 2, 3])
    assert_array_equal(cohort.x[..., 0], [[60, 70], [nan, 80], [50, nan], [nan, nan]])
    assert cohort.y.tolist() == [0, 1, 1, 0]
    assert cohort.static_features == ["GENDER//F", "HEIGHT", "age"]
    assert_allclose(cohort.static[1:3], [[1, nan, 50], [0, 180, nan]], atol=0.01)
    assert [part.patient_ids.tolist() for part in cohort.split()] == [[1, 1, 2], [], [3]]
    assert cohort.dropped["events outside every stay's horizon"] == 2


def test_a_code_with_no_values_counts_when_named(root):
    train = load_meds(root, None, 60, 2, features=["ICU_ADMISSION", "HR"])
    assert_array_equal(train.x[0], [[nan, 60], [1, 70]])
    # The only HR in this stay has no value, and must not be read as 1.
    new = load_meds(root, {"subject_id": [2], "prediction_time": [at(2.75)]}, like=train)
    assert_array_equal(new.x, [[[nan, nan], [nan, nan]]])
    assert_array_equal(new.static, [[0, 180, nan]])
    assert new.y is None


def test_without_labels_or_splits(root):
    (root / "labels").rename(root / "elsewhere")
    (root / "metadata" / "subject_splits.parquet").unlink()
    cohort = load_meds(root, None, 60, 2)
    assert (cohort.stay_ids.tolist(), cohort.y) == ([1, 2, 3], None)
    assert_array_equal(cohort.x[..., 0], [[60, 70], [50, nan], [nan, nan]])
    top = load_meds(root, None, 60, 2, features=1)
    (subject,) = top.split()[0].patient_ids
    assert top.features == ["LAB//held_out_only" if subject == 3 else "HR"]


def test_the_labels_of_two_tasks_do_not_mix(root):
    other = pd.read_parquet(root / "labels" / "0.parquet").assign(boolean_value=True)
    other.to_parquet(root / "labels" / "1.parquet")
    with pytest.raises(ValueError, match="one task"):
        load_meds(root)


def rewrite(path, change):
    change(pd.read_parquet(path)).to_parquet(path)


def test_categorical_labels_keep_their_numbers(root):
    labels = pd.read_parquet(root / "labels" / "0.parquet").drop(columns="boolean_value")
    labels["categorical_value"] = ["low", "high", None, "mid"]
    train = load_meds(root, labels)
    assert [train.classes[int(y)] for y in train.y] == ["high", "mid", "low"]
    assert train.dropped["labels with no subject, time or value"] == 1
    assert load_meds(root, labels[3:], like=train).y.tolist() == [2]
    with pytest.raises(ValueError, match="'new'"):
        load_meds(root, labels.assign(categorical_value="new"), like=train)
    with pytest.raises(ValueError, match="one column of values"):
        load_meds(root, labels.assign(float_value=1.5))


def test_options_on_the_labels_are_obeyed_or_refused(root):
    labels = pd.DataFrame({"subject_id": [1, 2], "prediction_time": at(2), "label": [3, -9]})
    with pytest.raises(ValueError, match="rename="):
        load_meds(root, labels)
    options = {"rename": {"label": "integer_value"}, "missing": [-9]}
    assert load_meds(root, Table(labels, **options)).y.tolist() == [3]
    with pytest.raises(ValueError, match="time_unit"):
        load_meds(root, Table(labels, time_unit="days", **options))


def test_null_codes_and_logs_change_nothing(root):
    clean = load_meds(root, None, 60, 2)
    nulls = pd.DataFrame([(1, at(1), None, 5.0), (1, None, None, None)])
    rewrite(
        root / "data/train/0.parquet", lambda t: pd.concat([t, nulls.set_axis(t.columns, axis=1)])
    )
    for name in ("labels/logs/run.log", "labels/.logs/0.parquet", "data/.logs/0.parquet"):
        (root / name).parent.mkdir()
        (root / name).write_text("Finished.")
    cohort = load_meds(root, None, 60, 2)
    assert_array_equal(cohort.x, clean.x)
    assert_array_equal(cohort.static, clean.static)
    assert cohort.dropped == clean.dropped | {"events with no subject or code": 2}


@pytest.mark.parametrize(
    ("names", "message"),
    [(["train", "dev", "held_out"], "dev"), (["a", "b", "b"], "'a'"), (["train"] * 2, "no split")],
)
def test_no_subject_vanishes_from_a_split(root, names, message):
    splits = pd.DataFrame({"subject_id": [1, 2, 3][: len(names)], "split": names})
    splits.to_parquet(root / "metadata" / "subject_splits.parquet")
    cohort = load_meds(root, None, 60, 2)
    assert len(cohort) == sum(map(len, cohort.split(seed=0))) == 4
    with pytest.raises(ValueError, match=message):
        cohort.split()


def test_subject_ids_may_be_64_bit_hashes(root):
    for path in root.rglob("*.parquet"):
        rewrite(path, lambda table: table.assign(subject_id=table.subject_id + (2**63 - 9)))
    cohort = load_meds(root, None, 60, 2)
    assert (cohort.patient_ids - (2**63 - 9)).tolist() == [1, 1, 2, 3]
    assert cohort.x[0, :, 0].tolist() == [60, 70]


def test_load_events_ignores_no_argument_on_a_dataset(root):
    with pytest.raises(ValueError, match="static"):
        load_events(root, static=["age"])
