"""Every cell of a column of times is read to its last character, in a unit that someone stated."""

import numpy as np
import pandas as pd
import pytest

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def steps(times, name="t", table=None, more=None, **options):
    """The window of each time's value. The horizon is 48 hourly windows."""
    rows = {"id": [1] * len(times), name: times, "hr": np.arange(len(times)) + 0.5} | (more or {})
    options = {"time": name, "window_minutes": 60} | options
    x = load_events(Table(rows, **table or {}), **options).x[0, :, 0]
    return np.flatnonzero(~np.isnan(x)).tolist()


def since(start, times, **options):
    return steps(times, more={"start": [start] * len(times)}, start="start", **options)


@pytest.mark.parametrize(
    ("name", "hour"),
    [
        *[(name, 3.6e6) for name in ("time_ms", "timeMilliSeconds")],
        *[(name, 3600) for name in ("seconds", "Time (s)", "elapsedSecs")],
        *[(name, 60) for name in ("offset_min", "offsetminutes", "min_since_admission")],
        *[(name, 1) for name in ("hour", "t_h", "HoursIn", "h")],
        *[(name, 1 / 24) for name in ("day", "ICU_days")],
        ("week", 1 / 168),
    ],
)
def test_a_name_may_state_the_unit(name, hour):
    assert steps([0, 5 * hour, 30 * hour, 500 * hour], name) == [0, 5, 30]


@pytest.mark.parametrize(
    "name",
    [
        "t",
        "time",
        "offset",
        "ICULOS",
        "month",
        "hour_of_day",
        "min_time",
        "it's",
        "days_to_death",
        "microseconds",
        "half_hours",
    ],
)
def test_any_other_name_needs_time_unit(name):
    with pytest.raises(ValueError, match="time_unit"):
        steps([1, 2], name)
    assert steps([60, 120], name, {"time_unit": "minutes"}) == [1, 2]


def test_the_start_has_a_unit_of_its_own():
    more = {"start_day": [1, 1]}
    assert steps([25, 30], "hours", more=more, start="start_day") == [1, 6]
    with pytest.raises(ValueError, match="time_unit is the unit of all"):
        steps([25, 30], "t", {"time_unit": "hours"}, more, start="start_day")
    with pytest.raises(ValueError, match=r"'start'.*time_unit"):
        since(24, [25, 30], name="hours")


def test_unix_times():
    assert since(
        1.7e12, [1.7e12 + 3.6e6 - 1, 1.7e12 + 7.2e6], table={"time_unit": "milliseconds"}
    ) == [0, 2]
    with pytest.raises(ValueError, match="precision"):
        since(1.7e9, np.float32([1.7e9]), table={"time_unit": "seconds"})


@pytest.mark.parametrize("saved", [False, True])
def test_float32_hours_fill_every_window(tmp_path, saved):
    rows = pd.DataFrame(
        {"id": 1, "hours": (np.arange(144) / 3).astype("float32"), "hr": range(144)}
    )
    rows.to_csv(tmp_path / "e.csv")
    assert load_events(tmp_path / "e.csv" if saved else rows).x.ravel().tolist() == [*range(144)]


@pytest.mark.parametrize("date", ["2024-03-13", "2024/03/13", "3/13/24", "13 Mar 2024"])
@pytest.mark.parametrize("form", ["{}:30:00 {}", "{}:30 {}", "{}:30{}", "{}:30:00.25 {}"])
def test_am_and_pm(date, form):
    clocks = [(12, "AM"), ("02", "am"), (12, "PM"), (2, "pm")]
    assert since(date, [f"{date} {form.format(*clock)}" for clock in clocks]) == [0, 2, 12, 14]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-01 04:00:00 EDT",
        "2024-03-01 04:00:00+08:00",
        "2024-03-01 04:00:00Z",
        "2024-03-01 14:00:00 PM",
        "2024-03-01 04:00:00 approx",
        "2024-02-30 04:00:00",
        "01/03/2024 04:00",
        "04:00",
        "4",
        "infinity",
    ],
)
@pytest.mark.parametrize("position", [0, 100_000])
def test_one_cell_of_another_spelling_is_refused_wherever_it_is(cell, position, monkeypatch):
    monkeypatch.setattr("keras_fglstm.data.tables.sources.BATCH_CELLS", 1)
    times = ["2024-03-01 09:00:00"] * 20_000
    times.insert(position, cell)
    with pytest.raises(ValueError, match=r"one spelling|one kind|time_unit"):
        since("2024-03-01 00:00:00", times)


@pytest.mark.parametrize("cell", ["02:00 PM", "1 month", "01:30 x", "1:75", "90", "1,5 h", "<2"])
def test_a_duration_is_read_whole_or_refused(cell):
    assert steps(["01:30", "2h 30min", "1 day, 1:00:00", "-1 days +23:00:00"]) == [1, 2, 25]
    with pytest.raises(ValueError, match=cell):
        steps(["01:30", cell])


def test_the_last_row_may_settle_the_order_of_day_and_month(monkeypatch):
    monkeypatch.setattr("keras_fglstm.data.tables.sources.BATCH_CELLS", 1)
    times = ["02/03/2024 05:00"] * 20_000
    assert since("2024-03-02", [*times, "13/03/2024 00:00"]) == [5]
    assert since("2024-02-02", [*times, "02/13/2024 00:00"]) == [29]
    with pytest.raises(ValueError, match="one spelling"):
        since("2024-02-02", [*times, "02/13/2024 00:00", "13/02/2024 00:00"])
    with pytest.raises(ValueError, match="%y-%m-%d"):
        since("2024-03-13", ["24-03-13 05:00"])


def test_offsets_give_true_elapsed_time():
    times = [
        "2024-03-10 04:00:00-04:00",
        "2024-03-10 10:00 UTC",
        "2024-03-10T12:30:00.1234567+0130",
    ]
    assert since("2024-03-10 00:00:00 -05:00", times) == [3, 5, 6]


@pytest.mark.parametrize(
    "clocks", [["23:30", "01:15:00"], ["11:30 PM", "1:15 am"], ["23.30.00", "01.15.00"]]
)
def test_separate_date_and_time_columns(clocks):
    more = {"date": ["13/03/2024", "14/03/2024"], "in": ["2024-03-13"] * 2, "at": ["22:00"] * 2}
    assert steps(clocks, more=more, time=("date", "t"), start=("in", "at")) == [1, 3]


def test_a_time_of_day_is_not_taken_for_an_elapsed_time():
    with pytest.raises(ValueError, match=r"time=\('chart_date', 't'\)"):
        steps(["23:30", "01:15"], more={"chart_date": ["2024-03-13", "2024-03-14"]})
    with pytest.raises(ValueError, match=r"time=\('day', 'hour'\)"):
        steps([23, 1], "hour", more={"day": [0, 1]})
    assert steps([23, 1], "hour", more={"day": [0, 1]}, time=("day", "hour")) == [23, 25]
    with pytest.raises(ValueError, match="need their dates"):
        since("22:00", ["23:30", "01:15"])


def test_a_date_alone_never_lets_a_later_value_in():
    dates = ["2024-03-13", "2024-03-14", "2024-03-15"]
    with pytest.raises(ValueError, match="window_minutes=1440"):
        since("2024-03-13", dates)
    rows = {"id": [1] * 3, "t": dates, "hr": [1, 2, 9]}
    cohort = load_events(rows, time="t", start="first event", window_minutes=1440)
    assert cohort.x.ravel().tolist() == [1, 2]


def test_stays_may_start_at_their_first_event():
    vitals = {"id": [1, 2, 2], "t": ["2024-03-01 12:00", "2020-01-01 03:00", "2020-01-01 01:10"]}
    labs = {"id": [1], "t": ["2024-03-01 10:00"], "k": [4]}
    tables = [Table(vitals | {"hr": [1, 2, 3]}), Table(labs)]
    x = load_events(tables, time="t", start="first event", window_minutes=60).x
    assert np.argwhere(~np.isnan(x)).tolist() == [[0, 0, 1], [0, 2, 0], [1, 0, 0], [1, 1, 0]]


def test_a_stay_with_no_admission_time_is_announced():
    with pytest.warns(UserWarning, match="1 events of stays with no admission time"):
        steps([1, 2], "hours", more={"id": [1, 2], "start_hour": [0, None]}, start="start_hour")


@pytest.mark.parametrize("name", ["chart_dt", "DateOfService", "obsdate", "icu_day", "taken"])
def test_the_column_of_days_is_found_by_name_or_by_content(name):
    more = {name: [1, 5] if "day" in name else ["2024-03-01", "2024-03-05"]}
    for times, time in [(["08:00"] * 2, "t"), ([8, 8], "hour")][: 1 if name == "taken" else 2]:
        with pytest.raises(ValueError, match=f"time=..{name}"):
            steps(times, time, more=more)
    assert steps([1, 8], "hours", more={"admit_date": ["2024-03-01"] * 2}) == [1, 8]


def test_dates_stored_as_midnights_are_dates_alone():
    with pytest.raises(ValueError, match="window_minutes=1440"):
        since("2024-03-01 08:00", pd.date_range("2024-03-01", periods=3))


def test_a_clock_of_four_digits():
    options = {"more": {"d": ["13.03.2024"] * 2}, "time": ("d", "t"), "start": "first event"}
    with pytest.raises(ValueError, match="date_format="):
        steps([800, 1430], **options)
    assert steps([800, 1430], table={"date_format": "%d.%m.%Y %H%M"}, **options) == [0, 6]
