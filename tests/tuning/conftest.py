import os
import subprocess
import sys

import pytest

from keras_fglstm.data import simulate


@pytest.fixture(scope="session")
def cohort():
    return simulate(200, steps=6, features=3)


@pytest.fixture
def python():
    """Starts Python with these arguments and variables, and leaves no process behind."""
    processes = []

    def start(*arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()
