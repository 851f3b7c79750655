import gc
import os
import random
import tarfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# Tracing makes millions of objects that a backend keeps, and the collector would visit them again
# and again.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """The quick files come last, so that no worker waits long for another at the end."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "evaluation"))


@pytest.fixture(scope="module", autouse=True)
def old_objects_set_aside():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    """Keras draws its initial weights from Python's generator, so each test gets the same ones."""
    random.seed(0)


@pytest.fixture
def on_cpu():
    from keras import ops

    if "cpu" not in str(ops.zeros(1).device).lower():
        pytest.skip("the kernels run only on a CPU")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of open ICU data that docs/architecture.md describes."""
    if "FGLSTM_DATA" not in os.environ:
        pytest.skip("set FGLSTM_DATA to run the tests on real data")
    return Path(os.environ["FGLSTM_DATA"])


@pytest.fixture(scope="session")
def challenge_dir(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("challenge")
    with tarfile.open(data_dir / "challenge-2012.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "challenge-2012"
