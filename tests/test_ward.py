"""A ward against the loader and `models.predict`, on simulated events."""

import gc
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

from keras_fglstm import FGLSTM, FeatureGrouping, StaticFeatures, Stream, Ward, models
from keras_fglstm.data import Cohort, Table, load_events

# `pytest.warns` raises this again, from Keras on PyTorch, under another module's name.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

FIXTURES = Path(__file__).parent / "fixtures"
HORIZON, LATE = 12, 5  # hours, in windows of 20 minutes
UNKNOWN = {"age": None, "sex": None}
STATICS = {i: {"age": 40.0 + i, "sex": "FM"[i % 2]} for i in range(12)}
STATICS[1] = UNKNOWN


def simulated(seed, stays, hours=HORIZON):
    """Events `(id, hours, name, value)`, many on a window's edge and many in the same window."""
    rng, events = np.random.default_rng(seed), {}
    for _ in range(stays * hours * 5):
        name = str(rng.choice(["HR", "HR", "urine", "mode"]))
        value = str(rng.choice(["AC", "PS"])) if name == "mode" else rng.normal(80, 15)
        events[int(rng.integers(stays)), rng.integers(6 * hours + 1) / 6, name] = value
    return [(*event, value) for event, value in events.items()]


def loaded(events, statics=STATICS, **options):
    table = pd.DataFrame(events, columns=["id", "hours", "name", "value"]).astype({"value": str})
    table["unit"] = np.where(table["name"].str.upper() == "HR", "bpm", None)
    static = pd.DataFrame([{"id": id, **values} for id, values in statics.items()])
    return load_events(Table(table, categorical=["mode"]), static=static, **options)


def predicted(model, events, statics=STATICS):
    return models.predict(model, loaded(events, statics, like=model))


def admit(ward, ids, admitted=0):
    for id in ids:
        ward.admit(id, admitted, STATICS[id])


def saved(ward, folder):
    ward.save(folder / "ward.npz")
    with np.load(folder / "ward.npz") as file:
        return {name: file[name].tobytes() for name in file}


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.fixture(scope="module")
def cohort():
    return loaded(simulated(0, 12), window_minutes=20, horizon_hours=HORIZON, summed=["urine"])


@pytest.fixture(scope="module")
def model(cohort):
    """Two outputs at every step. The statics shape the state, so a correction must replay."""
    keras.utils.set_random_seed(0)
    inputs = [keras.Input((None, 4)), keras.Input((3,))]
    grouping, scale = FeatureGrouping(deltas=True), StaticFeatures()
    grouping.adapt(cohort)
    scale.adapt(cohort)
    remembering = layers.GRU(6, return_sequences=True, bias_initializer="ones")
    x = remembering(grouping(inputs[0]), initial_state=scale(inputs[1]))
    return keras.Model(inputs, layers.Dense(2, activation="sigmoid")(x))


@pytest.fixture(scope="module")
def shared(model):
    return Ward(model, late_hours=LATE)


@pytest.fixture
def ward(shared):
    for id in shared.patients:
        shared.discharge(id)
    shared.dropped.clear()
    return shared


@pytest.mark.backends
def test_late_resent_and_corrected_events_give_what_the_table_does(model, ward):
    rng, table = np.random.default_rng(1), {}
    events = simulated(1, 4)
    wrong = [(*e[:3], "PS" if e[2] == "mode" else 70.0) for e in events[::5]]
    sent = [(e[1] + rng.uniform(-1, LATE - 1), e) for e in events + events[::3] + wrong]
    sent.sort(key=lambda pair: -pair[0])
    admitted = 480_000 + rng.uniform(0, 1, 4)  # hours since 1970
    for id in range(4):
        ward.admit(id, admitted[id], STATICS[id])
    for now in np.arange(1.01, HORIZON, 1.3):
        while sent and sent[-1][0] <= now:
            id, hours, name, value = sent.pop()[1]
            ward.observe(id, admitted[id] + hours, name.upper() + " ", value)
            table[id, hours, name] = value
        wanted = predicted(model, [(*event, value) for event, value in table.items()])
        for asked in (now, rng.uniform(1, now)):  # and back in time
            steps = ((480_000 + asked - admitted) * 3).astype(int)
            close([*ward.risk(480_000 + asked).values()], wanted[range(4), steps])


def test_a_whole_stay_in_any_order_and_the_horizon(model, ward):
    events = [*simulated(3, 2, hours=15), (0, 12.0, "HR", 140.0), (0, 11.9, "HR", 50.0)]
    events = [*{event[:3]: event for event in events}.values()]
    admit(ward, [0, 1, 2])  # the last has no event
    ward.observe_many(events)
    within = predicted(model, events)[:3]
    longer = loaded(events, window_minutes=20, horizon_hours=16, summed=["urine"])
    beyond = models.predict(model, longer)[:3]
    for now, wanted in [(12, within[:, 35]), (14, beyond[:, 42]), (11.7, within[:, 35])]:
        close([*ward.risk(now).values()], wanted)
    close([*ward.risk(0).values()], within[:, 0])
    assert ward.risk(-0.01) == {}


def test_readings_withdrawals_and_corrected_statics(model, ward):
    admit(ward, [0])
    events = [(0, 1, "HR", 60), (0, 1, "HR", 120), (0, 2, "urine", 50), (0, 2, "urine", 50)]
    events += [(0, 3, "mode", "ac"), (0, 3.1, "mode", "HFO")]
    with pytest.warns(UserWarning, match="'HFO', which counts as none"):
        ward.observe_many((*event, None, reading) for reading, event in enumerate(events))
    ward.observe(0, 1.1, "hr", 150, unit="BPM")
    for event in [(0, 1, "HR", np.nan), (0, 1, "HR", pd.NA), (0, 3, "mode", ""), (0, -1, "HR", 9)]:
        ward.observe(*event)
    assert ward.dropped == {"events with no value": 3, "events before hour 0": 1}
    ward.risk(4)
    assert [ward.withdraw(0, 1.1, "HR") for _ in range(2)] == [True, False]
    close(ward.risk(4)[0], predicted(model, events)[0, 12])
    ward.set_static(0, {"SEX": "m"})
    close(ward.risk(4)[0], predicted(model, events, {0: {"age": 40, "sex": "M"}})[0, 12])
    with pytest.warns(UserWarning, match=r"none for \['age', 'sex=F', 'sex=M'\]"):
        ward.admit(1, 0)
    close(ward.risk(4)[1], predicted(model, events)[1, 12])


BERLIN = ZoneInfo("Europe/Berlin")
NIGHT = datetime(2024, 3, 31, 1, tzinfo=BERLIN)  # the clocks skip from 2:00 to 3:00


@pytest.mark.parametrize(
    ("admitted", "later"),
    [
        (NIGHT, datetime(2024, 3, 31, 3, 40, tzinfo=BERLIN)),
        (pd.Timestamp(NIGHT), datetime(2024, 3, 31, 1, 40, tzinfo=UTC)),
        (np.datetime64("2024-03-31T01:00", "ns"), pd.Timestamp("2024-03-31 02:40")),
        (timedelta(hours=1), np.timedelta64(160, "m")),
        (np.int64(0), np.float32(5 / 3)),
    ],
)
def test_each_kind_of_time_finds_its_window(model, ward, admitted, later):
    admit(ward, [0], admitted)
    ward.observe(0, admitted, "HR", 60)
    ward.observe(0, later, "HR", 130)
    close(ward.risk(later)[0], predicted(model, [(0, 0, "HR", 60), (0, 5 / 3, "HR", 130)])[0, 5])
    with pytest.raises(ValueError, match="of one kind"):
        ward.risk(NIGHT.replace(tzinfo=None) if isinstance(admitted, datetime) else NIGHT)


def test_a_refused_call_and_a_resent_event_change_nothing(ward, tmp_path):
    admit(ward, [0])
    ward.observe(0, 9, "HR", 80)
    ward.risk(9)
    before = saved(ward, tmp_path)
    for call, arguments, message in [
        (ward.observe, (7, 9, "HR", 80), "id=7"),
        (ward.observe, (0, 9, "urin", 80), r"\['urine'\]. Received: 'urin'"),
        (ward.observe, (0, 9, "HR", 80, "Hz"), "unit 'bpm'"),
        (ward.observe, (0, 9, "HR", np.inf), "finite number"),
        (ward.observe, (0, 9, "HR", 1e39), "finite number"),
        (ward.observe, (0, 9, "HR", "high"), "finite number"),
        (ward.observe, (0, 3.9, "HR", 80), "late_hours=5"),
        (ward.observe, (0, 1e300, "HR", 80), "at most 100,000 windows"),
        (ward.observe, (0, np.nan, "HR", 80), "A time is"),
        (ward.observe, (0, pd.NaT, "HR", 80), "A time is"),
        (ward.observe, (0, np.datetime64("2024-03-31"), "HR", 80), "A time is"),
        (ward.observe_many, ([(0, 9, "HR", 99), (0, 9, "pulse", 99)],), "'pulse'"),
        (ward.withdraw, (0, 1, "HR"), "late_hours"),
        (ward.admit, (0, 0, UNKNOWN), "one stay at a time"),
        (ward.admit, (1, NIGHT, UNKNOWN), "of one kind"),
        (ward.admit, (1.5, 0, UNKNOWN), "string or an integer"),
        (ward.set_static, (0, {"age": 50, "height": 2}), "'height'"),
        (ward.set_static, (0, {"sex": "F", "sex=M": 1}), "several"),
        (ward.discharge, (1,), "id=1"),
        (ward.risk, (np.inf,), "A time is"),
        (ward.explain, (0, -1), "from admission"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
    ward.observe(0, 9, "HR", 80)
    assert saved(ward, tmp_path) == before
    ward.observe(0, 9 - LATE, "HR", 80)


def test_a_mistaken_date_does_not_move_the_clock(model, ward):
    admit(ward, [0])
    ward.observe_many([(0, 1, "HR", 60), (0, 8760, "HR", 80)])
    ward.risk(50)
    with pytest.warns(UserWarning, match="1,000 windows after their latest event"):
        assert np.isnan(ward.risk(1e18)[0]).all()
    ward.observe(0, 0, "HR", 130)
    close(ward.risk(2)[0], predicted(model, [(0, 0, "HR", 130), (0, 1, "HR", 60)])[0, 6])


def test_a_wrong_unit_is_refused_but_one_very_sick_patient_is_not(ward):
    admit(ward, range(4))
    ward.observe(0, 0, "HR", 4800)
    ward.risk(0)
    ward.observe_many((id, 0, "HR", 4800) for id in range(4))
    with pytest.raises(ValueError, match=r"accept_shift=\['HR'\]"):
        ward.risk(0)
    ward.observe_many((id, 0, "HR", 80) for id in range(1, 4))
    ward.observe_many((id, 0, "urine", 0.1) for id in range(4))  # a sum that may still grow
    assert np.isfinite([*ward.risk(0).values()]).all()
    with pytest.raises(ValueError, match="'urine' with a median"):
        ward.risk(0.5)


def test_work_and_memory_do_not_grow_with_the_stay(ward, monkeypatch):
    steps, step = [], ward._plan._batch
    monkeypatch.setattr(ward._plan, "_batch", lambda *given: steps.append(1) or step(*given))
    admit(ward, [0])
    bed, costs = ward._beds[0], []
    for window in range(161):
        steps.clear()
        ward.observe(0, window / 3, "HR", 80)
        ward.observe(0, (window - 3) / 3, "urine", 80)
        ward.risk(window / 3)
        costs.append((len(steps), len(bed.states), len(bed.events)))
    assert costs[40] == costs[160]
    assert costs[160][0] == 4  # the late result's window, and those since


def test_threads_lose_no_event_and_each_save_is_one_moment(model, ward, tmp_path):
    events = simulated(4, 4, hours=LATE)
    admit(ward, range(4))

    def feed(part):
        for event in events[part::3]:
            ward.observe(*event)
            ward.risk(event[1])

    with ThreadPoolExecutor(3) as pool:
        work = [pool.submit(feed, part) for part in range(3)]
        for _ in range(5):
            ward.save(tmp_path / "ward.npz")
    assert [job.result() for job in work] == [None] * 3
    restored = Ward.load(tmp_path / "ward.npz", model)
    restored.observe_many(events)  # a feed that is sent again after a restart
    for each in (ward, restored):
        close([*each.risk(LATE).values()], predicted(model, events)[:4, 3 * LATE])


@pytest.mark.backends
def test_an_explanation_adds_up_and_names_the_cause(model, cohort, ward):
    admit(ward, [0])
    median = np.nanmedian(cohort.x[..., cohort.features.index("HR")])
    ward.observe_many([(0, 0.5, "HR", 130), (0, 1, "HR", 40), (0, 3, "urine", 200)])
    found = ward.explain(0, 1.5)
    close(found.risk, ward.risk(1.5)[0])
    total = sum(found.features.values()) + sum(found.static.values())
    np.testing.assert_allclose(total, found.risk - found.reference, atol=1e-4)
    assert [name for name, value in found.features.items() if value.any()] == ["HR"]
    typical = dict(zip(cohort.static_features, np.nanmedian(cohort.static, axis=0), strict=True))
    ward.admit("typical", 0, typical)
    ward.observe_many(("typical", hours, "HR", median) for hours in (0.5, 1))
    close(found.reference, ward.risk(1.5)["typical"])


def test_a_stored_ward_goes_on_with_a_late_result_until_the_horizon():
    """tests/fixtures/ward-v1 holds a ward of the model in stream-v2. Never write it again."""
    model = keras.models.load_model(FIXTURES / "stream-v2" / "model.keras")
    ward = Ward.load(FIXTURES / "ward-v1" / "ward.npz", model)
    assert ward.patients == ["bed 1", 2]
    start = datetime(2024, 1, 1, tzinfo=UTC)
    ward.observe("bed 1", start + timedelta(hours=3.25), "level", 11, "mg/dL")
    with pytest.raises(ValueError, match="late_hours=2"):
        ward.observe("bed 1", start, "level", 11)
    wanted = [[0.4637517], [0.4161255]]  # by models.predict, on those events
    close([*ward.risk(start + timedelta(hours=6)).values()], wanted)
    with pytest.warns(UserWarning, match=r"horizon of 7 hours.*\['bed 1'\]"):
        late = ward.risk(start + timedelta(hours=7.5))
    close([*late.values()], [[np.nan], wanted[1]])


def test_another_model_or_another_kind_of_file_is_refused(model, ward, tmp_path):
    with pytest.raises(ValueError, match="other weights"):
        Ward.load(FIXTURES / "ward-v1" / "ward.npz", model)
    with pytest.raises(ValueError, match="it is a keras-fglstm stream"):
        Ward.load(FIXTURES / "stream-v2" / "state.npz", model)
    ward.save(tmp_path / "empty")
    with pytest.raises(ValueError, match="it is a keras-fglstm ward"):
        Stream.load(tmp_path / "empty", model)
    assert Ward.load(tmp_path / "empty", model).risk(0) == {}


def test_a_model_whose_inputs_a_ward_cannot_fill_is_refused():
    timed = Cohort(np.arange(16).reshape(2, 4, 2), ["time", "HR"])
    for data, column, message in [(timed.x, None, "no schema"), (timed, 0, "time_column")]:
        grouping = FeatureGrouping(time_column=column)
        grouping.adapt(data)
        with pytest.raises(ValueError, match=message):
            Ward(keras.Sequential([keras.Input((None, 2)), grouping, FGLSTM(1, 1)]))


def test_no_garbage_is_collected_during_a_risk_and_the_collector_is_left_as_it_was(ward):
    admit(ward, range(12))
    ward.observe_many(simulated(2, 12, hours=2))
    during, threshold = [], gc.get_threshold()

    def note(phase, info):
        during.extend(f.name for f in traceback.extract_stack() if f.name == "_answer")

    gc.callbacks.append(note)
    gc.set_threshold(10)
    try:
        ward.risk(2)
        assert gc.isenabled()
        gc.disable()
        ward.risk(2)
        assert not gc.isenabled()
    finally:
        gc.enable(), gc.set_threshold(*threshold), gc.callbacks.remove(note)
    assert not during
