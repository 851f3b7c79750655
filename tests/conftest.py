import os
import tarfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of open ICU data that docs/contributing.md describes."""
    if "FGLSTM_DATA" not in os.environ:
        pytest.skip("set FGLSTM_DATA to run the tests on real data")
    return Path(os.environ["FGLSTM_DATA"])


@pytest.fixture(scope="session")
def challenge_dir(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("challenge")
    with tarfile.open(data_dir / "challenge-2012.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "challenge-2012"
