import pytest


@pytest.fixture(scope="module", autouse=True)
def few_lessons():
    """Asking the trees about made-up rows would take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_fglstm.models.distilling.LESSONS", 8000)
        yield
