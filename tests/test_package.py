import json
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from keras_fglstm._extras import needs

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.py"


def test_importing_the_package_loads_no_optional_dependency():
    code = (
        "import sys, keras; before = set(sys.modules); import keras_fglstm; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    loaded = set(result.stdout.split())
    assert "keras_fglstm" in loaded
    assert not loaded & {"duckdb", "matplotlib", "keras_tuner", "sklearn", "tqdm"}


def test_a_missing_extra_names_the_install_command():
    with pytest.raises(ImportError, match=r'no_such.*pip install "\.\[plot\]"'), needs("plot"):
        import no_such_module  # noqa: F401


def test_the_quickstart_learns_challenge_2012(challenge_dir, tmp_path):
    command = [sys.executable, QUICKSTART, "--data", challenge_dir, "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["auroc"] > 0.82
    assert results["auprc"] > 0.4
    assert (tmp_path / "quickstart.png").stat().st_size
    assert keras.saving.load_model(tmp_path / "model.keras").output_shape == (None, 1)
