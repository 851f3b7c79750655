"""Decide whether the series that share a name may be averaged together."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from keras_fglstm.data.tables import names, roles
from keras_fglstm.data.tables.measurements import Events
from keras_fglstm.data.tables.series import Series
from keras_fglstm.data.tables.sheet import Report

Conversion = Callable[[np.ndarray], np.ndarray]


def conversion(series: Series) -> tuple[str, Conversion | None]:
    """The unit that a series ends in, and the caller's function that takes it there."""
    unit, change = series.unit, None
    for (before, after), how in _conversions(series).items():
        # From G/L to g/L, the letter case is all that there is to match.
        key = str if names.unit_key(before) == names.unit_key(after) else names.unit_key
        if key(before) == key(series.unit):
            unit, change = after, how if callable(how) else partial(np.multiply, how)
    return _amount_unit(series, unit) if series.dosed else unit, change


def _conversions(series: Series) -> dict[tuple[str, str], Any]:
    given = series.sheet.options.convert.items()
    own = names.key(series.name)
    return {(str(old), str(new)): how for (name, old, new), how in given if names.key(name) == own}


def _amount_unit(series: Series, unit: str) -> str:
    """The unit of a rate less its unit of time, which must be the table's `per`."""
    amount, _, last = unit.rpartition("/")
    stated, per = names.time_unit(f"time {last}"), series.sheet.options.per
    if amount and stated and per and stated != per:
        raise ValueError(
            f"per must be each summed rate's unit of time. Received: per={per!r}, and "
            f"{series.name!r} in {unit!r} in {series.sheet.where}. Correct it, or use convert=."
        )
    return amount if amount and stated else unit


def one_unit(variable: str, group: Sequence[Series], trained: str | None, report: Report) -> str:
    """The unit of a feature's series, after conversion. Empty if none states one."""
    units = {series: conversion(series)[0] for series in group}
    found = names.usual_spellings((units[s], s.events) for s in group if units[s])
    kinds = {names.unit_key(unit): unit for unit in found.values()}
    # With several units about, a value that states none could be in either.
    stated = {names.unit_key(series.unit) for series in group if series.unit}
    blank = sum(series.events for series in group if not units[series])
    if len(kinds) > 1 or (blank and len(stated) > 1):
        each = sorted({f"{units[s]!r} for {s.name!r} in {s.sheet.where}" for s in group})
        *others, last = sorted({*units.values()})
        raise ValueError(
            f"A feature needs one unit. Received: the units {', '.join(each)}. Give a factor or a "
            f"function, as in Table(source, convert={{({variable!r}, {others[0]!r}, {last!r}): "
            "...}). If the column holds no units of measurement, leave it out with ignore=."
        )
    unit = next(iter(kinds.values()), "")
    if trained and unit and names.unit_key(trained) != names.unit_key(unit):
        raise ValueError(
            f"With like=, each feature needs the training cohort's unit. Received: {variable!r} in "
            f"{unit!r}, not {trained!r}. Give a factor or a function, as in "
            f"Table(source, convert={{({variable!r}, {unit!r}, {trained!r}): ...}})."
        )
    for series in group:
        targets = {names.unit_key(after) for _, after in _conversions(series)}
        if targets and not series.dosed and names.unit_key(unit) not in targets:
            raise ValueError(
                f"convert must name the unit that a feature is in. Received: {variable!r} in "
                f"{series.unit!r}, and conversions for {[*_conversions(series)]}."
            )
        if conversion(series)[1]:
            done = f"{series.events:,} values of {variable!r} from {series.unit!r} to {unit!r}"
            report.notes.append(f"Converted {done}.")
        elif units[series] not in ("", unit):
            report.notes.append(f"Merged {series.unit!r} into the unit {unit!r} of {variable!r}.")
    if blank and unit:
        report.notes.append(f"Values of {variable!r} with no unit, taken as {unit!r}: {blank:,}.")
    return trained or unit


def need_comparing(group: Sequence[Series]) -> list[tuple[Series, Series]]:
    """The pairs that only their values can show to be one feature."""
    pairs = combinations(sorted(group, key=lambda series: -series.events), 2)
    return [
        (one, other)
        for one, other in pairs
        if one.role != roles.CATEGORY and (one.name != other.name or _spelled_apart(one, other))
    ]


def _spelled_apart(one: Series, other: Series) -> bool:
    """Whether only one has a unit, or their units differ in letter case alone."""
    first, second = conversion(one)[0], conversion(other)[0]
    alike = not (first and second) or names.unit_key(first) == names.unit_key(second)
    return first != second and alike and one.dosed == other.dosed


def check_alike(one: Series, other: Series, first: Events, second: Events) -> None:
    """Refuse to merge two series whose values are of different things."""
    if not (_apart(first.value, second.value) or _side_by_side(first, second)):
        return
    medians = f"medians of {np.median(first.value):g} and {np.median(second.value):g}"
    if one.name == other.name:
        lesser, unit = sorted(conversion(series)[0] for series in (one, other))
        raise ValueError(
            f"A feature needs one unit. Received: {one.name!r} in {unit!r} and "
            f"{f'in {lesser!r}' if lesser else 'with no unit'}, with {medians}, in "
            f"{one.sheet.where}. Give a factor or a function, as in "
            f"Table(source, convert={{({one.name!r}, {lesser!r}, {unit!r}): ...}})."
        )
    raise ValueError(
        f"Names that differ only in letter case must be of one feature. Received: {one.name!r} and "
        f"{other.name!r} in {one.sheet.where}, which seem to be two, with {medians}. To keep them "
        f"apart, list both in features=. To merge them, pass "
        f"Table(source, rename={{{other.name!r}: {one.name!r}}})."
    )


def _apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two samples lie too far from each other to be of one quantity."""
    low, high = sorted((first, second), key=np.median)
    if min(len(low), len(high)) >= 20:
        return bool(
            np.median(low) < np.quantile(high, 0.1) or np.quantile(low, 0.9) < np.median(high)
        )
    if (gap := high.min() - low.max()) <= 0:
        return False
    unlikely = math.comb(len(low) + len(high), min(len(low), len(high))) > 2000
    far = gap > 3 * max(np.ptp(low), np.ptp(high))
    return bool(unlikely or (far and gap > 2 * min(abs(low.max()), abs(high.min()))))


def _side_by_side(first: Events, second: Events) -> bool:
    """Whether two series are charted together, once each, with different values."""
    slots = [events.stay + 1j * events.hours for events in (first, second)]
    if any(len(np.unique(slot)) < len(slot) for slot in slots):
        return False
    _, here, there = np.intersect1d(slots[0], slots[1], assume_unique=True, return_indices=True)
    differing = np.count_nonzero(first.value[here] != second.value[there])
    return bool(differing >= max(10, 0.8 * min(map(len, slots))))
