"""Time the recurrent layers beside their alternatives; print the tables and draw the chart.

python benchmarks/speed.py [--pypots PYTHON] [--data CHALLENGE_2012_DIR] [--mimic MIMIC_III_DIR]
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

SECTIONS = ("rivals", "grud", "features", "scaling", "shapes", "footprint")


def apart(function, *arguments):
    """Call a function in a new process, so that no case inherits another's memory or caches."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(function, arguments)


def measure(backend, args):
    """Yield `(section, label, cell)` for one backend."""
    from contenders import Case, footprint, new_shape, race

    def times(ours, *rivals):
        """Milliseconds for our cases, then for each rival with the better of XLA on and off."""
        flags = (False, True) if backend == "tensorflow" else ("auto",)
        cases = [*ours, *(replace(rival, jit=jit) for rival in rivals for jit in flags)]
        found = apart(race, cases, args.rounds)
        rest = range(len(ours), len(cases), len(flags))
        return found[: len(ours)] + [min(found[i : i + len(flags)]) for i in rest]

    paper, small = Case(), Case(units=8, groups=37, channels=3, steps=72)
    wide = Case("lstm", 2100)
    if "rivals" in args.sections:
        plain = [paper, Case("lstm", python=sys.executable)]
        ours, bare, lstm, einsum, tuned = times(plain, wide, Case("einsum"), Case("lstm", 309))
        tuned = min(tuned, bare)
        yield "rivals", "FGLSTM fit, beside LSTM(309) on Keras or torch.nn", (tuned, ours)
        if args.mimic:
            real = Case(mimic=str(args.mimic))
            found = times([real, replace(real, skip=True)], replace(real, layer="lstm", units=309))
            yield "rivals", "MIMIC-III demo fit, beside Keras's LSTM(309)", (found[2], found[0])
            yield "rivals", "The same with skip_unmeasured", (found[2], found[1])
        yield "rivals", "FGLSTM fit, beside LSTM(2100)", (lstm, ours)
        yield "rivals", "FGLSTM fit, beside an einsum cell", (einsum, ours)
        ours, lstm = times([small], replace(small, layer="lstm", units=296))
        yield "rivals", "Small FGLSTM fit, beside LSTM(296)", (lstm, ours)
        ours, lstm = times([Case(call="predict")], replace(wide, call="predict"))
        yield "rivals", "FGLSTM predict, beside LSTM(2100)", (lstm, ours)
        ours, lstm = times([Case(call="direct"), replace(wide, call="direct")])
        yield "rivals", "FGLSTM direct call, beside LSTM(2100)", (lstm, ours)
    if "grud" in args.sections:
        other = [Case("pypots", python=args.pypots)] if args.pypots else []
        ours, *pypots, gru = times([Case("grud", 187, channels=3), *other], Case("gru", 187))
        if pypots:
            yield "grud", "PyPOTS's GRU-D", (*pypots, ours)
        yield "grud", "Keras's GRU(187)", (gru, ours)
    if "features" in args.sections:
        extras = {
            "The paper's dropout and zoneout": "noise",
            "A `Masking` layer that hides nothing": "mask",
            "`FeatureGrouping`, with no empty window": "grouping",
            "Half of the windows empty, at random": "half empty",
        }
        plain, *others = times([paper, *(Case(extra=extra) for extra in extras.values())])
        for label, other in zip(extras, others, strict=True):
            yield "features", label, (other, plain)
        if args.data:
            real, full = times([Case(groups=37, extra=e) for e in (str(args.data), "grouping")])
            yield "features", "Challenge 2012's empty windows, 37 groups", (real, full)
    if "scaling" in args.sections:
        axes = {"steps": 1440, "groups": 1000, "batch": 640}
        plain, *others = times([paper, *(Case(**{axis: n}) for axis, n in axes.items())])
        for (axis, n), other in zip(axes.items(), others, strict=True):
            yield "scaling", f"{axis}={n}", (other, plain)
    if "shapes" in args.sections:
        shapes = {
            "Batch 1": Case(batch=1, steps=60),
            "1 unit": Case(units=1, steps=60),
            "30 units, 23 groups, batch 50": Case(units=30, groups=23, batch=50, steps=60),
            "3 groups of 13 units": Case(units=13, groups=3, steps=60),
            "3 groups of 100 units": Case(units=100, groups=3, steps=60),
            "500 groups of 5 units": Case(units=5, groups=500, steps=60),
            "Unequal groups of 1, 2, 3 and 9": Case(
                units=10,
                groups=tuple(g for g, n in enumerate([1, 2, 3, 9] * 4) for _ in range(n)),
                steps=60,
            ),
        }
        for label, case in shapes.items():
            ours, einsum = times([case], replace(case, layer="einsum"))
            yield "shapes", label, (einsum, ours)
    if "footprint" in args.sections:
        cases = {"The paper's size": paper, "batch=256": Case(batch=256)}
        if backend != "torch":  # where each of these takes many seconds a step
            cases |= {f"{k}={n}": Case(**{k: n}) for k, n in [("steps", 1440), ("groups", 1000)]}
            cases["batch=640"] = Case(batch=640)
        for label, case in cases.items():
            yield "footprint", label, "{:.1f} s, {:.2f} GB".format(*apart(footprint, case))
        yield "footprint", "A new batch size or length", f"{apart(new_shape, paper):.2f} s"


TITLES = {
    "rivals": "Times as fast",
    "grud": "GRUD fit, times as fast as",
    "features": "Time of a step, as a multiple of a plain one",
    "scaling": "Time of a step at ten times the size",
    "shapes": "Times as fast as the einsum cell",
    "footprint": "The first step's extra time, and peak memory",
}


def cell(value):
    if isinstance(value, str):
        return value
    ratio = value[0] / value[1]
    return f"{ratio:.{1 if ratio >= 10 else 2}f}x ({value[0]:,.1f} / {value[1]:,.1f} ms)"


def report(results, out):
    import matplotlib.pyplot as plt

    backends = list(dict.fromkeys(b for s in results.values() for row in s.values() for b in row))
    for section, rows in results.items():
        print(f"\n| {TITLES[section]} | {' | '.join(backends)} |\n|{'---|' * (len(backends) + 1)}")
        for label, row in rows.items():
            print(f"| {label} | {' | '.join(cell(row.get(b, '')) for b in backends)} |")
    if rows := results.get("rivals"):
        figure, ax = plt.subplots(figsize=(9, 5.5), layout="constrained")
        for i, backend in enumerate(backends):
            ratios = [row[backend][0] / row[backend][1] for row in rows.values()]
            places = [j + (i - 1) * 0.27 for j in range(len(rows))]
            bars = ax.barh(places, [r - 1 for r in ratios], 0.25, left=1, label=backend)
            ax.bar_label(bars, [f"{r:.{int(r < 10)}f}" for r in ratios], padding=2, fontsize=8)
        ax.set_yticks(range(len(rows)), list(rows))
        ax.set(xscale="log", xlim=(0.5, 600), xlabel="Times as fast, at batch 64")
        ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200], ticks)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.invert_yaxis()
        ax.legend(loc="upper right")
        figure.savefig(out / "speed.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--sections", nargs="+", default=SECTIONS, choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pypots", help="the Python of an environment that has PyPOTS")
    parser.add_argument("--data", type=Path, help="a folder with Challenge 2012's set A")
    parser.add_argument("--mimic", type=Path, help="a folder with the MIMIC-III demo")
    parser.add_argument("--out", type=Path, default=Path("out/speed"))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        if not shutil.which("nvidia-smi"):  # CUDA does not survive a fork
            multiprocessing.set_forkserver_preload(["contenders"])
        for row in measure(args.worker, args):
            print(json.dumps(row), flush=True)
        return
    results = {}
    for backend in args.backends:
        command = [sys.executable, *sys.argv, "--worker", backend]
        # The forkserver ignores this script's folder unless it is on the path from the start.
        path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        env = os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": path}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as worker:
            for section, label, value in map(json.loads, worker.stdout):
                print(f"{backend}: {label}: {cell(value)}", file=sys.stderr)
                results.setdefault(section, {}).setdefault(label, {})[backend] = value
        if worker.returncode:
            raise SystemExit(f"The {backend} run failed.")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=2))
    report(results, args.out)


if __name__ == "__main__":
    main()
