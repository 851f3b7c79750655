"""A write that fails leaves the old file."""

import subprocess
import sys

import pytest

from keras_fglstm._files import replacing

WRITE = """
import resource, signal, sys, keras
from keras_fglstm import Stream, evaluation
from keras_fglstm.data import simulate
from keras_fglstm.export import _publish
from pathlib import Path

cohort = simulate(400, 4, 3)
stream = Stream(keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(2)]))
stream.update(cohort.x[:, 0])
Path("draft").mkdir()
Path("draft/a").write_text("small")
Path("draft/b").write_text("large" * 1000)
writes = [
    lambda: cohort.save("old/cohort"),
    lambda: stream.save("old/stream"),
    lambda: evaluation.write_report("old/report", cohort.y, cohort.metadata["risk"], resamples=20),
    lambda: _publish(Path("draft"), Path("old")),
]
import matplotlib.pyplot
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # as on a full disk
for write in writes:
    try:
        write()
    except OSError:
        print("failed")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
def test_a_full_disk_leaves_each_old_file(tmp_path):
    old, names = tmp_path / "old", {"cohort", "stream", "report", "a", "b"}
    old.mkdir()
    for name in names:
        (old / name).write_text("old")
    done = subprocess.run(
        [sys.executable, "-c", WRITE], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["failed"] * 4, done.stderr
    assert {file.name: file.read_text() for file in old.iterdir()} == dict.fromkeys(names, "old")


def test_a_new_file_keeps_the_old_ones_permissions_and_links(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    with replacing(link) as partial:
        partial.write_text("new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )
