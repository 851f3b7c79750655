"""Time the kernel built for AVX2 beside the build for AVX-512, on a processor that has both.

python benchmarks/vector_width.py
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding

RACE = """
from contenders import Case, race
print(race([Case(), Case(call="predict"), Case(units=8, groups=37, channels=3, steps=72)], 3))
"""
NAMES = ("The paper's size, fit", "The paper's size, predict", "Small, fit")


def milliseconds(features):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"NUMBA_CPU_FEATURES": ",".join(features), "PYTHONPATH": path}
    output = subprocess.check_output([sys.executable, "-c", RACE], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    features = llvmlite.binding.get_host_cpu_features().flatten().split(",")
    if "+avx512f" not in features:
        raise SystemExit("This processor has no AVX-512.")
    narrow = [f"-{name[1:]}" if "avx512" in name or "avx10" in name else name for name in features]
    for name, wide, slow in zip(NAMES, milliseconds(features), milliseconds(narrow), strict=True):
        print(f"| {name} | {slow / wide:.2f}x ({slow:.1f} / {wide:.1f} ms) |")
