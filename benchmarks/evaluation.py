"""Time bootstrap intervals, alarms and window summaries against the usual ways to get them.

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
from keras_fglstm.evaluation import choose_alarm_threshold, evaluate, evaluate_alarms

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


def hourly(stays=20_000, steps=336):
    """About 750,000 hours. One stay in eleven ends in an event, and its last hours are positive."""
    lengths = rng.lognormal(3.51, 0.5, (stays, 1)).clip(8, steps).astype(int)
    onset = np.where(rng.random((stays, 1)) < 0.09, lengths - 3, np.nan)
    y = np.arange(steps) >= onset - 6
    risk = expit(rng.normal(-4.5, 1, (stays, 1)) + rng.normal(0, 0.7, y.shape) + 1.5 * y)
    exists = np.arange(steps) < lengths
    y, risk = (np.where(exists, a, np.nan).astype("float32")[..., None] for a in (y, risk))
    return y, risk, onset[:, 0]


def hours_with_sklearn(y, risk, resamples):
    """Only two of the ten metrics. Rows are sorted once, which speeds up scikit-learn's sorts."""
    known = ~np.isnan(y)
    order = np.argsort(risk[known])
    stay, labels, risks = known.nonzero()[0][order], y[known][order], risk[known][order]
    for _ in range(resamples):
        weights = np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y))[stay]
        roc_auc_score(labels, risks, sample_weight=weights)
        average_precision_score(labels, risks, sample_weight=weights)


def alarms_with_numpy(onset, risk, threshold):
    """Each stay's sums, for six hours of silence. The loop is over steps, for all stays."""
    last = np.full(len(onset), -np.inf)
    true, false, lead, hours = np.zeros((4, len(onset)))
    for now, risks in enumerate(risk[..., 0].T, start=1):
        judged = ~np.isnan(risks) & ~(now > onset)
        alarm = judged & (risks >= threshold) & (now - last >= 6)
        warning = alarm & (onset - now <= 12)
        last[alarm] = now
        lead = np.where(warning & (true == 0), onset - now, lead)
        true, false, hours = true + warning, false + (alarm & ~warning), hours + judged
    return np.stack([np.isfinite(onset), true > 0, lead, true, false, hours / 24])


def alarm_intervals_with_numpy(onset, risk, threshold):
    sums, draws = alarms_with_numpy(onset, risk, threshold), []
    for _ in range(1000):
        counts = np.bincount(rng.integers(len(onset), size=len(onset)), minlength=len(onset))
        events, caught, lead, true, false, days = sums @ counts
        draws.append([caught / events, lead / caught, true / (true + false), false / days])
    np.quantile(draws, [0.025, 0.975], axis=0)


def time_early_warning():
    y, risk, onset = hourly()
    rules = {"window_minutes": 60, "silence_hours": 6}
    print(f"{np.isfinite(y).sum():,} hours in {len(y):,} stays: ours, and the plain way")
    first = seconds(evaluate_alarms, onset, risk, threshold=0.05, repeats=1, **rules)
    print(f"evaluate_alarms, first call, which compiles {first:7.3f} s")
    timings = {
        "evaluate; scikit-learn (10 resamples, times 100)": (
            seconds(evaluate, y, risk, threshold=0.05, repeats=2),
            100 * seconds(hours_with_sklearn, y, risk, 10, repeats=1),
        ),
        "evaluate_alarms; NumPy": (
            seconds(evaluate_alarms, onset, risk, threshold=0.05, **rules),
            seconds(alarm_intervals_with_numpy, onset, risk, 0.05),
        ),
        "choose_alarm_threshold, at every threshold; NumPy, at 100 (one, times 100)": (
            seconds(choose_alarm_threshold, onset, risk, false_alarms_per_day=0.5, **rules),
            100 * seconds(alarms_with_numpy, onset, risk, 0.05),
        ),
    }
    for name, (ours, theirs) in timings.items():
        print(f"{name} {ours:7.3f} s {theirs:7.2f} s {theirs / ours:6.1f}x")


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

    time_early_warning()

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
