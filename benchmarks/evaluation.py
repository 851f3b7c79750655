"""Time bootstrap intervals and window summaries against the usual ways to get them.

python benchmarks/evaluation.py
"""

import time
import warnings

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from keras_fglstm.data.summaries import summarize
from keras_fglstm.evaluation import evaluate

rng = np.random.default_rng(0)


def seconds(function, *arguments, repeats=3, **options):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def scipy_and_sklearn(y, risk, resamples):
    """Only two of the ten metrics, and by stay."""

    def metrics(y, risk):
        return roc_auc_score(y, risk), average_precision_score(y, risk)

    stats.bootstrap((y, risk), metrics, paired=True, n_resamples=resamples, method="percentile")


def with_numpy(x):
    """Without first and last."""
    with warnings.catch_warnings(action="ignore"):  # All-NaN slices are normal here.
        for reduce in (np.nanmean, np.nanstd, np.nanmin, np.nanmax):
            reduce(x, axis=1)
        (~np.isnan(x)).sum(axis=1)


def with_pandas(x):
    groups = pd.DataFrame(x.reshape(-1, x.shape[2])).groupby(np.arange(len(x)).repeat(x.shape[1]))
    for name in ("mean", "std", "min", "max", "first", "last", "count"):
        groups.agg(name)


def with_polars(x):
    frame = pl.DataFrame(x.reshape(-1, x.shape[2])).fill_nan(None)
    values = [pl.all(), pl.all().drop_nulls()]
    frame.group_by(stay=pl.int_range(pl.len()) // x.shape[1]).agg(
        getattr(values[name in ("first", "last")], name)().name.suffix(name)
        for name in ("mean", "std", "min", "max", "first", "last", "count")
    )


def main():
    print("1,000 resamples: stays, evaluate, SciPy with scikit-learn (100 resamples, times 10)")
    for stays in (300, 10_000, 100_000):
        risk = expit(rng.normal(-2.3, 1.4, stays))
        y, patients = rng.random(stays) < risk, rng.integers(stays, size=stays)
        ours = seconds(evaluate, y, risk, patients, threshold=0.2, repeats=1 + (stays < 1e5) * 2)
        theirs = 10 * seconds(scipy_and_sklearn, y, risk, 100, repeats=1)
        print(f"{stays:>8,} {ours:7.3f} s {theirs:7.2f} s {theirs / ours:6.1f}x")

    print("Summaries: shape, share measured, summarize, NumPy, pandas, Polars")
    for shape, share in [((200, 48, 37), 0.2), ((8000, 48, 37), 0.2), ((2000, 144, 100), 0.03)]:
        x = rng.standard_normal(shape, "float32")
        x[rng.random(shape, "float32") > share] = np.nan
        ours = seconds(summarize, x)
        theirs = [seconds(other, x, repeats=2) for other in (with_numpy, with_pandas, with_polars)]
        others = " ".join(f"{other:7.4f} s" for other in theirs)
        print(f"{shape!s:>18} {share:4.0%} {ours:7.4f} s {others} {min(theirs) / ours:5.1f}x")


if __name__ == "__main__":
    main()
