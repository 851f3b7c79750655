"""Run the code of each page that a user may copy from, top to bottom."""

import itertools
import runpy
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
run = runpy.run_path(ROOT / "scripts/pages.py")["run"]


def pages(fence):
    """All but one, whose blocks change the process's devices: tuning/data_parallel.py has them."""
    every = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    found = [page for page in every if f"```{fence}\n" in page.read_text("utf-8")]
    return [pytest.param(page, id=page.stem) for page in found if page.stem != "several-machines"]


@pytest.mark.parametrize("page", pages("python"))
def test_the_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The pages' code must run. How well the models learn is tested elsewhere.
    monkeypatch.setattr("keras_fglstm.models.training.usual_epochs", lambda _: 2)
    monkeypatch.setattr("keras_fglstm.models.distilling.LESSONS", 1000)
    if page.stem not in ("first-model", "early-warning"):  # one for each kind of label keeps trees
        monkeypatch.setattr("keras_fglstm.models.distilling.FEWEST_PATIENTS", 10**9)
    fresh = run(page)
    if page.stem in ("exports", "reading-tables"):  # no training, so the same output everywhere
        assert fresh == page.read_text("utf-8")


@pytest.fixture(scope="module")
def databases(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("databases")
    for name in ("mimic-iii", "mimic-iv", "eicu"):
        (folder / name).symlink_to(data_dir / f"{name}-demo")
    (folder / "mortality24").symlink_to(data_dir / "eicu-demo-hourly/mortality24")
    with tarfile.open(data_dir / "challenge-2019-a.tar.xz", "r|xz") as archive:
        archive.extractall(folder, itertools.islice(archive, 200), filter="data")
    (folder / "training_setA").symlink_to(folder / "challenge-2019/training_setA")
    return folder


@pytest.mark.filterwarnings("ignore:No table vitalPeriodic")  # which the eICU demo lacks
@pytest.mark.parametrize("page", pages("py"))
def test_the_blocks_for_real_data_run(page, databases, monkeypatch):
    monkeypatch.chdir(databases)
    assert run(page, "py") == page.read_text("utf-8")
