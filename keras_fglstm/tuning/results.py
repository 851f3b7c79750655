"""The trials of a search: their file, the best of them, and their plot."""

import dataclasses
import json
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_fglstm._extras import needs
from keras_fglstm._files import replacing
from keras_fglstm.tuning.hypermodel import HyperModel

VERSION = 2  # version 1 has no `r_squared`, `target` or `horizons`
TITLES = {"auroc": "AUROC", "r_squared": "R squared"}


@dataclasses.dataclass(frozen=True)
class Trial:
    """One finished trial.

    Attributes:
        settings: Keyword arguments for the model's builder.
        status: "done", "diverged" if it never predicted finite risks, or "failed" after an error.
        auroc: The validation AUROC of its best epoch, or None unless done.
        epochs: The number of that epoch, from 1.
        proposed_by: "default", "random" or "bayesian".
        worker: The id of the tuner that ran it.
        r_squared: For regression, the score in place of `auroc`.
    """

    settings: dict[str, Any]
    status: str
    auroc: float | None
    epochs: int
    proposed_by: str
    worker: str
    r_squared: float | None = None

    @property
    def score(self) -> float | None:
        """What the search maximises: `auroc` or `r_squared`."""
        return self.r_squared if self.auroc is None else self.auroc


class Search:
    """What `search` found.

    Attributes:
        trials: The finished trials, in the order in which they ended.
        hypermodel: The model, space and data.
    """

    def __init__(self, hypermodel: HyperModel, directory: str | PathLike[str] | None) -> None:
        self.hypermodel, self.identity = hypermodel, hypermodel.identity()
        self.path = None if directory is None else Path(directory).expanduser() / "search.json"
        self.trials = self._read(self.path) if self.path and self.path.exists() else []
        self.save()  # an unwritable directory shows now, and not after the first trial

    @property
    def best(self) -> Trial:
        """The trial with the highest score. Being the highest of many, that is optimistic."""
        done = [trial for trial in self.trials if trial.status == "done"]
        if not done:
            raise RuntimeError(
                f"No trial has a score. Received: {[trial.status for trial in self.trials]}. "
                "If they diverged, lower the learning rate."
            )
        return max(done, key=lambda trial: trial.score or 0)

    def best_model(self) -> keras.Model:
        """Train the best trial's model again, in this process. With folds, on all their stays."""
        return self.hypermodel.refit(self.best.settings, self.best.epochs)

    def save(self) -> None:
        """Replace the search's file at once, so that a kill leaves the old or the new one."""
        if self.path:
            trials = [dataclasses.asdict(trial) for trial in self.trials]
            content = {"version": VERSION, "identity": self.identity, "trials": trials}
            with replacing(self.path) as partial:
                partial.write_text(json.dumps(content, indent=1))

    def _read(self, path: Path) -> list[Trial]:
        try:
            saved = json.loads(path.read_text())
            if saved["version"] > VERSION:
                raise ValueError(f"its version is {saved['version']}; upgrade keras-fglstm")
            trials = [Trial(**trial) for trial in saved["trials"]]
            before = {"target": "binary", "horizons": []} | saved["identity"]
            changed = [key for key, value in self.identity.items() if before[key] != value]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"The file is no search that this release can read ({error}). "
                f"Received: path={str(path)!r}. Use another directory."
            ) from error
        while trials and trials[-1].status == "failed":  # what stopped the search may be fixed
            trials.pop()
        if changed and trials:
            raise ValueError(
                f"The directory holds a search with other {', '.join(changed)}, whose scores do "
                f"not carry over. Received: directory={str(path.parent)!r}. Use another "
                f"directory, or delete {path.name} to start again."
            )
        return trials

    def plot(self) -> Any:
        """Draw the score by trial and against each searched setting. Returns the figure."""
        with needs("plot"):
            import matplotlib.pyplot as plt
            from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

        best = self.trials.index(self.best)
        searched = [s for s in self.hypermodel.space.space if not hasattr(s, "value")]
        names = [setting.name for setting in searched] + ["."] * (-len(searched) % 3)
        rows = [["trial"] * 3, *(names[i : i + 3] for i in range(0, len(names), 3))]
        figure, axes = plt.subplot_mosaic(
            rows, figsize=(9, 0.6 + 2.2 * len(rows)), sharey=True, layout="constrained"
        )
        scores = np.array([trial.score for trial in self.trials], float)
        sources = np.array([trial.proposed_by for trial in self.trials])
        numbers = np.arange(1, len(scores) + 1)
        axes["trial"].step(numbers, np.fmax.accumulate(scores), "k", where="post", lw=1)
        axes["trial"].xaxis.set_major_locator(MaxNLocator(integer=True))
        for name, ax in axes.items():
            x = numbers if name == "trial" else np.array([t.settings[name] for t in self.trials])
            for source, style in {"default": "sC1", "random": "^C7", "bayesian": "oC0"}.items():
                if (chosen := sources == source).any():
                    ax.plot(x[chosen], scores[chosen], style, label=source.capitalize())
            ax.plot(x[best], scores[best], "ko", ms=12, mfc="none", label="Best")
            if (lost := np.isnan(scores)).any():
                edge, label = ax.get_xaxis_transform(), "Diverged or failed"
                ax.plot(x[lost], [0.04] * lost.sum(), "xC3", transform=edge, label=label)
            ax.set(xlabel=name, ymargin=0.12)
        for setting in searched:
            if getattr(setting, "sampling", None) == "log":
                axes[setting.name].set_xscale("log")
                axis, wide = axes[setting.name].xaxis, setting.max_value > 50 * setting.min_value
                axis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        figure.legend(
            *axes["trial"].get_legend_handles_labels(), loc="outside lower center", ncols=5
        )
        figure.supylabel(f"Validation {TITLES[self.hypermodel.metric]}", fontsize="medium")
        figure.suptitle(f"{self.hypermodel.name}: best of {len(scores)} trials {scores[best]:.3f}")
        return figure
