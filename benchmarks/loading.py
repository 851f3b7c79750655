"""Time the loaders against pandas and Polars, and check that all give the same tensor.

python benchmarks/loading.py --data DIR --sepsis DIR    # Challenge 2012; Challenge 2019's files
python benchmarks/loading.py --memory 100000000         # a load's peak memory. Needs Linux
"""

import argparse
import multiprocessing
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from keras_fglstm.data import Cohort, Table, load_events, load_physionet2012


def pivot_loop(folder, features):
    stays = []
    for path in sorted(folder.glob("set-[ab]/*.txt"), key=lambda path: path.name):
        rows = pd.read_csv(path)
        rows = rows[rows.Value != -1]
        minutes = rows.Time.str[:2].astype(int) * 60 + rows.Time.str[3:].astype(int)
        table = rows.pivot_table("Value", (minutes // 20).clip(upper=143), "Parameter")
        stays.append(table.reindex(range(144), columns=features).to_numpy(np.float32))
    return np.stack(stays)


def file_loop(folder, features):
    paths = sorted(folder.glob("*.psv"))
    x = np.full((len(paths), 337, len(features)), np.nan, np.float32)
    for stay, path in zip(x, paths, strict=True):
        rows = pd.read_csv(path, sep="|")
        stay[rows.ICULOS] = rows[features]
    return x


def load_sepsis(folder):
    table = Table(folder, filename="stay", time_unit="hours")
    return load_events(table, "stay", "ICULOS", window_minutes=60, horizon_hours=337)


def time_whole_stays(folder, scratch):
    def timed(title, function, repeats=3):
        seconds = min(timeit.repeat(function, number=1, repeat=repeats))
        print(f"    {title}: {1000 * seconds:,.2f} ms", flush=True)

    def load():
        table = Table(folder, filename="stay", time_unit="hours")
        options = {"horizon_hours": None, "label": "SepsisLabel", "per_step": True}
        return load_events(table, "stay", "ICULOS", window_minutes=60, **options)

    cohort, path = load(), scratch / "cohort.npz"
    print(f"Challenge 2019 as whole stays with hourly labels, {cohort.x_rows.nbytes / 1e6:.0f} MB")
    timed("load_events", load)
    timed("save", lambda: cohort.save(path))
    timed(f"Cohort.load of {path.stat().st_size / 1e6:.0f} MB", lambda: Cohort.load(path))
    batches = np.array_split(np.random.default_rng(0).permutation(len(cohort)), len(cohort) // 64)
    for place, stays in (("in memory", cohort), ("from the file", Cohort.load(path))):
        title = f"x and y of {len(batches)} batches, {place}"
        timed(title, lambda s=stays: sum(s[rows].x.size + s[rows].y.size for rows in batches))


def scatter(stay, step, feature, value):
    x = np.full((stay.max() + 1, 144, feature.max() + 1), np.nan, np.float32)
    x[stay, step, feature] = value
    return x


def with_pandas(path):
    rows = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    rows = rows[rows.hours.between(0, 48)]
    step = (rows.hours * 3).astype(int).clip(upper=143)
    means = rows.value.groupby([rows.id, step, rows["name"]]).mean()
    stay, _, feature = (codes.astype(int) for codes in means.index.codes)
    return scatter(stay, means.index.get_level_values(1), feature, means.to_numpy())


def with_polars(path):
    rows = pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path)
    step = (pl.col("hours") * 3).cast(int).clip(upper_bound=143)
    means = rows.filter(pl.col("hours").is_between(0, 48)).group_by("id", step, "name")
    means = means.agg(pl.mean("value")).collect()
    names = pl.Enum(means["name"].unique().sort())
    means = means.with_columns(pl.col("id").rank("dense") - 1, pl.col("name").cast(names))
    return scatter(*(column.to_physical().to_numpy() for column in means))


def race(title, ours, others, repeats):
    def best(function):
        seconds = []
        for _ in range(repeats):
            began = time.perf_counter()
            x = function()
            seconds.append(time.perf_counter() - began)
        return min(seconds), x

    own, x = best(ours)
    print(f"{title}: {own:.3f} s", flush=True)
    for name, function in others.items():
        seconds, other = best(function)
        for start in range(0, len(x), 1000):
            rows = slice(start, start + 1000)
            np.testing.assert_allclose(x[rows], other[rows], rtol=1e-5, atol=1e-5)
        print(f"    {name}: {seconds:.3f} s, {seconds / own:.1f} times as long", flush=True)


def generate(rows, stays, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": np.sort(rng.integers(0, stays, rows)),
            "hours": rng.uniform(0, 60, rows).round(3),
            "name": pl.Series([f"test {i:02}" for i in range(40)]).gather(
                rng.integers(0, 40, rows)
            ),
            "value": rng.normal(80, 20, rows).round(1),
        }
    )


def footprint(path):
    def memory(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e9

    before, began = memory("VmRSS"), time.perf_counter()
    tensor = load_events(path).x.nbytes / 1e9
    seconds, peak = time.perf_counter() - began, memory("VmHWM") - before
    return (
        f"{seconds:.1f} s; the load adds {peak:.2f} GB at its peak; the tensor is {tensor:.2f} GB"
    )


def measure_memory(rows, folder):
    """In a new process, on a table of 2,000 rows a stay that is written in ten parts."""
    stays = rows // 20_000
    with (folder / "large.csv").open("wb") as file:
        for i in range(10):
            part = generate(rows // 10, stays, i).with_columns(pl.col("id") + i * stays)
            part.write_csv(file, include_header=i == 0)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(f"load_events, {rows:,} rows of csv:", pool.apply(footprint, [folder / "large.csv"]))


def race_tables(rows, folder):
    table = generate(rows, rows // 1000)
    for kind in ("csv", "parquet"):
        path = folder / f"events.{kind}"
        getattr(table, f"write_{kind}")(path)
        others = {"pandas": lambda p=path: with_pandas(p), "Polars": lambda p=path: with_polars(p)}
        race(f"load_events, {rows:,} rows of {kind}", lambda p=path: load_events(p).x, others, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="without it, only generated tables are timed")
    parser.add_argument("--sepsis", type=Path, help="a folder of Challenge 2019's .psv files")
    parser.add_argument("--memory", type=int, help="the rows of a table to measure memory on")
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 10_000_000])
    args = parser.parse_args()
    if args.data:
        names = load_physionet2012(args.data).features
        loop = {"pandas read-and-pivot loop": lambda: pivot_loop(args.data, names)}
        race("load_physionet2012", lambda: load_physionet2012(args.data).x, loop, 1)
    if args.sepsis:
        names = load_sepsis(args.sepsis).features
        loop = {"pandas read loop": lambda: file_loop(args.sepsis, names)}
        race("Challenge 2019", lambda: load_sepsis(args.sepsis).x, loop, 2)
    with tempfile.TemporaryDirectory() as scratch:
        if args.sepsis:
            time_whole_stays(args.sepsis, Path(scratch))
        if args.memory:
            measure_memory(args.memory, Path(scratch))
        for count in args.rows:
            race_tables(count, Path(scratch))
