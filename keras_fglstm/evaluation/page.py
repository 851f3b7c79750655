"""Parts of a self-contained HTML page. Every text passed in is escaped."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

from keras_fglstm._extras import needs
from keras_fglstm._files import replacing

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 2rem auto;
       max-width: 72rem; padding: 0 1.25rem; }
h1, h2, p { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1; }
p, figcaption { max-width: 54rem; }
.scroll { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .65rem; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e4e8ed; }
thead th { border-bottom: 2px solid #8893a2; vertical-align: bottom; }
tbody th { font-weight: 500; }
.short { white-space: nowrap; } .long { min-width: 11rem; }
@media (max-width: 30rem) { tbody th.short { white-space: normal; min-width: 6.5rem; } }
.warning { background: #fff5dc; border-left: 4px solid #c98a00; padding: .6rem 1rem; }
figure { margin: 1rem 0; } img { max-width: 100%; }
.panels { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 1rem 1.5rem;
          margin-bottom: .5rem; }
.panels:has(> :nth-child(4):last-child) { max-width: 54rem; }
figcaption { font-size: 13px; color: #4b5665; }
summary { cursor: pointer; margin: .5rem 0; }
"""
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def heading(text: str, level: int = 2) -> str:
    """A heading. Level 1 is the page's title."""
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraph(text: str, warning: bool = False) -> str:
    """Plain text, or with `warning` a box that stands out."""
    return ('<p class="warning">' if warning else "<p>") + f"{escape(text)}</p>"


def folded(summary: str, part: str) -> str:
    """Hide another part until its summary is clicked."""
    return f"<details><summary>{escape(summary)}</summary>{part}</details>"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """A table whose first column names the rows. Cells are shown as `str` gives them."""

    def cell(tag: str, value: Any) -> str:
        length = "short" if len(str(value)) < 30 else "long"
        return f'<{tag} class="{length}">{escape(str(value))}</{tag}>'

    head = "".join(f"<th>{escape(str(title))}</th>" for title in header)
    body = "".join(
        f"<tr>{cell('th', name)}{''.join(cell('td', value) for value in values)}</tr>"
        for name, *values in rows
    )
    parts = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table>{parts}</table></div>'


@contextmanager
def canvas(width: float, height: float) -> Iterator[Any]:
    """A matplotlib figure that leaves pyplot alone, and takes `$` in a label as plain text."""
    with needs("plot"):
        import matplotlib
        from matplotlib.figure import Figure

    style: dict[Any, Any] = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "svg.hashsalt": "report",  # The same results give the same file.
    }
    with matplotlib.rc_context(style):
        yield Figure(figsize=(width, height), layout="constrained")


def picture(figure: Any, text: str) -> str:
    """Embed a figure, described by `text`. Call it inside the `canvas` that made the figure."""
    for axis in figure.axes:
        if axis.get_xscale() == "linear" and abs(axis.get_xlim()[1]) < 0.5:
            axis.locator_params("x", nbins=5)  # Labels such as 0.025 are long.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<img src="{source}" alt="{escape(text)}">'


def panels(pictures: Iterable[str], caption: str) -> str:
    """Pictures side by side where there is room, and below each other on a phone."""
    row = f'<div class="panels">{"".join(pictures)}</div>'
    return f"<figure>{row}<figcaption>{escape(caption)}</figcaption></figure>"


def image(figure: Any, caption: str) -> str:
    """One captioned figure. Call it inside the `canvas` that made the figure."""
    return panels([picture(figure, caption)], caption)


def write(path: str | Path, title: str, parts: Iterable[str]) -> None:
    """Write the page, making its folder if needed."""
    head = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
    )
    text = "\n".join([head, heading(title, 1), *parts, "</body></html>\n"])
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
