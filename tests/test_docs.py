"""Run the Python blocks of each page that a user may copy from, top to bottom."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(page for page in sorted(ROOT.glob("docs/tutorials/*.md")) if page.stem != "mimic3"),
    *(
        ROOT / "docs" / f"{name}.md"
        for name in ("index", "leaks", "migrating", "sizes", "training", "alarms", "ward")
    ),
]


def code(page, fence):
    blocks = re.findall(rf"^```{fence}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    assert blocks
    return compile("\n".join(blocks), str(page), "exec")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code(page, "python"), {"__name__": "page"})


def test_the_mimic3_tutorial_runs_on_the_demo(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mimic-iii").symlink_to(data_dir / "mimic-iii-demo")
    exec(code(ROOT / "docs/tutorials/mimic3.md", "py"), names := {})
    assert len(names["train"]) > len(names["test"]) > 0


def test_the_report_in_the_tutorial_is_the_one_that_it_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/tutorials/exports.md"
    exec(code(page, "python"), {})
    (shown,) = re.findall(r"^```text\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    assert shown in capsys.readouterr().out
