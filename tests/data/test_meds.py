from datetime import datetime, timedelta

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import load_events, load_meds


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
