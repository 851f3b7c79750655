"""Random records, written in random spellings, must load as a plain computation on them says."""

import csv
import gzip
import io
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MEANS = {"Heart rate": 80, "Na": 140, "Platelets": 2500, "base excess": 0}
MODES = ["AC", "None", "SIMV"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]
CLOCKS = [" %H:%M:%S", "T%H:%M:%S", " %I:%M:%S %p", " %H:%M:%S%z"]
NUMBERS = {"ms": 1000, "seconds": 1, "min": 1 / 60, "hours": 1 / 3600, "days": 1 / 86400}


def records(random):
    """Stays by id, and events as (stay, seconds, feature, value)."""
    stays = {
        stay: {
            "patient": random.randrange(20),
            "admitted": datetime(
                2024, random.randint(1, 12), random.randint(15, 25), random.randrange(24)
            ),
            "age": random.randint(18, 89),
            "died": random.randrange(2),
        }
        for stay in random.sample(range(1, 999), 30)
    }
    events = [
        (stay, 60 * random.randint(-60, 600), name, round(random.gauss(mean, 9), 2))
        for stay in stays
        for name, mean in MEANS.items()
        for _ in range(random.randint(1, 5))
    ]
    events += [(s, 60 * random.randint(0, 500), "mode", random.choice(MODES)) for s in [*stays] * 3]
    random.shuffle(events)
    return stays, events


def plainly(stays, events, window_minutes, horizon_hours):
    steps = -(-horizon_hours * 60 // window_minutes)
    names, cells = [*MEANS, *(f"mode={mode}" for mode in MODES)], defaultdict(list)
    for stay, seconds, name, value in events:
        if 0 <= seconds <= horizon_hours * 3600:
            at = sorted(stays).index(stay), min(seconds // (60 * window_minutes), steps - 1)
            parts = {f"mode={m}": m == value for m in MODES} if name == "mode" else {name: value}
            for part, number in parts.items():
                cells[*at, names.index(part)].append(number)
    x = np.full((len(stays), steps, len(names)), np.nan)
    for cell, values in cells.items():
        x[cell] = np.sum(values) if cell[2] == 0 else np.mean(values)
    return x, names


class Spelling:
    """One way to write the tables down."""

    def __init__(self, random):
        self.random, pick = random, random.choice
        self.separator = pick(",;\t|")
        self.comma, self.thousands = pick([False, True]), pick([False, True])
        self.case = pick([str, str.upper, str.lower])
        self.id = pick([str, "{:05}".format, "{}.0".format])
        self.times = pick(["stamps", "stamps", "pair", "clock", *NUMBERS])
        self.date, self.clock = pick(DATES), pick(CLOCKS)
        self.time = {"stamps": ["at"], "clock": ["at"], "pair": ["on", "at"]}.get(
            self.times, [f"t_{self.times}"]
        )

    def number(self, value):
        if isinstance(value, str):
            return value
        text = f"{value:,}" if self.thousands else repr(value)
        return text.translate(str.maketrans(",.", ".,")) if self.comma else text

    def stamp(self, moment):
        if self.times != "stamps":
            return moment.strftime(self.date + CLOCKS[0])
        zone = timezone(timedelta(hours=self.random.randint(-5, 5) * ("%z" in self.clock)))
        return moment.replace(tzinfo=UTC).astimezone(zone).strftime(self.date + self.clock)

    def when(self, admitted, seconds):
        moment = admitted + timedelta(seconds=seconds)
        if self.times == "pair":
            return [moment.strftime(self.date), moment.strftime(self.clock[1:].removesuffix("%z"))]
        if self.times in NUMBERS:
            text = repr(seconds * NUMBERS[self.times])
            return [text.replace(".", ",") if self.comma else text]
        return [self.stamp(moment) if self.times == "stamps" else str(timedelta(seconds=seconds))]

    def save(self, folder, header, rows):
        pick, count = self.random.choice, self.random.randint(1, 4)
        folder.mkdir()
        kind = pick(["csv", "csv", "csv.gz", "parquet"])
        for part in range(count):
            order = self.random.sample(range(len(header)), len(header))
            table = [
                [row[i] for i in order] for row in [[*map(self.case, header)], *rows[part::count]]
            ]
            path = folder / f"{part}.{kind}"
            if kind == "parquet":
                pd.DataFrame(table[1:], columns=table[0]).to_parquet(path)
                continue
            text = io.StringIO(pick(["", "\ufeff", "Ward 4, March\n\n"]))
            text.seek(0, io.SEEK_END)
            table.insert(self.random.randint(1, len(table)), pick([[], [""] * len(header)]))
            style = {
                "quoting": pick([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
                "lineterminator": pick(["\n", "\r\n"]),
            }
            csv.writer(text, delimiter=self.separator, **style).writerows(table)
            data = text.getvalue().encode()
            path.write_bytes(gzip.compress(data) if kind == "csv.gz" else data)
        return folder


@pytest.mark.parametrize("seed", range(80))
def test_any_spelling_gives_the_plain_result(seed, tmp_path, monkeypatch):
    random = Random(seed)
    if seed % 4 == 0:  # the ways of large files
        monkeypatch.setattr("keras_fglstm.data.tables.scratch.HELD_BYTES", 2000)
        monkeypatch.setattr("keras_fglstm.data.tables.delimited.HEAD_BYTES", 512)
        monkeypatch.setattr("keras_fglstm.data.tables.delimited.BLOCK_BYTES", 4096)
    (stays, events), spell = records(random), Spelling(random)
    wide, missing = random.choice([False, True]), random.choice(["", "NA", "null", "-200"])
    columns = [*MEANS, "mode"] if wide else ["name", "value"]
    rows = []
    for i, (stay, seconds, name, value) in enumerate(events):
        cells = [random.choice([name, name, name.upper(), f" {name} "]), spell.number(value)]
        if wide:
            cells = [cells[1] if column == name else missing for column in columns]
        rows.append([str(i), spell.id(stay), *spell.when(stays[stay]["admitted"], seconds), *cells])
    source = spell.save(tmp_path / "events", ["row_id", "id", *spell.time, *columns], rows)
    patient = random.choice(["person_id", "Subject ID", "MRN"])
    words = random.choice([("0", "1"), ("no", "Yes"), ("FALSE", "true")])
    rows = [
        [str(stay), f"P{s['patient']}", spell.stamp(s["admitted"]), str(s["age"]), words[s["died"]]]
        for stay, s in stays.items()
    ]
    static = spell.save(tmp_path / "stays", ["id", patient, "admitted", "age", "died"], rows)
    stamped = spell.times in ("stamps", "pair")
    window_minutes, horizon_hours = random.choice([20, 45, 60]), random.choice([6, 8])
    x, names = plainly(stays, events, window_minutes, horizon_hours)

    cohort = load_events(
        Table(source, categorical="mode", missing=[-200]),
        time=spell.time,
        window_minutes=window_minutes,
        horizon_hours=horizon_hours,
        static=Table(static, ignore=[] if stamped else ["admitted"]),
        label="died",
        start="admitted" if stamped else None,
        features=names,
        summed=["Heart rate"],
    )
    ordered = [stays[stay] for stay in sorted(stays)]
    assert [int(float(stay)) for stay in cohort.stay_ids] == sorted(stays)
    assert_allclose(cohort.x, x, rtol=1e-5, atol=1e-5)
    assert_array_equal(cohort.static, [[stay["age"]] for stay in ordered])
    assert cohort.y.tolist() == [stay["died"] for stay in ordered]
    assert cohort.patient_ids.tolist() == [f"P{stay['patient']}" for stay in ordered]


@pytest.mark.parametrize("seed", range(10))
def test_intervals_equal_a_count_of_minutes(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": rng.integers(0, 4, 30), "minutes": rng.integers(-100, 400, 30)})
    rows = rows.assign(end_minutes=rows.minutes + rng.integers(0, 200, 30), drug=rng.random(30))
    rate = np.zeros((4, 300))
    for stay, start, end, value in rows.itertuples(index=False):
        rate[stay, max(0, start) : max(0, end)] += value
    table = Table(rows, time="minutes", end="end_minutes")
    x = load_events(table, window_minutes=45, horizon_hours=5).x[..., 0]
    expected = np.column_stack([rate[:, start : start + 45].mean(1) for start in range(0, 300, 45)])
    assert_allclose(np.nan_to_num(x), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_nothing_after_the_horizon_changes_an_input(seed):
    random = Random(seed)
    rows = pd.DataFrame(records(random)[1], columns=["id", "seconds", "name", "value"])
    late = rows[rows.seconds > 6 * 3600]
    changes = {
        "name": [random.choice(["NA+", "new", "mode", "NA"]) for _ in late.index],
        "value": "x",
    }
    first, second = (
        load_events(Table(table, categorical="mode"), time="seconds", horizon_hours=6)
        for table in (rows, pd.concat([rows.drop(late.index), late.assign(**changes)]))
    )
    assert first.features == second.features
    assert_array_equal(first.x, second.x)
