import functools
import http.server
import io
import tarfile
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import load_physionet2012

HEAD = "Time,Parameter,Value\n00:00,RecordID,{}\n00:00,Age,54\n00:00,Gender,-1\n00:00,ICUType,3\n"
RECORDS = {
    20: HEAD.format(20)
    + "00:00,Weight,80\n00:05,Urine,100\n00:19,Urine,50\n00:20,SysABP,-1\n00:20,SysABP,1.2e+02\n"
    + "07:30,,2.4\n09:00,pH,735\n10:00,Weight,90\n48:00,HR,60\n",
    10: HEAD.format(10) + "00:00,Weight,-1",
}
OUTCOMES = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"


def write_set(root, letter, records=RECORDS, outcomes="20,6,1,5,4,1\n10,-1,1,5,-1,0\n"):
    (root / f"set-{letter}").mkdir(parents=True)
    for record, text in records.items():
        (root / f"set-{letter}" / f"{record}.txt").write_text(text)
    if outcomes:
        (root / f"Outcomes-{letter}.txt").write_text(OUTCOMES + outcomes)


def series(cohort, name):
    values = cohort.x[1, :, cohort.features.index(name)]
    return {int(step): float(values[step]) for step in np.flatnonzero(~np.isnan(values))}


def test_the_quirks_of_the_records(tmp_path):
    write_set(tmp_path, "c")
    cohort = load_physionet2012(tmp_path, "c")
    assert (cohort.stay_ids.tolist(), cohort.y.tolist()) == ([10, 20], [0, 1])
    assert np.isnan(cohort.x[0]).all()
    assert series(cohort, "Urine") == {0: 75}
    assert series(cohort, "SysABP") == {1: 120}
    assert series(cohort, "Weight") == {0: 80, 30: 90}
    assert series(cohort, "HR") == {143: 60}
    assert series(cohort, "pH") == {27: 735}
    assert (~np.isnan(cohort.x)).sum() == 6
    assert_array_equal(cohort.static[1], [54, np.nan, np.nan, 80, 0, 0, 1, 0])
    assert cohort.dropped["rows with no known parameter name"] == 1
    cleaned = load_physionet2012(tmp_path, "c", summed=["Urine"], plausible=True)
    assert (series(cleaned, "Urine"), series(cleaned, "pH")) == ({0: 150}, {})


def test_a_set_without_outcomes_has_no_labels_and_does_not_mix(tmp_path):
    write_set(tmp_path, "c", outcomes=None)
    write_set(tmp_path, "a", {5: HEAD.format(5)}, "5,1,1,1,1,0\n")
    assert load_physionet2012(tmp_path, "c").y is None
    with pytest.raises(ValueError, match="RecordID=10"):
        load_physionet2012(tmp_path, "ac")


def test_windows_line_ends_and_blank_lines(tmp_path):
    write_set(tmp_path, "a")
    write_set(tmp_path, "b", {k: v.replace("\n", "\r\n\r\n") for k, v in RECORDS.items()})
    assert_array_equal(load_physionet2012(tmp_path, "a").x, load_physionet2012(tmp_path, "b").x)


def test_errors_name_the_file(tmp_path):
    write_set(tmp_path, "a", RECORDS | {15: HEAD.format(15) + "01:00,HR,high\n"})
    with pytest.raises(ValueError, match=r"high.*set-a/15.txt"):
        load_physionet2012(tmp_path, "a")
    with pytest.raises(FileNotFoundError, match="set-b"):
        load_physionet2012(tmp_path, "b")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server of set A. Yields its folder, its URL and the paths asked for."""
    site, asked = tmp_path / "site", []
    write_set(site, "a")
    with tarfile.open(site / "set-a.tar.gz", "w:gz") as archive:
        archive.add(site / "set-a", "set-a")
        archive.addfile(tarfile.TarInfo("set-a/._10.txt"), io.BytesIO())

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            asked.append(self.path)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield site, f"http://127.0.0.1:{running.server_port}/", asked
        running.shutdown()


def test_files_are_downloaded_once(server):
    site, url, asked = server
    for _ in range(2):
        cohort = load_physionet2012(sets="a", url=url)
        assert_array_equal(cohort.x, load_physionet2012(site, "a").x)
        assert cohort.y.tolist() == [0, 1]
    assert asked == ["/set-a.tar.gz", "/Outcomes-a.txt"]


@pytest.mark.parametrize("name", ["set-a.tar.gz", "Outcomes-a.txt"])
def test_a_bad_download_is_not_cached(server, tmp_path, name):
    site, url, _ = server
    whole = (site / name).read_bytes()
    (site / name).write_bytes(whole[:-6] if name.endswith("gz") else b"<html>Sign in</html>")
    with pytest.raises(OSError, match=f"Could not download .*{name}"):
        load_physionet2012(sets="a", url=url)
    assert not list((tmp_path / "cache").rglob(f"{name}*"))
    (site / name).write_bytes(whole)
    assert len(load_physionet2012(sets="a", url=url)) == 2


def test_sets_a_and_b_equal_a_pandas_pivot(challenge_dir):
    cohort = load_physionet2012(challenge_dir)
    assert (cohort.shape, cohort.y.sum()) == ((8000, 144, 37), 554 + 568)
    for i in range(0, 8000, 160):
        name = f"set-{cohort.metadata['set'][i]}/{cohort.stay_ids[i]}.txt"
        rows = pd.read_csv(challenge_dir / name).query("Value != -1")
        minutes = pd.to_timedelta(rows.Time + ":00").dt.total_seconds() // 60
        table = rows.pivot_table("Value", (minutes // 20).clip(upper=143), "Parameter")
        assert_allclose(cohort.x[i], table.reindex(range(144), columns=cohort.features), rtol=1e-6)
