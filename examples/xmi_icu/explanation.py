"""SHAP values of XMI-ICU, and the check against a feature of pure noise."""

from dataclasses import replace

import numpy as np
from catalog import Tabular
from protocol import Stays

from keras_fglstm.evaluation import page

NOISE = "Gaussian noise"
TOP = 8


def shap_values(model: Tabular, stays: Stays) -> np.ndarray:
    """Exact TreeSHAP in log odds, `(stays, columns)`, which XGBoost computes itself."""
    from xgboost import DMatrix

    table = DMatrix(model.scaler.transform(stays.table))
    return model.classifier.get_booster().predict(table, pred_contribs=True)[:, :-1]


def importance(shap: np.ndarray, columns: list[str]) -> dict[str, float]:
    """Mean absolute SHAP value by column, the greatest first."""
    means = np.abs(shap).mean(axis=0)
    return {columns[i]: float(means[i]) for i in np.argsort(-means, kind="stable")}


def with_noise(stays: Stays, rng: np.random.Generator) -> Stays:
    table = np.column_stack([stays.table, rng.standard_normal(len(stays), "float32")])
    return replace(stays, table=table, columns=[*stays.columns, NOISE], statics=stays.statics + 1)


def beeswarms(panels: dict[str, tuple[np.ndarray, Stays]], caption: str) -> str:
    """One dot a stay for the leading features, and for the noise wherever it ranks."""
    rng = np.random.default_rng(0)
    with page.canvas(11, 4.8) as figure:
        axes = figure.subplots(1, len(panels), sharex=True)
        for axis, (title, (shap, stays)) in zip(axes, panels.items(), strict=True):
            ranked = list(importance(shap, stays.columns))
            shown = [name for i, name in enumerate(ranked) if i < 12 or name == NOISE]
            for row, name in enumerate(shown):
                effect, value = (a[:, stays.columns.index(name)] for a in (shap, stays.table))
                counts, edges = np.histogram(effect.astype(float), 30)
                crowd = counts[np.digitize(effect, edges[1:-1])] / counts.max()
                height = row + 0.38 * crowd * rng.uniform(-1, 1, len(effect))
                known = ~np.isnan(value)
                levels, rank = np.unique(value[known], return_inverse=True)
                rank = rank / max(1, len(levels) - 1)
                dot = {"s": 9 if len(effect) < 300 else 4, "linewidths": 0, "rasterized": True}
                axis.scatter(effect[~known], height[~known], c="0.72", **dot)
                dots = axis.scatter(
                    effect[known], height[known], c=rank, cmap="viridis", vmin=0, vmax=1, **dot
                )
            axis.axvline(0, color="0.6", linewidth=0.8, zorder=0)
            axis.set_yticks(range(len(shown)), [f"{ranked.index(n) + 1}. {n}" for n in shown])
            axis.set(title=title, xlabel="SHAP value (log odds)", ylim=(len(shown) - 0.4, -0.6))
        bar = figure.colorbar(dots, ax=axes, label="Feature value (grey: missing)", aspect=40)
        bar.set_ticks([0, 1], labels=["Low", "High"])
        return page.image(figure, caption)
