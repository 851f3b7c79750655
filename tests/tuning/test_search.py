import json
import os
import shutil
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from keras_fglstm.data import Cohort
from keras_fglstm.tuning import HyperModel, runner, search

EXAMPLE = Path(__file__).parents[2] / "examples" / "tune.py"


@pytest.fixture
def quick(cohort, monkeypatch):
    """`search`, with training replaced by a formula whose peak is known."""

    def run(train=cohort, fault=lambda settings: None, name="fglstm", **options):
        def score(_, settings):
            off = np.log(settings["learning_rate"] / 0.2) ** 2 + (settings["zoneout"] - 0.1) ** 2
            return fault(settings) or {"val_auroc": 0.9 - 0.05 * off, "epochs": 3}

        monkeypatch.setattr(runner, "score", score)
        return search(name, train, isolate=False, verbose=False, **options)

    return run


def test_the_search_becomes_bayesian_and_finds_the_peak(quick):
    result = quick(trials=15)
    sources = [trial.proposed_by for trial in result.trials]
    assert sources == ["default"] + ["random"] * 5 + ["bayesian"] * 9
    assert result.trials[0].settings["units"] == 21  # Table S4
    guided, random = ([t.auroc for t in r.trials[6:]] for r in (result, quick(random_trials=19)))
    assert np.median(guided) > np.median(random) + 0.01
    assert np.median(guided[-5:]) > 0.895
    assert result.best.auroc == max(trial.auroc for trial in result.trials)


def test_an_interrupted_search_ends_as_an_unbroken_one(quick, tmp_path):
    whole, seen = quick(trials=9), []

    def interrupt(settings):
        seen.append(settings)
        if len(seen) == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(trials=9, directory=tmp_path, fault=interrupt)
    assert quick(trials=9, directory=tmp_path, fault=interrupt).trials == whole.trials
    assert len(seen) == 10
    assert quick(trials=9, directory=tmp_path, fault=interrupt).trials == whole.trials
    assert len(quick(trials=10, directory=tmp_path, fault=interrupt).trials) == 10
    assert len(seen) == 11


def test_a_directory_from_another_search_is_refused_and_kept(quick, cohort, tmp_path):
    quick(trials=2, directory=tmp_path, static=True)
    saved = (tmp_path / "search.json").read_bytes()
    one_value, one_static = cohort[:], cohort[:]
    one_value.x[-1, -1, -1], one_static.static[0, 0] = 1.0, 17
    for change, word in [
        ({"train": one_value}, "data"),
        ({"train": one_static}, "data"),
        ({"train": cohort.relabel(1 - cohort.y)}, "data"),
        ({"name": "fglstm_deltas"}, "name"),
        ({"settings": {"units": 3}}, "space"),
        ({"folds": 2}, "folds"),
        ({"seed": 1}, "seed"),
    ]:
        with pytest.raises(ValueError, match=f"search with other {word},"):
            quick(directory=tmp_path, static=True, **change)
    assert (tmp_path / "search.json").read_bytes() == saved
    (tmp_path / "search.json").write_bytes(saved[:100])
    with pytest.raises(ValueError, match="no search that this release can read"):
        quick(directory=tmp_path)


def test_diverged_and_failed_trials_are_recorded_and_plotted(quick):
    outcomes = iter(["diverged"] * 4 + ["failed"] * 2 + ["done"] * 3)

    def fault(_):
        if (outcome := next(outcomes)) == "failed":
            raise MemoryError
        return outcome == "diverged" and {"val_auroc": 0.0, "epochs": 0.0}

    result = quick(trials=9, fault=fault)
    assert [t.status for t in result.trials] == ["diverged"] * 4 + ["failed"] * 2 + ["done"] * 3
    lines = {line.get_label(): line for line in result.plot().axes[0].lines}
    assert lines["Diverged or failed"].get_xdata().tolist() == [1, 2, 3, 4, 5, 6]
    assert lines["Best"].get_ydata() == [result.best.auroc]


def test_a_lasting_error_stops_the_search_and_costs_no_trials(quick, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)3 trials in a row.*ZeroDivisionError"):
        quick(directory=tmp_path, fault=lambda _: 1 / 0)
    assert [t.status for t in quick(directory=tmp_path, trials=3).trials] == ["done"] * 3


def test_a_small_space_is_tried_once_over(quick):
    settings = {"units": [2, 3], "zoneout": [0, 0.1], "projection": 4, "learning_rate": 0.1}
    result = quick(settings=settings | {"input_dropout": 0, "hidden_dropout": 0}, random_trials=1)
    tried = sorted((trial.settings["units"], trial.settings["zoneout"]) for trial in result.trials)
    assert tried == [(2, 0), (2, 0.1), (3, 0), (3, 0.1)]


def test_the_child_is_replaced_after_a_crash_and_after_a_few_trials(cohort, monkeypatch):
    class Probe(HyperModel):
        def build(self, hp):
            return None

        def fit(self, hp, model):
            return os._exit(1) if hp["units"] == 0 else os.getpid()

    monkeypatch.setattr(runner, "TRIALS_PER_PROCESS", 2)
    child = runner.Child(Probe("fglstm", cohort))
    first, second, third = (child.score({}) for _ in range(3))
    with pytest.raises(RuntimeError, match="terminated"):
        child.score({"units": 0})
    assert child.pool is None  # so the next trial starts another
    assert first == second != third != os.getpid()
    for pid in (first, third):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_the_example_resumes_after_a_kill(cohort, python, tmp_path):
    cohort.save(data := tmp_path / "cohort.npz")
    command = (EXAMPLE, "--data", data, "--out", tmp_path, "--trials", 2, "--epochs", 2)
    process = python(*command)
    assert any(line.startswith("Trial 1/2: AUROC") for line in process.stdout)
    time.sleep(0.2)
    process.kill()
    process.communicate(timeout=120)  # the pipe closes only once the child has ended too
    (first,) = json.loads((tmp_path / "search.json").read_text())["trials"]

    output = python(*command).communicate()[0]
    assert "Trial 2/2: AUROC" in output and "Trial 1/2" not in output
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["trials"][0] == first and len(results["trials"]) == 2
    assert (tmp_path / "search.png").stat().st_size > 10_000

    # The saved model is the best trial's, and it met the test stays only afterwards.
    model = keras.saving.load_model(tmp_path / "model.keras")
    train, test = Cohort.load(data).split(0, (0.8, 0.2), stratify=True)
    validation = HyperModel("fglstm", train).splits[0][1]
    for part, auroc in [
        (validation, results["best"]["auroc"]),
        (test, results["test"]["auroc"]["value"]),
    ]:
        risk = model.predict([part.x, part.static], verbose=0)
        assert roc_auc_score(part.y, risk) == pytest.approx(auroc)


@pytest.mark.parametrize(("version", "target"), [(1, "binary"), (2, "regression")])
def test_a_stored_search_opens_with_its_trials(version, target, tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / f"fixtures/search-v{version}", tmp_path / "s"
    )
    saved = json.loads((folder / "search.json").read_text())
    cells = np.arange(320).reshape(40, 4, 2)
    cohort = Cohort(np.where(cells % 3, cells * 37 % 11, np.nan), ["a", "b"], y=np.arange(40) % 2)
    options = {"epochs": 1, "settings": {"units": 2, "projection": 0}, "target": target}
    result = search("fglstm", cohort, directory=folder, trials=2, isolate=False, **options)
    assert saved["version"] == version
    assert [vars(trial) for trial in result.trials] == [
        {"r_squared": None} | t for t in saved["trials"]
    ]
