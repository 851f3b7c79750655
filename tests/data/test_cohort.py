import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from keras_fglstm.data import Cohort, simulate

FIXTURE = Path(__file__).parents[1] / "fixtures" / "cohort-v1.npz"


def patients(cohort):
    return set(cohort.patient_ids.tolist())


def test_a_split_divides_patients_80_10_10_whatever_the_order():
    cohort = Cohort(np.zeros((300, 1, 1)), patient_ids=np.arange(300) // 3)
    shuffled = cohort[np.random.default_rng(0).permutation(300)]
    parts = [patients(part) for part in cohort.split(seed=3)]
    assert [len(part) for part in parts] == [80, 10, 10]
    assert set().union(*parts) == set(range(100))
    assert parts == [patients(part) for part in shuffled.split(seed=3)]
    assert parts != [patients(part) for part in cohort.split(seed=4)]


def test_each_patient_is_tested_in_one_fold():
    cohort = simulate(200, 2, 1)
    folds = list(cohort.folds(5, seed=1))
    assert sorted(np.concatenate([test.stay_ids for _, test in folds])) == list(cohort.stay_ids)
    for train, test in folds:
        assert not patients(train) & patients(test)
        assert len(train) + len(test) == 200


def test_stratifying_spreads_rare_labels():
    cohort = Cohort(np.zeros((100, 1, 1)), y=np.arange(100) < 10)
    for seed in range(5):
        assert [part.y.sum() for part in cohort.split(seed, stratify=True)] == [8, 1, 1]
        assert [test.y.sum() for _, test in cohort.folds(5, seed, stratify=True)] == [2] * 5


def test_no_part_of_a_tiny_cohort_is_empty():
    assert [len(part) for part in Cohort(np.zeros((3, 1, 1))).split()] == [1, 1, 1]
    with pytest.raises(ValueError, match="patients=2"):
        Cohort(np.zeros((2, 1, 1))).split()


def test_subsets_keep_their_rows_together():
    cohort = simulate(30, 4, 3)
    subset = cohort[5:][cohort.y[5:] == 0][[2, 0]]
    rows = (5 + np.flatnonzero(cohort.y[5:] == 0))[[2, 0]]
    for name in ("x", "y", "static", "stay_ids", "patient_ids"):
        assert_array_equal(getattr(subset, name), getattr(cohort, name)[rows])
    assert_array_equal(subset.metadata["risk"], cohort.metadata["risk"][rows])
    assert cohort[[]].shape == (0, 4, 3)


def test_splitting_reporting_and_saving_copy_no_tensor(tmp_path):
    cohort = Cohort(np.zeros((8000, 100, 100), np.float32))
    tracemalloc.start()
    train, _, _ = cohort.split()
    train.relabel(np.zeros(len(train))).report()
    train.save(tmp_path / "train.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cohort.x.nbytes / 2


def test_arrays_of_the_wrong_length_are_refused():
    with pytest.raises(ValueError, match=r"y.shape=\(2,\)"):
        Cohort(np.zeros((3, 1, 1)), y=[0, 1])
    with pytest.raises(ValueError, match=r"y.shape=\(3,\)"):
        Cohort(np.zeros((3, 1, 1)))[:2].relabel([0, 1, 1])


def test_saving_keeps_everything(tmp_path):
    cohort = simulate(20, 5, 4)[::2]
    cohort.stay_ids = np.array([f"00{i}é" for i in range(10)])
    cohort.dropped, cohort.summed = {"rows": 3}, ["level"]
    cohort.units, cohort.classes, cohort.notes = {"level": "°C"}, ["no", "yes"], ["Merged."]
    cohort.roles = {"source": {"id": "stay"}}
    cohort.save(tmp_path / "cohort")
    loaded = Cohort.load(tmp_path / "cohort")
    for name in ["x", "y", *(name for name in vars(cohort) if not name.startswith("_"))]:
        np.testing.assert_equal(getattr(loaded, name), getattr(cohort, name))


def test_a_cohort_saved_in_format_1_still_opens():
    cohort = Cohort.load(FIXTURE)
    assert cohort.shape == (12, 4, 3)
    assert (cohort.window_minutes, cohort.horizon_hours) == (720, 48)
    assert (cohort.features, cohort.summed) == (["trend", "level", "ordered"], ["ordered"])
    assert cohort.stay_ids.tolist() == list(range(1, 13))
    assert cohort.patient_ids.tolist() == [1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    assert (cohort.label_names, cohort.y.tolist()) == (
        ["outcome"],
        [0, 1, 1, 0, 1, 0, 1, 0, 0, 1, 0, 0],
    )
    assert cohort.static_features == ["age", "sex=F", "sex=M"]
    assert cohort.static[0].tolist() == [58.0, 1.0, 0.0]
    assert np.isnan(cohort.x).sum() == 93
    assert np.nansum(cohort.x) == pytest.approx(2505.787)
    assert cohort.metadata["risk"].sum() == pytest.approx(1.7233630)
    assert cohort.dropped == {"events after the horizon": 2}
    # A later release must give a study the split that it had.
    assert [part.stay_ids.tolist() for part in cohort.split()[1:]] == [[3, 4], [12]]


def test_newer_damaged_and_pickled_files_are_refused(tmp_path):
    path = tmp_path / "cohort.npz"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"version": 3}))
    with pytest.raises(ValueError, match="Upgrade"):
        Cohort.load(path)
    path.write_bytes(FIXTURE.read_bytes()[:-200])
    with pytest.raises(ValueError, match="damaged"):
        Cohort.load(path)
    arrays = {name: np.array([{}]) for name in ("x", "stay_ids", "patient_ids")}
    np.savez(path, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("header.json", json.dumps({"version": 1, "metadata": []}))
    with pytest.raises(ValueError, match="pickle"):
        Cohort.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    cohort = simulate(5, 2, 2)
    cohort.save(tmp_path / "cohort.npz")
    cohort.metadata["risk"] = np.array([{}] * 5)
    with pytest.raises(ValueError, match="pickle"):
        cohort.save(tmp_path / "cohort.npz")
    assert len(Cohort.load(tmp_path / "cohort.npz")) == 5
    assert len(list(tmp_path.iterdir())) == 1


def test_the_missingness_plot_shows_the_share_measured():
    x = np.full((4, 2, 2), np.nan)
    x[:1, 0, 0] = x[:3, 1, 1] = 1
    axes = Cohort(x, ["rare", "$often$"]).plot_missingness().axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["$often$", "rare"]
    assert axes.images[0].get_array().tolist() == [[0, 75], [25, 0]]


def test_the_simulation_is_seeded_and_has_the_causes_it_names():
    cohort = simulate(4000)
    assert_array_equal(simulate(9).x, simulate(9).x)
    assert not np.array_equal(simulate(9).x, simulate(9, seed=1).x, equal_nan=True)
    x = np.ma.masked_invalid(cohort.x)

    def auroc(values):
        return roc_auc_score(cohort.y, np.ma.filled(values, np.ma.median(values)))

    assert auroc(x[:, 24:, 0].mean(1) - x[:, :24, 0].mean(1)) > 0.8
    assert auroc(-x[:, :, 1].mean(1)) > 0.65
    assert auroc(x[:, :, 2].count(1).astype(float)) > 0.6
    for noise in (2, 3):
        assert auroc(x[:, :, noise].mean(1)) == pytest.approx(0.5, abs=0.04)


def test_stratified_folds_each_get_both_classes_when_there_are_enough():
    for count in range(10, 30):
        cohort = Cohort(np.zeros((count, 1, 1)), y=np.arange(count) < 5)
        assert [test.y.sum() for _, test in cohort.folds(5, stratify=True)] == [1] * 5


def test_stratifying_spreads_every_class():
    y = np.repeat([-1, 0, 1, 2], [10, 50, 20, 20])
    for seed in range(5):
        parts = Cohort(np.zeros((100, 1, 1)), y=y).split(seed, stratify=True)
        assert [np.bincount(part.y.astype(int) + 1).tolist() for part in parts[1:]] == [
            [1, 5, 2, 2]
        ] * 2


def test_stratifying_spreads_an_amount_by_decile():
    cohort = Cohort(np.zeros((100, 1, 1)), y=np.arange(100) + 0.5)
    for _, test in cohort.folds(10, stratify=True):
        assert sorted(test.y // 10) == list(range(10))


def test_a_datasets_own_split_gives_way_to_any_argument():
    own = np.repeat(["train", "validation", "test"], [50, 30, 20])
    cohort = Cohort(np.zeros((100, 1, 1)), y=np.arange(100) < 10, metadata={"split": own})
    assert [*map(len, cohort.split())] == [50, 30, 20]
    assert [*map(len, cohort.split(fractions=(0.8, 0.1, 0.1)))] == [80, 10, 10]
    assert [part.y.sum() for part in cohort.split(stratify=True)] == [8, 1, 1]
    assert [*map(len, cohort.split()[0].split())] == [40, 5, 5]
    cohort.patient_ids = np.arange(100) % 60
    with pytest.raises(ValueError, match="patient 0 in several"):
        cohort.split()


def test_arrays_of_unequal_length_are_padded():
    cohort = Cohort([np.ones((1, 2)), np.zeros((3, 2))])
    assert_array_equal(cohort.x, [[[1, 1], [np.nan] * 2, [np.nan] * 2], np.zeros((3, 2))])
    with pytest.raises(ValueError, match=r"\(3, 1\)"):
        Cohort([np.ones((1, 2)), np.zeros((3, 1))])
