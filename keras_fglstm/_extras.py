"""Say how to install an optional dependency that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides, so that their failure names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of keras-fglstm needs {error.name}, from the '{extra}' extra. "
            f'In your clone of the project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
