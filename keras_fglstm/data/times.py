"""Read a column of hours, durations or timestamps."""

from dataclasses import dataclass

from keras_fglstm.data.database import literal
from keras_fglstm.data.numbers import is_missing, is_numeric, read_numbers, tidy
from keras_fglstm.data.table import SECONDS, View

CLOCKS = [" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"]
CLOCKS += [", %H:%M", ", %H:%M:%S", ", %I:%M %p", ", %I:%M:%S %p", ":%H:%M:%S", "T%H:%M"]
# Each list is one way to spell dates. Two that fit a column and disagree make it ambiguous.
DATES = [
    ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"],
    ["%m/%d/%Y", "%m-%d-%Y"],
    ["%Y.%m.%d", "%Y/%m/%d", "%Y-%m-%d"],
    ["%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"],
]
DATE = r"\d+[-/.]\d+[-/.]\d+|(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
ZONE = r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)\s*$"


@dataclass(frozen=True)
class Times:
    """A column of times.

    Attributes:
        sql: Whole microseconds since hour 0, or since 1970 for timestamps; null where missing.
        kind: What the column holds, in words.
    """

    sql: str
    kind: str


def read_times(view: View, name: str) -> Times:
    """Inspect a column. A cell that is neither missing nor a time is an error."""
    column, sql_type = view[name], view.type(name)
    if sql_type.startswith(("TIMESTAMP", "DATE")):
        zoned = "ZONE" in sql_type
        return Times(f"epoch_us({column})", "timestamps" + " with a time zone" * zoned)
    if sql_type in ("INTERVAL", "TIME"):
        return Times(f"epoch_us({column})", "elapsed times")
    if is_numeric(sql_type):
        return _numbers(view, f"{column}::DOUBLE")

    text = f"{column}::VARCHAR"
    ((dates, durations, zones, cells),) = view.db.rows(
        f"SELECT count_if(regexp_matches(text, '{DATE}')), "
        "count_if(regexp_matches(text, '\\d:\\d|\\d *[a-df-zA-DF-Z]')), "
        f"count_if(regexp_matches(text, '{ZONE}')), count(*) "
        f"FROM (SELECT {text} AS text FROM {view.name} WHERE NOT {is_missing(text)} LIMIT 200)"
    )
    if view.options.date_format or (cells and 2 * dates > cells):
        return _timestamps(view, name, zoned=bool(zones))
    if cells and 2 * durations > cells:
        sql = _durations(text)
        if (unread := _unread(view, text, sql)) is not None:
            raise _unreadable(view, name, repr(unread))
        return Times(sql, "elapsed times")
    numbers = read_numbers(view, name)
    if numbers.texts:
        raise _unreadable(view, name, numbers.examples)
    return _numbers(view, numbers.sql)


def _numbers(view: View, sql: str) -> Times:
    scale = SECONDS[view.options.time_unit or "hours"] * 10**6
    kind = "elapsed times" if view.options.time_unit else "numbers"
    return Times(f"TRY_CAST({sql} * {scale} AS BIGINT)", kind)


def _durations(text: str) -> str:
    """01:30, 90 min, 1 day, 1:30:00 as Python prints it, or -1 days +23:00:00 as pandas does."""
    plain = f"regexp_replace({tidy(text)}, '(days?),? \\+?', '\\1 ')"
    plain = f"regexp_replace({plain}, '(^|[ -])(\\d+:\\d\\d)$', '\\1\\2:00')"
    # DuckDB would read a bare number as seconds, and a decimal comma as a separator.
    fits = f"regexp_matches({text}, '[:a-zA-Z]') AND NOT regexp_matches({text}, '\\d,\\d')"
    return f"CASE WHEN {fits} THEN epoch_us(TRY_CAST({plain} AS INTERVAL)) END"


def _timestamps(view: View, name: str, zoned: bool) -> Times:
    text = f"{view[name]}::VARCHAR"
    kind = "timestamps" + " with a time zone" * zoned
    iso = f"TRY_CAST({text} AS TIMESTAMP)"
    if zoned:
        iso = f"CASE WHEN regexp_matches({text}, '{ZONE}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
    # DuckDB would read 01/02/20 as a day in the year 1.
    iso = f"CASE WHEN {iso} >= '1000-01-01' THEN epoch_us({iso}) END"

    def reading(formats: list[str]) -> str:
        parsed = f"try_strptime({tidy(text)}, [{', '.join(map(literal, formats))}])"
        return f"CASE WHEN {parsed} >= '1000-01-01' THEN epoch_us({parsed}) END"

    if given := view.options.date_format:
        readings = [f"coalesce({reading([given + clock for clock in ('', *CLOCKS)])}, {iso})"]
    elif (first := _unread(view, text, iso)) is None:
        return Times(iso, kind)
    else:
        readings = []
        for dates in DATES:
            # Two-digit years go first, because %Y would take 20 for the year 20.
            short = [date.replace("%Y", "%y") for date in dates if not date.startswith("%Y")]
            fitting = [
                date
                for date in (*short, *dates)
                if view.db.rows(
                    f"SELECT try_strptime(trim({literal(first)}), "
                    f"[{', '.join(literal(date + clock) for clock in CLOCKS)}]) IS NOT NULL"
                )[0][0]
            ]
            if fitting:
                formats = [date + clock for clock in CLOCKS for date in fitting]
                readings.append(f"coalesce({iso}, {reading(formats)})")
    unread = [_unread(view, text, sql) for sql in readings]
    whole = [sql for sql, example in zip(readings, unread, strict=True) if example is None]
    if not whole:
        raise _unreadable(view, name, repr(unread[0] if unread else first))
    for other in whole[1:]:
        query = f"SELECT {text} FROM {view.name} WHERE {whole[0]} <> {other} LIMIT 1"
        if differing := view.db.rows(query):
            raise ValueError(
                f"The order of day and month must be clear. Received: {differing[0][0]!r} in "
                f"column {name!r} of {view.where}. Pass Table(source, date_format='%d/%m/%Y') "
                "or Table(source, date_format='%m/%d/%Y')."
            )
    return Times(whole[0], kind)


def _unread(view: View, text: str, sql: str) -> str | None:
    """A cell that is not missing and that `sql` cannot read, if there is one."""
    wrong = f"CASE WHEN {sql} IS NULL THEN NOT {is_missing(text)} END"
    rows = view.db.rows(f"SELECT {text} FROM {view.name} WHERE {wrong} LIMIT 1")
    return rows[0][0] if rows else None


def _unreadable(view: View, name: str, examples: str) -> ValueError:
    return ValueError(
        "Times must be all numbers, all durations or all timestamps of one spelling. Received: "
        f"{examples} in column {name!r} of {view.where}. Correct the row, or for an unusual "
        "spelling of dates pass Table(source, date_format=...)."
    )
