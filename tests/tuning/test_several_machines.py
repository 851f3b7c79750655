import json
import socket
from pathlib import Path

import keras
import keras_tuner
import pytest

from keras_fglstm.tuning import meeting, search

SCRIPT = """
import os, pathlib, sys, time
from keras_fglstm.data import Cohort
from keras_fglstm.tuning import runner, search

out, sleep, score = pathlib.Path(sys.argv[1]), time.sleep, runner.score
time.sleep = lambda seconds: sleep(min(seconds, 3))  # the chief lingers for up to 20 s

def together(*arguments):  # so that the quicker worker cannot take every trial
    (out / f"{os.getpid()}.{name}").touch()
    while len(list(out.glob(f"*.{name}"))) < 2:
        sleep(0.1)
    return score(*arguments)

runner.score = together
cohort = Cohort.load(out / "cohort.npz")
for name, folder in (("fglstm", out), ("median", out / "second")):
    print(search(name, cohort, directory=folder, trials=2, epochs=1, isolate=False))
"""


@pytest.fixture
def loopback():
    """The chief listens without authentication, so it gets a free port on this machine alone."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port)}


def become_worker(monkeypatch, loopback):
    for name, value in (loopback | {"KERASTUNER_TUNER_ID": "stranger"}).items():
        monkeypatch.setenv(name, value)


def test_a_chief_and_two_workers_run_two_searches_in_a_row(
    cohort, python, loopback, tmp_path, monkeypatch
):
    cohort.save(tmp_path / "cohort.npz")
    chief = python("-c", SCRIPT, tmp_path, KERASTUNER_TUNER_ID="chief", **loopback)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="same data"):
        become_worker(patch, loopback)
        search("fglstm", cohort[1:], epochs=1)

    workers = [python("-c", SCRIPT, tmp_path, KERASTUNER_TUNER_ID=n, **loopback) for n in "ab"]
    for process, returned in zip([*workers, chief], ["None", "None", "Search"], strict=True):
        output = process.communicate(timeout=200)[0]
        assert process.returncode == 0 and output.count(returned) >= 2, output

    # The chief's directory opens on one machine.
    result = search("fglstm", cohort, directory=tmp_path, trials=2, epochs=1)
    assert [trial.status for trial in result.trials] == ["done"] * 2
    assert {trial.worker for trial in result.trials} == {"a", "b"}
    assert result.trials[0].settings != result.trials[1].settings
    second = json.loads((tmp_path / "second/search.json").read_text())["trials"]
    assert [trial["status"] for trial in second] == ["done"] * 2


def test_a_worker_waits_for_its_own_search_and_skips_one_that_is_over(loopback, monkeypatch):
    become_worker(monkeypatch, loopback)
    monkeypatch.setattr(meeting, "_over", {})
    first, second, again = map(meeting.Notice, ["first", "second", "second"])
    first.close()

    def finds(name, *chiefs):
        spaces = (notice.posted_on(keras_tuner.HyperParameters()) for notice in chiefs)
        monkeypatch.setattr(meeting, "_read_notice", lambda _: json.loads(next(spaces)["notice"]))
        return meeting.Notice(name).find_chief()

    assert finds("second", first, second)
    assert not finds("first", second)
    second.close()
    assert finds("second", second, again)


def test_a_worker_gives_up_on_a_missing_chief(cohort, loopback, monkeypatch):
    become_worker(monkeypatch, loopback)
    monkeypatch.setattr(meeting, "CHIEF_TIMEOUT", 0.2)
    with pytest.raises(ConnectionError, match="No chief answered"):
        search("fglstm", cohort)


@pytest.mark.backends
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="PyTorch has no virtual devices")
def test_two_devices_learn_what_one_does(python):
    output = python(Path(__file__).with_name("data_parallel.py")).communicate()[0]
    assert '{"devices"' in output, output
    result = json.loads(next(line for line in output.splitlines() if line.startswith('{"dev')))
    assert result["devices"] == [1, 2]
    assert result["learned"] > 0.1
    assert result["weights"] < 1e-5 and result["risks"] < 1e-5
