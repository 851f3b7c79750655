"""Time load_mimic3 against zcat on generated files, and measure its memory. Needs Linux.

python benchmarks/loading_mimic3.py generate DIR    # 1.5 GB
python benchmarks/loading_mimic3.py time DIR
python benchmarks/loading_mimic3.py train DIR       # memory of one epoch through Batches
python benchmarks/loading_mimic3.py steps DIR       # a training step of each of the paper's models
"""

import argparse
import gzip
import subprocess
import time
from datetime import datetime, timedelta
from pathlib import Path

import keras
import numpy as np

from keras_fglstm import FGLSTM, FeatureGrouping, models
from keras_fglstm.batches import Batches
from keras_fglstm.data import load_mimic3
from keras_fglstm.data.databases.mimic3_items import PAPER_FEATURES

START = datetime(2150, 1, 1)
PATTERNS = 64
CHART = "ROW_ID,SUBJECT_ID,HADM_ID,ICUSTAY_ID,ITEMID,CHARTTIME,STORETIME,CGID,VALUE,VALUENUM,"
CHART += "VALUEUOM,WARNING,ERROR,RESULTSTATUS,STOPPED\n"


def pattern(rng, rows):
    """One admission's rows, with zeros for its ids, and the offset of each row.

    Four rows in five reach the tensor, far more than in the real table.
    """
    items = [ids[0] for ids in PAPER_FEATURES.values()] + list(range(1000, 1011))
    minutes = np.sort(rng.choice(rng.integers(0, 53 * 60, 120), rows)).tolist()
    lines = []
    for minute, item, value in zip(minutes, rng.choice(items, rows), rng.random(rows), strict=True):
        charted, value = START + timedelta(minutes=minute), f"{150 * value:.1f}"
        lines.append(
            f"000000000,00000,000000,000000,{item},{charted},{charted + timedelta(minutes=9)},"
            f'{14000 + minute},"{value}",{value},"mmHg",0,0,,\n'
        )
    return np.frombuffer("".join(lines).encode(), np.uint8), np.cumsum([0, *map(len, lines[:-1])])


def generate(folder, rows, admissions):
    folder.mkdir(parents=True, exist_ok=True)
    rng, each = np.random.default_rng(0), -(-rows // admissions)
    patterns = [pattern(rng, each) for _ in range(PATTERNS)]
    powers = 10 ** np.arange(8, -1, -1, dtype=np.int32)
    with gzip.open(folder / "CHARTEVENTS.csv.gz", "wb", compresslevel=1) as file:
        file.write(CHART.encode())
        for i in range(admissions):
            text, starts = patterns[i % PATTERNS]
            row_ids = 10**8 + i * each + np.arange(each, dtype=np.int32)
            ids = f",{10000 + i * 3 // 4},{100000 + i},{200000 + i}".encode()
            prefix = np.lib.stride_tricks.sliding_window_view(
                text := text.copy(), 29, writeable=True
            )
            prefix[starts, :9] = 48 + row_ids[:, None] // powers % 10
            prefix[starts, 9:] = np.frombuffer(ids, np.uint8)
            file.write(text)
    tables = {
        "ADMISSIONS": ["SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,HOSPITAL_EXPIRE_FLAG"]
        + [
            f"{10000 + i * 3 // 4},{100000 + i},{START},{START + timedelta(5)},{int(i % 11 == 0)}"
            for i in range(admissions)
        ],
        "PATIENTS": ["SUBJECT_ID,GENDER,DOB"]
        + [f"{10000 + i},F,2090-01-01 00:00:00" for i in range(admissions)],
        "LABEVENTS": ["HADM_ID,ITEMID,CHARTTIME,VALUENUM"],
        "OUTPUTEVENTS": ["HADM_ID,ITEMID,CHARTTIME,VALUE"],
    }
    for name, lines in tables.items():
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")


def memory(field):
    """VmRSS, the resident GB now, or VmHWM, their peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e9


def time_loading(folder):
    began = time.perf_counter()
    subprocess.run(["zcat", folder / "CHARTEVENTS.csv.gz"], stdout=subprocess.DEVNULL, check=True)
    zcat, began = time.perf_counter() - began, time.perf_counter()
    imported = memory("VmRSS")
    cohort = load_mimic3(folder)
    seconds, tensor, peak = time.perf_counter() - began, cohort.x.nbytes / 1e9, memory("VmHWM")
    print(cohort.report())
    print(f"zcat {zcat:.1f} s; load_mimic3 {seconds:.1f} s; ratio {seconds / zcat:.2f}")
    print(f"tensor {tensor:.2f} GB; the process's peak is {peak - tensor:.2f} GB beyond it")
    print(f"of which importing Keras and its backends took {imported:.2f} GB")


def train(folder):
    cohort = load_mimic3(folder)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory("VmRSS")
    training, validation, _ = cohort.split()
    grouping = FeatureGrouping()
    grouping.adapt(Batches(training))
    layers = [grouping, FGLSTM(1, groups=100), keras.layers.Dense(1, activation="sigmoid")]
    model = keras.Sequential([keras.Input(cohort.shape[1:]), *layers])
    model.compile("adam", "binary_crossentropy")
    model.fit(Batches(training, shuffle=True), validation_data=Batches(validation), verbose=2)
    print(f"tensor {cohort.x.nbytes / 1e9:.2f} GB; ", end="")
    print(f"split, adapt and one epoch add {memory('VmHWM') - before:.2f} GB at their peak")


def time_steps(folder):
    batch = Batches(load_mimic3(folder, verbose=False))[0]
    for name in models.PAPER_MODELS:
        model, seconds = models.paper_model(name, batch[0]), []
        for _ in range(5):
            began = time.perf_counter()
            model.train_on_batch(*batch)
            seconds.append(time.perf_counter() - began)
        step = np.median(seconds[1:])
        print(
            f"{name}: {step:.3f} s a step, {step * 37_000 / 64 / 60:.1f} min an epoch", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["generate", "time", "train", "steps"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--admissions", type=int, default=46_000)
    args = parser.parse_args()
    if args.action == "generate":
        generate(args.folder, args.rows, args.admissions)
    else:
        {"time": time_loading, "train": train, "steps": time_steps}[args.action](args.folder)
