"""Files that an earlier release saved must still open, and give what they gave then.

tests/fixtures/stream-v1 holds a model with every kind of state that a stream keeps, its stream
after four steps of three simulated stays, and the stays with the model's risk after each step.
recommended-v1 holds the same for the recommended model, and layers-v1 a model of the other layers.
stream-v2 holds a model from `models.train` beside a group that skips, with its schema and stream.
each-step-v1 holds one of the time to an event at each step of whole stays, and trees-v1 one with
the member that imitates trees. In trees-v2 that member scales its columns, and a static value is
new to the model. trees-v3 has `Hinges` in place of `EinsumDense`, and each-step-v2 has `Trends`
with ages. The tests of cohorts, trees, wards and searches open the other fixtures.
Never write these files again: add a folder beside them when the format changes.
"""

from pathlib import Path

import keras
import numpy as np
import pytest

from keras_fglstm import Schema, Stream

pytestmark = [pytest.mark.backends, pytest.mark.filterwarnings("ignore:.*not support masking")]
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(
    scope="module",
    params=[
        "stream-v1",
        "recommended-v1",
        "stream-v2",
        "each-step-v1",
        "each-step-v2",
        "trees-v1",
        "trees-v2",
        "trees-v3",
    ],
)
def folder(request):
    return FIXTURES / request.param


@pytest.fixture(scope="module")
def model(folder):
    return keras.models.load_model(folder / "model.keras")


@pytest.fixture(scope="module")
def stays(folder):
    with np.load(folder / "stays.npz") as file:
        return dict(file)


def test_a_stored_model_predicts_as_it_did(model, stays):
    risk = model.predict_on_batch([stays["x"], stays["static"]])
    wanted = stays["risk"] if risk.ndim > 2 else stays["risk"][:, -1]
    np.testing.assert_allclose(risk, wanted, atol=1e-5)


def test_a_stored_stream_goes_on_as_it_did(folder, model, stays):
    stream = Stream.load(folder / "state.npz", model)
    assert list(stream.state) == ["bed 1", 2, "3"]
    for t in range(4, 7):
        risk = stream.update([stays["x"][:, t], stays["static"]], list(stream.state))
        np.testing.assert_allclose(risk, stays["risk"][:, t], atol=1e-5)


def test_the_other_stored_layers_compute_as_they_did():
    model = keras.models.load_model(FIXTURES / "layers-v1" / "model.keras")
    with np.load(FIXTURES / "layers-v1" / "stays.npz") as stays:
        np.testing.assert_allclose(model.predict_on_batch(stays["x"]), stays["y"], atol=1e-5)


def test_a_stored_schema_is_whole():
    schema = Schema.of(FIXTURES / "stream-v2" / "model.keras")
    assert (schema.features, schema.summed) == (["trend", "level", "ordered"], ["ordered"])
    assert (schema.units, schema.window_minutes) == ({"level": "mg/dL"}, 60)
    assert (schema.static_features, schema.label_names) == (["age", "sex=F", "sex=M"], ["outcome"])
    assert schema.ranges.keys() == set(schema.features)
