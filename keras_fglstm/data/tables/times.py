"""Read a column of numbers, durations or timestamps as microseconds.

The first cell says which spellings the column may have. Then every cell must fit one of them to
its last character. If two fit the whole column and disagree, the caller must choose.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.numbers import NumberReader, read_plainly
from keras_fglstm.data.tables.sheet import Chunk, Sheet

DAY = 86_400_000_000
CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M:%S.%f %p"]
CLOCKS += ["%H.%M.%S"]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%y-%m-%d", "%Y%m%d"]
DATES += [
    date.replace("Y", year)
    for date in (
        *("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%m/%d/%Y", "%m-%d-%Y"),
        *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
    )
    for year in "Yy"
]
ZONE = r"(:\d\d(\.\d+)?( [AP]M)?) ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
CLOCK = r"\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
UNIT = "ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?"
AMOUNT = rf"\d+(\.\d+)? ?({UNIT})"
DURATION = rf"-?{CLOCK}|-?\d+ days?,? \+?{CLOCK}|-{AMOUNT}|({AMOUNT} ?)+"
ELAPSED, NAIVE, ZONED = "elapsed times", "timestamps with no time zone", "timestamps with a zone"
Parser = Callable[[Any], np.ndarray]


class Times(NamedTuple):
    """A column of times, or a pair of columns.

    Attributes:
        read: Gives a chunk's microseconds since hour 0 or since 1970, NaN where missing.
        kind: What the column holds, in words. None if it is empty.
        whole_days: Whether it holds dates with no time of day.
        clock: Whether it is spelled like a time of day.
    """

    read: Callable[[Chunk], np.ndarray]
    kind: str | None
    whole_days: bool = False
    clock: bool = False


def read_times(sheet: Sheet, columns: Sequence[str]) -> Times:
    """Inspect one column, or a column of days and one of times of day."""
    days = _column(sheet, columns[0])
    if len(columns) == 1:
        return days
    clock = _column(sheet, columns[1], time_of_day=True)

    def read(chunk: Chunk) -> np.ndarray:
        day, rest = days.read(chunk), clock.read(chunk)
        if clock.kind not in (ELAPSED, None) or ((day % DAY > 0) | (rest > DAY) | (rest < 0)).any():
            raise ValueError(
                "A pair of columns must hold whole dates and then times of day. "
                f"Received: {[*columns]} of {sheet.where}."
            )
        return day + rest

    return Times(read, days.kind)


def _column(sheet: Sheet, name: str, time_of_day: bool = False) -> Times:
    firsts = dict(_first_cells(sheet, name))
    found = {kind: _parser(sheet, name, kind, first, time_of_day) for kind, first in firsts.items()}
    if len(kinds := {kind for kind, _ in found.values()}) > 1:
        raise _unreadable(sheet, name, " and ".join(sorted(kinds)))

    def read(chunk: Chunk) -> np.ndarray:
        array = chunk[name]
        array = cells.plain_type(array) if pa.types.is_dictionary(array.type) else array
        return found[array.type][1](array) if array.type in found else np.full(len(array), np.nan)

    kind = kinds.pop() if kinds else None
    whole_days = kind == NAIVE and _all_midnights(sheet, name, read)
    clock = any(re.fullmatch(CLOCK, first) for first in firsts.values())
    return Times(read, kind, whole_days, clock)


def _first_cells(sheet: Sheet, name: str) -> Iterator[tuple[Any, str]]:
    """Each type that the column's files give it, and the first cell of it that is not missing."""
    seen: set[Any] = set()
    for array in sheet.column(name):
        array = cells.plain_type(array)
        for part in () if array.type in seen else (array[:64], array):
            if len(text := cells.trimmed(part).drop_null()):
                seen.add(array.type)
                yield array.type, text[0].as_py()
                break
        if len(seen) == len(sheet.types(name)):
            return


def _all_midnights(sheet: Sheet, name: str, read: Callable[[Chunk], np.ndarray]) -> bool:
    """Whether these are dates alone. A few timestamps may fall on midnight by chance."""
    days: set[float] = set()
    stamped = False
    for chunk in sheet.chunks(name):
        times = read(chunk)
        if (times % DAY > 0).any():
            return False
        days.update(np.unique(times[~np.isnan(times)])[:3].tolist())
        array = cells.plain_type(chunk[name])
        text = pa.types.is_string(array.type)
        stamped |= cells.has_byte(array, ":") if text else pa.types.is_timestamp(array.type)
    return len(days) > 2 or not stamped


def _parser(
    sheet: Sheet, name: str, kind: Any, first: str, time_of_day: bool
) -> tuple[str, Parser]:
    """What cells of this type hold, and a function that reads them or raises an error."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        zone = getattr(kind, "tz", None)
        return ZONED if zone else NAIVE, partial(_microseconds, kind=pa.timestamp("us", zone))
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        unit = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
        return ELAPSED, partial(_microseconds, kind=unit)
    options = sheet.options
    if time_of_day and (_given_clock(sheet) or re.search(r":|\.\d\d\.", first)):
        return ELAPSED, partial(_strictly, sheet, name, partial(_times_of_day, sheet))
    if re.fullmatch(DURATION, first.lower()):
        if re.fullmatch(r"\d+:\d\d", first) and names.time_unit(name) not in (None, "hours"):
            raise _unreadable(sheet, name, f"{first!r}, which would be hours and minutes,")
        return ELAPSED, partial(_strictly, sheet, name, partial(_durations, sheet))
    if np.isnan(read_plainly(pa.array([first]))[0]):
        return _timestamps(sheet, name, first)
    if options.date_format and not (options.time_unit or names.time_unit(name)):
        with suppress(ValueError):
            return _timestamps(sheet, name, first)
    return ELAPSED, _numbers(sheet, name)


def _microseconds(array: Any, kind: Any) -> np.ndarray:
    whole = array.cast(kind, safe=False).cast(pa.int64())
    return whole.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _numbers(sheet: Sheet, name: str) -> Parser:
    given, stated = sheet.options.time_unit, names.time_unit(name)
    unit = given or stated
    if unit is None:
        raise ValueError(
            f"Times that are plain numbers need a unit. Received: column {name!r} of "
            f"{sheet.where}, whose name states none. Give it, as in Table(source, "
            f"time_unit='minutes'); the units are {[*names.SECONDS]}. If they spell dates or "
            "times of day, such as 20240313 or 1430, pass date_format='%Y%m%d %H%M' or the like."
        )
    sheet.used.add("time_unit")
    sheet.time_units[name] = stated or unit
    if given and len({*sheet.time_units.values()}) > 1:
        raise ValueError(
            f"time_unit is the unit of all of a table's times. Received: time_unit={given!r} and "
            f"the columns {[*sheet.time_units]} of {sheet.where}. State each one's unit in its "
            "name instead, with Table(source, rename={old: new})."
        )
    reader, seconds = NumberReader.of(sheet, name), names.SECONDS[unit]

    def parse(array: Any) -> np.ndarray:
        values, text, bound = reader(array)
        if (wrong := text | bound | np.isinf(values)).any():
            raise _unreadable(sheet, name, repr(array[int(wrong.argmax())].as_py()))
        single = array.type == pa.float32()
        if single and (np.abs(values) * seconds > 2**28).any():
            raise ValueError(
                f"Times must keep their precision. Received: {np.nanmax(np.abs(values)):g} as "
                f"float32 in column {name!r} of {sheet.where}. Export them as float64 or integers."
            )
        return _snapped(values * (seconds * 1e6), single)

    return parse


def _snapped(times: np.ndarray, single: bool) -> np.ndarray:
    """Undo float32's rounding, by which 5/3 hours falls short of 100 minutes.

    Cells that were float32 before they were saved show it by all being that near whole seconds.
    """
    for part in (times[:64], times):
        whole = np.rint(part / 1e6) * 1e6
        with np.errstate(invalid="ignore"):
            far = np.abs(part - whole) > np.abs(part) * 2.0**-23
        if not single and (far | (np.abs(part) > 2**20 * 1e6)).any():
            return np.rint(times)
    return np.where(far, np.rint(times), whole)


def _timestamps(sheet: Sheet, name: str, first: str) -> tuple[str, Parser]:
    given, cell = sheet.options.date_format, pa.array([first])
    zoned = re.search(ZONE, first) is not None
    if not given and _iso(cell, zoned) is not None:
        fitting = DATES[:1]  # spares small tables the start of DuckDB
    else:
        day = given and given.removesuffix(_given_clock(sheet)).strip(" T,:")
        dates = [*filter(None, [given, day]), DATES[0]] if given else DATES
        fitting = [d for d in dates if not np.isnan(_dates(sheet, d, zoned, first, cell)[0])]
        fitting = fitting[:1] if given else fitting
    if fitting and given and given.startswith(fitting[0]):
        sheet.used.add("date_format")
    parsers = [partial(_dates, sheet, date, zoned, first) for date in fitting]
    differing, unread = None, first
    for array in sheet.column(name) if len(parsers) > 1 else ():
        text = cells.trimmed(cells.distinct(array)[0]).drop_null()
        results = {parser: parser(text) for parser in parsers}
        parsers = [parser for parser, times in results.items() if not np.isnan(times).any()]
        if not parsers:
            unread = text[int(np.isnan(next(iter(results.values()))).argmax())].as_py()
        if len(parsers) < 2:
            break
        for other in parsers[1:]:
            if (unequal := results[other] != results[parsers[0]]).any():
                differing = differing or text[int(unequal.argmax())].as_py()
    if not parsers:
        raise _unreadable(sheet, name, repr(unread))
    if len(parsers) > 1 and differing:
        choices = " or ".join(f"Table(source, date_format={p.args[1]!r})" for p in parsers)
        raise ValueError(
            f"The order of day, month and year must be clear. Received: {differing!r} in column "
            f"{name!r} of {sheet.where}. Pass {choices}."
        )

    def parse(array: Any) -> np.ndarray:
        times = _iso(array, zoned) if fitting == DATES[:1] else None
        return _strictly(sheet, name, parsers[0], array) if times is None else times

    return ZONED if zoned else NAIVE, parse


def _iso(text: Any, zoned: bool) -> np.ndarray | None:
    """The fast way, if every cell is ISO 8601 as it stands."""
    kind = pa.timestamp("us", "UTC" if zoned else None)
    with suppress(pa.ArrowInvalid):
        text[:256].cast(kind)  # failing is slow, so fail early
        return _microseconds(text.cast(kind), kind)
    return None


def _dates(sheet: Sheet, date: str, zoned: bool, first: str, text: Any) -> np.ndarray:
    """Cells with one spelling of the date, and any of the time of day. NaN for other cells."""
    # The first cell's spelling goes first, since DuckDB tries the formats in turn.
    joints = sorted([" ", "T", ", ", ":"], key=lambda joint: not re.search(rf"\d{joint}\d", first))
    noon, colons = re.search("(?i)[AP]M", first[6:]) is not None, first.count(":")
    clocks = sorted(CLOCKS, key=lambda clock: (("%p" in clock) != noon, clock.count(":") != colons))
    formats = [date + joint + clock for joint in joints for clock in clocks if "%M" not in date]
    formats.append(date)
    if zoned:
        text = pc.replace_substring_regex(text, ZONE, r"\1\4")
        text = pc.replace_substring_regex(text, "(Z|UTC|GMT)$", "+00")
        formats = [form if "%z" in form else form + "%z" for form in formats if "%M" in form]
    times = _strptime(sheet, text, formats)
    # %Y would take 20 for the year 20.
    return np.where(times > -1000 * 365 * DAY, times, np.nan)


def _given_clock(sheet: Sheet) -> str:
    """The part of `date_format` that spells the time of day."""
    found = re.search("%[HI].*", sheet.options.date_format or "")
    return found[0] if found else ""


def _times_of_day(sheet: Sheet, text: Any) -> np.ndarray:
    midnight = pc.match_substring_regex(text, "^24:00(:00)?$").fill_null(False)
    if given := _given_clock(sheet):
        sheet.used.add("date_format")
        text = pc.utf8_lpad(text, 4, "0") if given == "%H%M" else text  # 0800 as a number is 800
    times = _strptime(sheet, text, [given] if given else CLOCKS) % DAY
    return np.where(midnight.to_numpy(zero_copy_only=False), DAY, times)


def _strptime(sheet: Sheet, text: Any, formats: list[str]) -> np.ndarray:
    import duckdb

    # DuckDB would read the words "epoch" and "infinity".
    sql = "if(regexp_matches(text, '[0-9]'), try_strptime(text, $formats), NULL)"
    try:
        times = _evaluate(sheet, sql, text, formats=formats)
        if np.isnan(times).sum() == text.null_count:
            return times
        # strptime needs a plain space before PM, and takes six decimals at most.
        text = pc.replace_substring_regex(text, r"(?i)(\d)[\x{a0}\x{202f}]?([AP]M)", r"\1 \2")
        text = pc.replace_substring_regex(text, r"(:\d\d\.\d{6})\d+", r"\1")
        return _evaluate(sheet, sql, text, formats=formats)
    except duckdb.InvalidInputException as error:
        raise ValueError(
            f"date_format must be a strptime format ({error}). "
            f"Received: date_format={sheet.options.date_format!r}."
        ) from error


def _durations(sheet: Sheet, text: Any) -> np.ndarray:
    """01:30, 90 min, 1 day, 1:30:00 as Python prints it, or -1 days +23:00:00 as pandas does."""
    text = pc.ascii_lower(text)
    text = pc.if_else(pc.match_substring_regex(text, f"^({DURATION})$"), text, None)
    text = pc.replace_substring_regex(text, r"(days?),? \+?", r"\1 ")
    text = pc.replace_substring_regex(text, r"^([^:]*:\d\d)$", r"\1:00")
    return _evaluate(sheet, "TRY_CAST(text AS INTERVAL)", text)


def _evaluate(sheet: Sheet, sql: str, text: Any, **parameters: Any) -> np.ndarray:
    with sheet.scratch.connect() as connection:
        connection.register("cells", pa.table({"text": text}))
        result = connection.sql(f"SELECT epoch_us({sql})::DOUBLE FROM cells", params=parameters)
        return result.to_arrow_table()[0].to_numpy()


def _strictly(sheet: Sheet, name: str, parser: Parser, array: Any) -> np.ndarray:
    """Parse each distinct cell. One that is neither missing nor a time is an error."""
    unique, rows = cells.distinct(array)
    text = cells.trimmed(unique)
    times = parser(text)
    if (unread := np.isnan(times) & text.is_valid().to_numpy(zero_copy_only=False)).any():
        raise _unreadable(sheet, name, repr(text[int(unread.argmax())].as_py()))
    return times.take(rows)


def _unreadable(sheet: Sheet, name: str, example: str) -> ValueError:
    return ValueError(
        "Times must be all numbers, all durations or all timestamps of one spelling, and a time "
        f"zone must be Z, UTC or an offset, in all cells or none. Received: {example} in column "
        f"{name!r} of {sheet.where}. Correct the cell. For an unusual spelling of dates pass "
        "Table(source, date_format=...), and for times of day time=(date_column, time_column)."
    )
