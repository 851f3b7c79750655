"""Run the pages of the docs, and write into each what its code prints and draws.

python scripts/pages.py [PAGE ...]    # by default, every page that shows an output

A page's `python` blocks run from top to bottom in an empty folder. An output block right after one
gets what it printed. A saved `name.png` replaces the page's image `<page>-name.png`.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

DOCS = Path(__file__).parents[1].resolve() / "docs"
OUTPUT = '```text title="Output"\n'
PROGRESS = re.compile(r"━|^Epoch \d+/\d+$")


def run(page: Path, fence: str = "python") -> str:
    """Run a page in the current folder, and return its text with fresh outputs."""
    names = {"__name__": "page"}

    def with_output(block: re.Match) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block["code"], str(page), "exec"), names)
        if not block["output"]:
            return block[0]
        lines = [line for line in printed.getvalue().splitlines() if not PROGRESS.search(line)]
        text = "\n".join(textwrap.fill(line, 90) for line in lines).strip("\n")
        if not text:
            raise ValueError(f"{page} shows an output of code that prints nothing: {block[0]}")
        return f"```{fence}\n{block['code']}```\n\n{OUTPUT}{text}\n```"

    blocks = rf"^```{fence}\n(?P<code>.*?)^```(?P<output>\n\n{OUTPUT}.*?^```)?"
    return re.sub(blocks, with_output, page.read_text("utf-8"), flags=re.S | re.M)


def main() -> None:
    shown = [page for page in sorted(DOCS.rglob("*.md")) if OUTPUT in page.read_text("utf-8")]
    for page in [Path(name).resolve() for name in sys.argv[1:]] or shown:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(text := run(page), "utf-8")
            for plot in Path().glob("*.png"):
                if (name := f"images/{page.stem}-{plot.name}") in text:
                    shutil.copyfile(plot, DOCS / name)
        print(f"Ran {page.name}")


if __name__ == "__main__":
    main()
