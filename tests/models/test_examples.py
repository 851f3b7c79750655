"""The examples of early warning, on a few hundred real stays."""

import csv
import runpy
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, *arguments):
        arguments = [name, *arguments, "--epochs", 1, "--out", tmp_path / "out"]
        monkeypatch.setattr(sys, "argv", [*map(str, arguments)])
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr("keras_fglstm.models.distilling.MOST_CELLS", 1_000_000)  # to be quick
        return runpy.run_path(EXAMPLES / name, run_name="__main__")

    return run


@pytest.fixture(scope="module")
def records(data_dir):
    with tarfile.open(data_dir / "challenge-2019-a.tar.xz", "r|xz") as archive:
        files = zip(range(260), (m for m in archive if m.name.endswith(".psv")), strict=False)
        return {Path(m.name).name: archive.extractfile(m).read().decode() for _, m in files}


def write(folder, records):
    folder.mkdir()
    for name, text in records:
        (folder / name).write_text(text)
    return folder


def rows_of(text):
    return list(csv.DictReader(text.splitlines(), delimiter="|"))


def predictions(tmp_path):
    return list(csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines()))


def test_sepsis_is_predicted_for_every_row_of_files_with_no_label(records, run, tmp_path):
    train, test = [*records.items()][:200], [*records.items()][200:]
    test = [(n, "\n".join(row.rpartition("|")[0] for row in t.splitlines())) for n, t in test]
    folders = write(tmp_path / "a", train), write(tmp_path / "b", test)
    run("sepsis2019.py", "--data", folders[0], "--test", folders[1])
    found = predictions(tmp_path)
    wanted = [(name[:-4], row["ICULOS"]) for name, text in test for row in rows_of(text)]
    assert sorted((row["stay"], row["hour"]) for row in found) == sorted(wanted)
    assert all(0 < float(row["risk"]) < 1 and row["alarm"] in ("0", "1") for row in found)


def test_the_utility_is_the_challenges(records, run, tmp_path, capsys):
    run("sepsis2019.py", "--data", write(tmp_path / "a", records.items()), "--model", "hour")
    alarms = {(row["stay"], row["hour"]): row["alarm"] == "1" for row in predictions(tmp_path)}
    ours = silent = best = 0
    for name, text in records.items():
        rows = rows_of(text)
        onset = next((int(r["ICULOS"]) + 6 for r in rows if r["SepsisLabel"] == "1"), None)
        for row in rows:
            ringing, quiet = -0.05, 0
            if onset is not None:
                d = int(row["ICULOS"]) - onset
                ringing = max((d + 12) / 6, -0.05) if d <= -6 else max((3 - d) / 9, 0)
                quiet = -2 * (d + 6) / 9 if -6 < d <= 3 else 0
            ours += ringing if alarms[name[:-4], row["ICULOS"]] else quiet
            silent, best = silent + quiet, best + max(ringing, quiet)
    assert f"| hour | {(ours - silent) / (best - silent):.3f} (" in capsys.readouterr().out


def test_every_hour_of_the_kidney_injury_demo_gets_a_risk(data_dir, run):
    found = run("aki_hourly.py", "--data", data_dir / "eicu-demo-hourly/aki", "--folds", 2)
    assert (np.isnan(found["risk"]) == np.isnan(found["cohort"].y)).all()


def test_the_length_of_stay_beats_the_training_mean(challenge_dir, run):
    ours, mean = run("length_of_stay.py", "--data", challenge_dir)["found"]["metrics"].values()
    assert ours["mae"].value < mean["mae"].value
