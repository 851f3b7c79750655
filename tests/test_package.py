import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from keras_fglstm._extras import needs

ROOT = Path(__file__).parents[1]
QUICKSTART = ROOT / "examples" / "quickstart.py"


def test_importing_the_package_loads_no_optional_dependency():
    code = (
        "import sys, keras; before = set(sys.modules); import keras_fglstm; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    loaded = set(result.stdout.split())
    assert "keras_fglstm" in loaded
    assert not loaded & {"duckdb", "matplotlib", "keras_tuner", "sklearn", "tqdm"}


@pytest.mark.parametrize(
    "imports",
    [
        "keras_fglstm, keras",
        "keras_fglstm.data, tensorflow, keras",
        "keras_fglstm.layers.fglstm, keras",
        "keras_fglstm.models, keras",
    ],
)
def test_a_saved_model_opens_whatever_was_imported_first(imports):
    path = Path(__file__).parent / "fixtures" / "layers-v1" / "model.keras"
    code = f"import {imports}; print(type(keras.saving.load_model({str(path)!r})).__name__)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.split() == ["Functional"], result.stderr


def test_data_and_evaluation_import_without_keras():
    code = (
        "import sys, keras_fglstm.data\n"
        "print(*{'duckdb', 'pyarrow', 'tqdm', 'matplotlib'} & set(sys.modules))\n"
        "import keras_fglstm.evaluation\n"
        "keras_fglstm.data.load_events({'id': [1], 'hours': [1], 'hr': [80]})\n"
        "print(*{'keras', 'tensorflow', 'jax', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n\n"


def test_the_examples_import_only_what_the_reference_shows():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    shown = re.findall(r"::: (\S+)", reference)
    imported = {
        f"{node.module}.{name.name}"
        for path in ROOT.glob("examples/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_fglstm")
        for name in node.names
    }
    assert "keras_fglstm.FGLSTM" in imported
    assert [n for n in imported if not any(f"{s}.".startswith(f"{n}.") for s in shown)] == []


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
