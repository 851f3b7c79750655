"""One call of `load_events`, from its tables to a cohort.

Each table is read once, as text, and kept. Whole columns are inspected before any is parsed, and
each gets its role before the next step may use what is left: stays, labels, related outcomes,
patients, the clock, static variables, and last the features.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_fglstm.data.arguments import STAY
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.layout import Layout
from keras_fglstm.data.tables import labels as label_reading
from keras_fglstm.data.tables import names, roles, step_labels, unused
from keras_fglstm.data.tables.clock import FIRST_EVENT, Clock, Timed
from keras_fglstm.data.tables.features import Features
from keras_fglstm.data.tables.id_checks import check_stay_ids
from keras_fglstm.data.tables.measurements import Measurements
from keras_fglstm.data.tables.opening import (
    Columns,
    EventTable,
    as_table,
    open_events,
    open_rows,
    open_timed_labels,
)
from keras_fglstm.data.tables.patients import read_patients
from keras_fglstm.data.tables.request import Request
from keras_fglstm.data.tables.scratch import Scratch
from keras_fglstm.data.tables.series import long_channel, wide_channels
from keras_fglstm.data.tables.sheet import Report, Sheet
from keras_fglstm.data.tables.statics import Statics
from keras_fglstm.data.tables.stays import Stays, loosely
from keras_fglstm.data.windows import Windows


def read(
    sources: Sequence[Any],
    labels: Any,
    statics: Sequence[Any],
    columns: Columns,
    positive: object,
    layout: Layout,
) -> Cohort:
    """`load_events`, with its arguments checked."""
    with Scratch() as scratch:
        reader = _Reader(scratch, sources, labels, statics, columns, layout)
        reader.read_labels(labels, positive)
        reader.read_related()
        reader.read_patients()
        reader.set_clock()
        reader.collect_labels()
        reader.read_statics()
        windows = reader.read_features()
    report = reader.report
    report.dropped.update(windows.dropped)
    windows.dropped = report.dropped
    if not windows.events:
        reasons = dict(+report.dropped)
        message = f"No measurement of the cohort's stays is inside the horizon. Dropped: {reasons}."
        if layout.like is None:
            raise ValueError(f"{message} Check the stay ids, and that times are hours from 0.")
        report.warnings.append(message)
    cohort = windows.cohort(reader.stays.ids, notes=report.notes, **reader.known)
    label_reading.check_inputs(cohort, trained=layout.like is not None)
    for message in report.warnings:
        warnings.warn(message, stacklevel=3)
    return cohort


class _Reader:
    """The steps of `read`, in order. `known` collects the arguments of `Cohort`."""

    def __init__(
        self,
        scratch: Scratch,
        sources: Sequence[Any],
        labels: Any,
        statics: Sequence[Any],
        columns: Columns,
        layout: Layout,
    ) -> None:
        self._scratch, self._columns, self._layout = scratch, columns, layout
        self.report = Report()
        self.known: dict[str, Any] = {}
        self._labels: dict[str, np.ndarray] = {}
        self._step_labels: list[step_labels.StepLabel] = []
        # The small tables go first, so that their faults show before a long read.
        self._label_sheet = None
        self._timed_labels: list[EventTable] = []
        if labels is not None:
            table = as_table(label_reading.as_table(labels, columns.stay, columns.label))
            if columns.per_step:
                self._timed_labels = [open_timed_labels(scratch, table, columns)]
                self._label_sheet = self._timed_labels[0].sheet
            else:
                self._label_sheet = open_rows(scratch, table, "labels", columns)
        tables = dict(zip(_titles("static", statics), map(as_table, statics), strict=True))
        self._per_patient = {title: table for title, table in tables.items() if table.per_patient}
        self._static_sheets = [
            open_rows(scratch, table, title, columns)
            for title, table in tables.items()
            if not table.per_patient
        ]
        trained = (
            [name.partition("=")[0] for name in layout.like.static_features] if layout.like else []
        )
        wanted = replace(columns, static=[*columns.static, *trained])
        self._events = [
            open_events(scratch, as_table(source), title, wanted)
            for title, source in zip(_titles("source", sources), sources, strict=True)
        ]
        self._event_sheets = [table.sheet for table in self._events]
        self._sheets = [
            *filter(None, [self._label_sheet]),
            *self._static_sheets,
            *self._event_sheets,
        ]
        self.stays = Stays([*self._event_sheets, *reversed(self._sheets)], columns.stay)
        check_stay_ids(self.stays, self._events, self._sheets, columns.stay is STAY)

    def read_labels(self, labels: Any, positive: object) -> None:
        sheet, chosen, stays = self._label_sheet, list(self._columns.label), self.stays
        if sheet and label_reading.has_bare_numbers(labels):
            measured = np.any([stays.named_in(other) for other in self._event_sheets], axis=0)
            if (stays.named_in(sheet) != measured).any():
                raise label_reading.index_error(labels, stays.column)
        if sheet and not chosen:
            chosen = [label_reading.default_name(sheet, self._columns.shared)]
        self.known["label_names"] = chosen
        if not chosen:
            return
        asked = [*self._columns.static, *(self._layout.features or ())]
        if both := [name for name in asked if names.key(name) in map(names.key, chosen)]:
            raise ValueError(f"The label is never an input. Received: {both} as both.")
        read = self._survey_step_labels if self._columns.per_step else self._read_stay_labels
        sheet, labelled = read(chosen, positive)
        if not labelled.any():
            raise ValueError(
                f"The cohort needs a stay with a label. Received: none in {sheet.where}."
            )
        self.report.dropped["stays with no label"] += int((~labelled).sum())
        stays.keep(labelled)

    def read_related(self) -> None:
        self.known["related"] = related = {}
        asked = [*self._columns.static, *(self._layout.features or ())]
        for name in self._columns.related:
            sheet = self._holder("related", [name], self._sheets)
            if names.key(name) in (*sheet.roles, *map(names.key, asked)):
                raise ValueError(
                    f"A related outcome has no other role. Received: {name!r} in related=, and "
                    "also as an input, the label, or the stay or time."
                )
            related[name] = label_reading.read_related(self.stays, sheet, name)
            self._labels[names.key(name)] = related[name]  # which refuses a feature of that name
            for other in self._sheets:
                other.assign("related outcome, so no input", *[name] * (name in other))

    def read_patients(self) -> None:
        if self._columns.patient:
            self._holder("patient", [self._columns.patient], self._sheets)
        self._patient, self.known["patient_ids"] = read_patients(
            self.stays, self._sheets, self._columns.patient, self.report
        )

    def set_clock(self) -> None:
        columns = self._columns.start
        start: Timed | str | None = FIRST_EVENT if columns else None
        if columns and [*columns] != [FIRST_EVENT]:
            start = Timed.of(self._holder("start", columns, self._sheets), columns)
            for sheet in self._sheets:
                sheet.assign("start", *(name for name in columns if name in sheet))
        self._times = [Timed.of(table.sheet, table.time) for table in self._events]
        self._clock = Clock(self.stays, self._times, start, self._layout)

    def collect_labels(self) -> None:
        """Labels at each step need the clock, and their rows before the features drain them."""
        self._label_times = [Timed.of(table.sheet, table.time) for table in self._timed_labels]
        times = {time.sheet: time for time in (*self._times, *self._label_times)}
        for label in self._step_labels:
            time = times[label.table.sheet]
            label.collect(self.stays, self._clock, time, self._layout.last_hour, self.report)

    def read_statics(self) -> None:
        like, stays = self._layout.like, self.stays
        request = None if like is None else Request(like.static_features, trained=True)
        statics = Statics(
            roles.Judge(request, self._labels),
            self.report,
            dict(like.units if like is not None else {}),
        )
        for sheet in self._static_sheets:
            if sheet.candidates() and not stays.named_in(sheet).any():
                raise ValueError(
                    f"A static table must have the cohort's stays. Received: none of them in "
                    f"{sheet.where}. Check the stay ids."
                )
            for name in sheet.candidates():
                statics.read(stays, sheet, name)
        for title, table in self._per_patient.items():
            sheet = open_rows(self._scratch, table, title, self._columns, self._patient)
            self._read_per_patient(sheet, statics)
        for name in [*self._columns.static, *self._trained_statics(statics.variables)]:
            sheet = self._holder("static", [name], self._event_sheets)
            if names.key(name) in sheet.roles:
                raise ValueError(f"Each role needs its own column. Received: {name!r} in static=.")
            late = self._clock.known_late(self._times[self._event_sheets.index(sheet)], name)
            when = "a stay's first step" if self._layout.horizon_hours is None else "the horizon"
            self.report.dropped[f"values of {name!r} first known after {when}"] += late.sum()
            statics.read(stays, sheet, name, np.where(late, -1, np.arange(len(stays))), listed=True)
            for other in self._event_sheets:
                other.assign("not used", *[name] * (name in other))
        columns = statics.columns
        self.known["units"] = {n: unit for n, unit in statics.units.items() if n in columns}
        if request:
            lacking = request.lacking(statics.variables)
            unused.check_absent(lacking, statics.variables, self._sheets, "static variables")
            self._note("Absent static variables", lacking)
            columns = {n: columns.get(n, np.full(len(stays), np.nan)) for n in request.inputs}
        if columns:
            self.known["static"] = np.column_stack([*columns.values()])
            self.known["static_features"] = [*columns]

    def read_features(self) -> Windows:
        layout, report = self._layout, self.report
        request = layout.features and Request(layout.features, trained=layout.like is not None)
        label_rows = [names.key(label.name) for label in self._step_labels if label.in_rows]
        judge = roles.Judge(request or None, self._labels, label_rows)
        measurements = Measurements(self.stays, self._clock, layout.last_hour, report)
        ends = [Timed.of(s, s.options.end) if s.options.end else None for s in self._event_sheets]
        lengths = None
        if layout.horizon_hours is None:
            lengths = self._clock.lengths([*self._times, *filter(None, ends), *self._label_times])
        if layout.features:
            layout.windows(len(self.stays), layout.features, lengths)  # refuses one too large early
        for (sheet, _, long), time, end in zip(self._events, self._times, ends, strict=True):
            if long:
                channels = [long_channel(sheet, *long, judge, measurements.series)]
            else:
                channels = wide_channels(sheet, judge, measurements.series)
            measurements.add(time, end, channels)
        features = Features(measurements, judge.request, layout, report)
        if judge.request:
            self._check_request(judge.request, features)
        unknown = {series.name for series in measurements.series if series.role == roles.UNASKED}
        self._note("Unknown features, left out", sorted(unknown))
        windows = layout.windows(len(self.stays), features.names, lengths)
        features.fill(windows, self._scratch)
        if self._step_labels:
            self.known["y"] = step_labels.windowed(self._step_labels, windows, report)
        unused.check_options(self._sheets, measurements.series, bool(request), report)
        self.known["units"] |= {
            n: unit for n, unit in features.units.items() if n in features.names
        }
        self.known["roles"] = {
            sheet.title: {n: sheet.roles.get(names.key(n), "not used") for n in sheet.header}
            for sheet in (*self._event_sheets, *self._sheets)
        }
        for sheet in self._sheets:
            report.notes += sheet.notes()
        return windows

    def _read_stay_labels(self, chosen: list[str], positive: object) -> tuple[Sheet, np.ndarray]:
        """Returns the labels' table, and the mask of the stays that have them all."""
        sheets, stays = [self._label_sheet] if self._label_sheet else self._sheets, self.stays
        sheet = self._holder("label", chosen, sheets)
        y = np.column_stack([label_reading.read_label(stays, sheet, n, positive) for n in chosen])
        sheet.assign("label", *chosen)
        labelled = ~np.isnan(y).any(axis=1)
        self._labels = dict(zip(map(names.key, chosen), y.T, strict=True))
        self.known["y"] = y[labelled, 0] if len(chosen) == 1 else y[labelled]
        return sheet, labelled

    def _survey_step_labels(self, chosen: list[str], positive: object) -> tuple[Sheet, np.ndarray]:
        """Returns a label's table, and the mask of the stays that have any at any time."""
        labelled = np.zeros(len(self.stays), bool)
        for name in chosen:
            label = step_labels.StepLabel(name, self._timed_labels or self._events, positive)
            label.table.sheet.assign("label", name)
            has_one, self._labels[names.key(name)] = label.survey(self.stays)
            labelled |= has_one
            self._step_labels.append(label)
        return label.table.sheet, labelled

    def _trained_statics(self, read: Sequence[str]) -> list[str]:
        """The events' columns that `like` has as static variables, and nothing else gives."""
        if (like := self._layout.like) is None:
            return []
        request, features = Request(like.static_features, True), Request(like.features, True)
        given = {*map(names.key, [*read, *self._columns.static])}
        found = {
            names.key(name): name
            for sheet in self._event_sheets
            for name in sheet.candidates()
            if request.find(name)
            and not features.find(name)
            and not sheet.options.lists("absent", name)
        }
        return [name for key, name in found.items() if key not in given]

    def _check_request(self, request: Request, features: Features) -> None:
        for sheet in self._sheets:
            sheet.used.add("absent")
        there = [*features.variables]
        lacking, like = request.lacking(there), self._layout.like
        if any(table.long for table in self._events):
            # A long table may lack a feature, but not make up for a wide table's column.
            only_long = all(table.long for table in self._events)
            wide = set() if like is None or only_long else {*like.wide}
            lacking = [name for name in lacking if {name, name.partition("=")[0]} & wide]
        unused.check_absent(lacking, there, self._event_sheets, "features")
        measured = [name for name in there if any(s.events for s in features.variables[name])]
        self._note("Absent features", request.lacking(measured))

    def _read_per_patient(self, sheet: Sheet, statics: Statics) -> None:
        sheet.used.add("per_patient")
        patients = Stays([sheet], self._patient, "patient")
        row = {loosely(str(text)): i for i, text in enumerate(patients.ids.tolist())}
        rows = np.array([row.get(loosely(str(p)), -1) for p in self.known["patient_ids"].tolist()])
        if len(row) < len(patients) or (rows < 0).all():
            raise ValueError(
                "A table with per_patient=True must have the cohort's patients, in one spelling "
                f"each. Received: ids such as {patients.ids[:3].tolist()} in {sheet.where}."
            )
        taken = np.isin(np.arange(len(patients)), rows)
        patients.keep(taken)
        for name in sheet.candidates():
            statics.read(patients, sheet, name, np.where(rows < 0, -1, np.cumsum(taken)[rows] - 1))
        self._sheets.append(sheet)

    def _holder(self, argument: str, columns: Sequence[str], sheets: Sequence[Sheet]) -> Sheet:
        """The first table that has these columns."""
        for sheet in sheets:
            if all(name in sheet for name in columns):
                return sheet
        raise ValueError(
            f"{argument} must name a column. Received: {argument}={', '.join(map(repr, columns))}, "
            f"which is not in {' or '.join(sheet.where for sheet in sheets)}."
        )

    def _note(self, title: str, found: Sequence[str]) -> None:
        if found:
            self.report.notes.append(f"{title}: {', '.join(found)}.")


def _titles(argument: str, tables: Sequence[Any]) -> list[str]:
    return [argument] if len(tables) == 1 else [f"{argument}[{i}]" for i in range(len(tables))]
