import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_ind


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module("mimic3")


@pytest.fixture
def command(example, data_dir, tmp_path, monkeypatch):
    def command(*options):
        data = ["--data", str(data_dir / "mimic-iii-demo"), "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", ["mimic3.py", *data, *options])
        example.main()
        return json.loads((tmp_path / "results.json").read_text())

    return command


def test_a_model_trains_on_the_demo_which_is_too_small_to_compare(command, capsys):
    results = command("--task", "icd9", "--model", "median", "--table", "1")
    assert "too small to compare" in capsys.readouterr().out
    assert [results[n] for n in ("admissions", "patients", "deaths")] == [114, 86, 29]
    assert not results["comparable"]
    auroc = results["tables"]["1"]["icd9"]["median"]["auroc"]
    assert 0 < auroc["mean"] < 1
    assert auroc["paper"] == [0.8495, 0.0003]


def test_an_interrupted_study_resumes_and_fills_every_table(example, command, monkeypatch):
    calls, rng = [], np.random.default_rng(0)

    def run(parts, task, name, seed, epochs):
        calls.append((len(parts[0]), task, name, seed))
        if len(calls) == 50:
            raise KeyboardInterrupt
        y = parts[0].metadata[task]
        scores = example.tables.scores(y, rng.random(y.shape))
        return {"test": scores, "carevue": scores}

    monkeypatch.setattr(example, "run", run)
    with pytest.raises(KeyboardInterrupt):
        command("--seeds", "2")
    tables = command("--seeds", "2")["tables"]
    # Seven models for five pairs of task and cohort, and three ablations. One run is repeated.
    assert len(set(calls)) == len(calls) - 1 == 2 * (7 * 5 + 3)
    assert {name: sum(map(len, tasks.values())) for name, tasks in tables.items()} == {
        "1": 21,
        "2": 14,
        "S2": 21,
        "S5": 4,
    }
    command("--seeds", "1", "--epochs", "2", "--task", "aki", "--model", "grud")
    assert len(calls) == 78


def test_welchs_test_takes_the_best_baseline(example):
    runs = {"median": [0.7, 0.72, 0.71], "grud": [0.8, 0.83, 0.81], "fglstm": [0.85, 0.86, 0.9]}
    scores = {("1", "aki", n): [{"auroc": v, "auprc": v} for v in vs] for n, vs in runs.items()}
    cell = example.tables.summarize(scores)["1"]["aki"]["fglstm"]["auroc"]
    p = ttest_ind(runs["fglstm"], runs["grud"], equal_var=False).pvalue
    assert cell["welch"] == {"against": "grud", "p": pytest.approx(p)}
    assert cell["sd"] == pytest.approx(0.0007**0.5)
