import json
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fglstm as fg
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.models import paper_model, recommended
from keras_fglstm.streaming import Stream

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

STEPS = 7
COHORT = simulate(40, STEPS, 3, seed=1)
STATIC = COHORT.static[:4].copy()
STATIC[1, 0] = np.nan
X = COHORT.x[:4].copy()
X[0, :2] = X[1, 3:5] = X[2, -1] = np.nan  # a late start, a gap and an empty last step
HOURS = np.random.default_rng(0).uniform(0, 3, (4, STEPS, 1)).cumsum(axis=1)
TIMED = np.concatenate([X[..., :1], HOURS, X[..., 1:]], axis=-1).astype("float32")
TIMED[0, 0, 1] = TIMED[1, 3, 1] = np.nan  # an empty step needs no time


def adapted(layer, data=COHORT.x):
    layer.adapt(data)
    return layer


def sequential(*stack, steps=None, **grouping):
    keras.utils.set_random_seed(0)
    first = adapted(fg.FeatureGrouping(**grouping))
    return keras.Sequential([keras.Input((steps, 3)), first, *stack])


def functional(function):
    series = keras.Input((None, 3))
    return keras.Model(series, function(adapted(fg.FeatureGrouping())(series)))


def assert_follows(model, x, static=None, prefixes=(1, 4, STEPS)):
    """After each of `prefixes` steps, the stream gives what the model does on those steps."""
    stream = Stream(model)
    predict = model.predict_on_batch if keras.backend.backend() == "jax" else model  # the faster
    for t in range(STEPS):
        found = stream.update(x[:, t] if static is None else [x[:, t], static])
        if t + 1 in prefixes:
            wanted = predict(x[:, : t + 1] if static is None else [x[:, : t + 1], static])
            keras.tree.assert_same_structure(found, wanted)
            for a, b in zip(*map(keras.tree.flatten, (found, wanted)), strict=True):
                b = ops.convert_to_numpy(b)
                np.testing.assert_allclose(a, b[:, -1] if b.ndim > a.ndim else b, atol=1e-5)


class RunningSum(keras.Layer):
    def call(self, inputs):
        return ops.cumsum(inputs, axis=1)

    def stream_start(self, inputs):
        return (ops.zeros_like(inputs),)

    def stream_step(self, inputs, state, mask, step):
        return state[0] + inputs, (state[0] + inputs,)


@pytest.fixture(scope="module")
def model():
    return sequential(fg.FGLSTM(2, 3, zoneout=0.3), layers.Dense(2, activation="sigmoid"))


@pytest.fixture(scope="module")
def shared(model):
    return Stream(model)


@pytest.fixture
def stream(shared):
    shared.reset()
    return shared


@pytest.fixture(scope="module")
def timed_model():
    """GRU-D on a time column, with statics as its initial state and in the head."""
    inputs = [keras.Input((None, 4)), keras.Input((3,))]
    static = adapted(fg.StaticFeatures(), COHORT.static)(inputs[1])
    grouped = adapted(fg.FeatureGrouping(deltas=True, time_column=1), TIMED)(inputs[0])
    h = fg.GRUD(3)(grouped, initial_state=layers.Dense(3)(static))
    return keras.Model(inputs, layers.Dense(1)(layers.Concatenate()([h, static])))


@pytest.mark.backends
def test_every_update_equals_predict_on_the_history(model, stream):
    for t in range(STEPS):
        history = np.where(np.arange(STEPS)[:, None] <= t, X, np.nan)  # padding changes nothing
        np.testing.assert_allclose(
            stream.update(X[:, t]), model.predict_on_batch(history), atol=1e-6
        )


@pytest.mark.backends
def test_grud_with_times_and_statics(timed_model):
    assert_follows(timed_model, TIMED, STATIC, prefixes=(1, STEPS))


@pytest.mark.backends
def test_stacked_nested_and_pooled_layers():
    keras.utils.set_random_seed(0)
    inputs = [keras.Input((None, 3)), keras.Input((3,))]
    static = layers.Dense(2)(adapted(fg.StaticFeatures(), COHORT.static)(inputs[1]))
    inner = sequential(
        fg.MaskedDense(6, fg.group_mask(9, 6, 3), activation="relu"),
        layers.Dropout(0.5),
        fg.FGLSTM(2, 3, return_sequences=True),
        layers.LayerNormalization(),
        deltas=True,
    )
    h = inner(inputs[0])
    shared = layers.GRU(2, return_sequences=True, return_state=True)
    first, last = shared(h, initial_state=static)
    second, _ = shared(layers.Add()([h, h]))
    pooled = [layers.GlobalAveragePooling1D()(first), layers.GlobalMaxPooling1D()(second), last]
    outputs = {"summary": layers.Concatenate()(pooled), "steps": layers.Dense(1)(first)}
    assert_follows(keras.Model(inputs, outputs), X, STATIC, prefixes=(1, 5))


def test_the_preprocessing_parts_and_keras_layers():
    series = keras.Input((None, 4))
    z = adapted(fg.Standardize(time_column=1), TIMED)(series)
    parts = [
        adapted(fg.Impute(time_column=1), TIMED)(z),
        fg.Indicators(time_column=1)(series),
        adapted(fg.TimeDifferences(time_column=1), TIMED)(series),
        adapted(fg.PercentileEmbedding(2, 2, time_column=1), TIMED)(series),
    ]
    x = layers.Concatenate()(parts)
    outputs = [layers.LSTM(2)(x), fg.FGLSTM(2, 1, 0.1, zero_output_for_mask=True)(x)]
    assert_follows(keras.Model(series, outputs), TIMED, prefixes=(1, 5, STEPS))


def test_operations_convolutions_and_layers_that_declare_their_step():
    double = layers.Lambda(lambda x: 2 * x)
    double.per_step = True

    def network(x):
        x = layers.Conv1D(4, 2, dilation_rate=2, padding="causal")(x)
        x = layers.Reshape((-1, 2, 2))(RunningSum()(double(x)))
        x = layers.EinsumDense("btgu,guk->btgk", (None, 2, 3), bias_axes="gk")(x)
        x = ops.tanh(ops.sum(x, axis=-1)) * np.array([1, 2], "float32") + x[..., 0]
        x = ops.take(x, [1, 0, 1], axis=-1)
        return [layers.Flatten()(layers.Conv1D(2, 1)(x)[:, -1]), x]

    assert_follows(functional(network), X)


@pytest.mark.parametrize("name", ["grud", "percentile"])
def test_the_papers_models_that_read_only_the_past(name):
    model = paper_model(name, COHORT.x, COHORT.static, units=3, projection=4, embedding_size=2)
    assert_follows(model, X, STATIC, prefixes=(STEPS,))


@pytest.mark.backends
def test_the_recommended_model():
    model = recommended(COHORT.x, COHORT.static, units=2)
    assert_follows(model, X, STATIC, prefixes=(3, STEPS))


def test_patients_come_and_go_independently(model, stream):
    wanted = np.stack([stream.update(X[:, t]) for t in range(STEPS)], axis=1)
    stream.reset()
    rng, names, taken = np.random.default_rng(0), ["a", 7, "7", "d"], np.zeros(4, int)
    for _ in range(40):
        who = rng.permutation(4)[: rng.integers(1, 5)]
        found = stream.update(X[who, taken[who]], ids=[names[i] for i in who])
        np.testing.assert_allclose(found, wanted[who, taken[who]], atol=1e-6)
        taken[who] += 1
        stream.discharge([names[i] for i in np.flatnonzero(taken == STEPS)])
        taken %= STEPS
    assert {state.shape for state in stream.state.values()} == {(1 + 3 * 3 + 2 * 6 + 1,)}


def test_a_cohort_that_goes_past_the_training_horizon_is_refused():
    early = Cohort(COHORT.x[:, :3], COHORT.features)
    late = Cohort(X, COHORT.features)
    first = [keras.Input((None, 3)), adapted(fg.FeatureGrouping(), early)]
    once = keras.Sequential([*first, layers.GlobalMaxPooling1D()])
    with pytest.raises(ValueError, match="first 3 hours"):
        Stream(once).update(late)
    np.testing.assert_allclose(Stream(once, accept_shift=True).update(late), once(X), atol=1e-6)
    each_step = keras.Sequential(first)
    np.testing.assert_allclose(Stream(each_step).update(late), each_step(X)[:, -1], atol=1e-6)


def test_whole_stays_advance_by_their_own_lengths(model, stream):
    lengths = [2, STEPS, 1, 4]
    found = stream.update(Cohort([x[:n] for x, n in zip(X, lengths, strict=True)]))
    assert [state[0] for state in stream.state.values()] == lengths
    history = np.where(np.arange(STEPS)[:, None] < np.reshape(lengths, (4, 1, 1)), X, np.nan)
    np.testing.assert_allclose(found, model.predict_on_batch(history), atol=1e-6)


def test_more_patients_than_one_batch_and_none(model, stream):
    x = simulate(70, 2, 3).x
    stream.update(x[:, 0])
    np.testing.assert_allclose(stream.update(x[:, 1]), model(x), atol=1e-6)
    assert stream.update(x[:0, 0], ids=[]).shape == (0, 2)


@pytest.mark.backends
def test_training_afterwards_does_not_change_a_stream():
    model = sequential(layers.Dense(1))
    wanted, stream = ops.convert_to_numpy(model(X[:, :1]))[:, 0], Stream(model)
    model.set_weights([w + 1 for w in model.get_weights()])
    np.testing.assert_allclose(stream.update(X[:, 0]), wanted, atol=1e-6)


def test_a_saved_stream_goes_on(model, stream, tmp_path):
    ids = ["Bett ü", np.int64(3), "3", 2**70]
    for t in range(3):
        stream.update(X[:, t], ids)
    stream.save(tmp_path / "ward")
    model.save(tmp_path / "model.keras")
    restored = Stream.load(tmp_path / "ward", keras.models.load_model(tmp_path / "model.keras"))
    assert list(restored.state) == ids
    np.testing.assert_array_equal(restored.update(X[:, 3], ids), stream.update(X[:, 3], ids))


def test_a_state_that_does_not_fit_is_refused(model, stream, tmp_path):
    path = tmp_path / "ward.npz"
    stream.save(path)
    assert Stream.load(path, model).state == {}
    with pytest.raises(ValueError, match="other weights"):
        Stream.load(path, sequential(fg.FGLSTM(2, 3), layers.Dense(2)))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        Stream.load(path, model)
    np.savez(path, header=np.frombuffer(json.dumps({"version": 3}).encode(), "uint8"))
    with pytest.raises(ValueError, match="Upgrade"):
        Stream.load(path, model)


@pytest.mark.parametrize(
    ("layer", "grouping", "message"),
    [
        (lambda: fg.FGLSTM(2, 3, zoneout=0.2), {}, "zoneout in FGLSTM"),
        (lambda: fg.FGLSTM(2, [2, 1, 0], zoneout=0.3), {}, "groups in FGLSTM"),
        (lambda: fg.FGLSTM(2, 3, zoneout=0.3), {"clip": 3}, "clip in FeatureGrouping"),
        (lambda: fg.FGLSTM(2, 3, zoneout=0.3), {"impute": "median"}, "impute in FeatureGrouping"),
    ],
)
def test_a_state_is_refused_by_a_model_with_another_setting(
    model, stream, tmp_path, layer, grouping, message
):
    stream.save(tmp_path / "ward.npz")
    other = sequential(layer(), layers.Dense(2, activation="sigmoid"), **grouping)
    other.set_weights(model.get_weights())
    with pytest.raises(ValueError, match=message):
        Stream.load(tmp_path / "ward.npz", other)


def test_a_state_is_refused_by_other_wiring_and_other_constants(tmp_path):
    networks = [lambda x: 2 * x - x, lambda x: x - 2 * x, lambda x: 3 * x - x]
    Stream(functional(networks[0])).save(tmp_path / "ward.npz")
    assert Stream.load(tmp_path / "ward.npz", functional(networks[0])).state == {}
    for network in networks[1:]:
        with pytest.raises(ValueError, match="other inputs in"):
            Stream.load(tmp_path / "ward.npz", functional(network))


def test_threads_lose_no_step_and_each_save_is_one_moment(tmp_path):
    model = keras.Sequential([keras.Input((None, 1)), RunningSum()])
    stream = Stream(model)

    def ward(first):
        for patient in range(first, first + 150):
            stream.update([[patient], [1]], [patient, "shared"])
            if patient >= first + 5:
                stream.discharge(patient - 5)

    with ThreadPoolExecutor(2) as pool:
        work = [pool.submit(ward, first) for first in (0, 1000)]
        while not all(job.done() for job in work):
            stream.save(tmp_path / "ward.npz")
            with np.load(tmp_path / "ward.npz") as saved:
                ids, state = json.loads(saved["header"].tobytes())["ids"], saved["state"]
            assert all(key in ("shared", row[1]) for key, row in zip(ids, state, strict=True))
    assert [job.result() for job in work] == [None, None]
    assert stream.state["shared"].tolist() == [300, 300]


def test_a_refused_update_changes_nothing(timed_model):
    stream, row = Stream(timed_model), np.array([[80, 5, 14, 3]] * 2, "float32")
    stream.update([row, STATIC[:2]], ["a", "b"])
    before = dict(stream.state)

    def second(column, value):
        changed = row.copy()
        changed[1, column] = value
        return [changed, STATIC[:2]]

    for inputs, ids, message in [
        (second(1, 4.5), "ab", "backward. Received: 4.5 after 5 for id 'b'"),
        (second(1, np.nan), "ab", "needs a time"),
        (second(0, np.inf), "ab", "finite"),
        ([row, STATIC[[0, 2]]], "ab", "cannot change"),
        ([row, STATIC[:2]], "aa", "more than once"),
        ([row, STATIC[:2]], "a", "one id"),
        ([row, STATIC[:2]], [1.5, 2], "string or an integer"),
        ([row, STATIC[:2]], None, "Pass ids="),
        ([row, STATIC[:1]], "ab", "one row for each stay"),
        ([row[:, None], STATIC[:2]], "ab", r"shape \(stays, 4\)"),
        (row, "ab", "one array for each"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(inputs, ids and list(ids))
    with pytest.raises(ValueError, match="'c'"):
        stream.discharge(["a", "c"])
    np.testing.assert_equal(stream.state, before)
    assert np.isfinite(stream.update([row, STATIC[:2]], ["a", "b"])).all()  # an equal time is fine


class Subclass(layers.Dense):
    def call(self, inputs):
        return ops.flip(super().call(inputs), 1)


REFUSED = {
    "interpolation": (lambda: sequential(impute="interpolate"), "reads ahead: interpolation"),
    "nested": (
        lambda: keras.Sequential([keras.Input((None, 3)), sequential(impute="interpolate")]),
        "interpolation",
    ),
    "bidirectional": (lambda: sequential(layers.Bidirectional(layers.GRU(1))), "backward"),
    "backwards": (lambda: sequential(layers.GRU(1, go_backwards=True)), "backward"),
    "convolution": (lambda: sequential(layers.Conv1D(1, 3, padding="same")), "causal"),
    "summary": (
        lambda: functional(lambda x: x - layers.GlobalMaxPooling1D(keepdims=True)(x)),
        "summary of the whole stay",
    ),
    "state": (lambda: functional(lambda x: layers.GRU(6)(x, initial_state=x[:, -1])), "summary"),
    "random": (lambda: functional(lambda x: layers.Dropout(0.5)(x, training=True)), "training"),
    "lambda": (lambda: sequential(layers.Lambda(ops.tanh)), "per_step"),
    "subclass": (lambda: sequential(Subclass(1)), "may mix steps"),
    "activation": (lambda: sequential(layers.Dense(1, lambda x: ops.flip(x, 1))), "may mix"),
    "softmax": (lambda: sequential(layers.Softmax(axis=1)), "may mix"),
    "mean": (lambda: functional(ops.mean), "may mix"),
    "first": (lambda: functional(lambda x: x[:, 0]), "may mix"),
    "flatten": (lambda: sequential(layers.Flatten(), steps=4), "may mix"),
    "reshape": (lambda: sequential(layers.Reshape((-1, 3))), "may mix"),
    "einsum": (lambda: sequential(layers.EinsumDense("btf,tfu->btu", (4, 1)), steps=4), "may mix"),
    "unbuilt": (lambda: keras.Sequential([layers.Dense(1)]), "keras.Input"),
    "unadapted": (
        lambda: keras.Sequential([keras.Input((None, 3)), fg.FeatureGrouping()]),
        "adapt",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_streamed_is_refused_with_the_reason(case):
    build, message = REFUSED[case]
    model = build()
    with pytest.raises(ValueError, match=message):
        Stream(model)
