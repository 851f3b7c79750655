"""Refuse an option that had no effect, and an input that was asked for and is not there."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from keras_fglstm.data.tables.names import key
from keras_fglstm.data.tables.series import Series
from keras_fglstm.data.tables.sheet import Report, Sheet
from keras_fglstm.data.tables.table import Table

PURPOSES = {
    **dict.fromkeys(("time", "feature", "value", "unit", "end", "convert"), "tables of events"),
    "per": "summed features of a table of intervals",
    "absent": "a table that is read with like= or features=",
    "time_unit": "times that are plain numbers",
    "date_format": "dates that are text in that format",
    "decimal": "numbers that are text",
    "encoding": "CSV files",
    "sheet": "Excel workbooks",
    "filename": "files, or a list of frames or arrays",
    "per_patient": "static tables",
}


def check_options(
    sheets: Sequence[Sheet], series: Sequence[Series], predicting: bool, report: Report
) -> None:
    """`predicting` means that the features were given, so a long table may well lack one."""
    tables, default = defaultdict(list), Table(None)
    for sheet in sheets:
        tables[sheet.options].append(sheet)
    for options, own in tables.items():
        used = {option for sheet in own for option in sheet.used}
        for option, purpose in PURPOSES.items():
            value = getattr(options, option)
            if value != getattr(default, option) and option not in used:
                raise ValueError(
                    f"{option} applies to {purpose}. Received: {option}={value!r} for "
                    f"{own[0].where}, where it has no effect. Leave it out."
                )
        features = [one.name for one in series if one.sheet in own and not one.wide]
        known = {*map(key, features), *map(key, options.absent)}
        known |= {key(name) for sheet in own for name in sheet.header}
        # Of a long table's own columns, only static ones can be amounts or categories.
        kinds = {
            k
            for sheet in own
            for k, role in sheet.roles.items()
            if role.startswith(("static", "label"))
        }
        kinds = kinds | {*map(key, features), *map(key, options.absent)} if features else known
        renamed = {old for sheet in own for old in sheet.renamed}
        named = {
            "ignore": options.ignore,
            "missing": options.missing if isinstance(options.missing, Mapping) else (),
            "convert": [name for name, _, _ in options.convert],
        }
        strays = {o: [n for n in given if key(n) not in known] for o, given in named.items()}
        for option in ("categorical", "numeric"):
            strays[option] = [n for n in getattr(options, option) if key(n) not in kinds]
        strays["rename"] = [old for old in options.rename if old not in renamed]
        for option, names in strays.items():
            if names and features and predicting:
                report.notes.append(f"{option} names {names}, which {own[0].title} lacks.")
            elif names:
                raise ValueError(
                    f"{option} must name a wide table's columns or a long one's features. "
                    f"Received: {names} for {own[0].where}."
                )


def check_absent(
    lacking: Sequence[str], present: Collection[str], sheets: Sequence[Sheet], what: str
) -> None:
    """Refuse to fill with NaN an input that the caller has not said is absent."""
    absent = {key(name) for sheet in sheets for name in sheet.options.absent}
    if there := [name for name in present if key(name) in absent]:
        raise ValueError(f"absent names what a table lacks. Received: {there}, which is there.")
    names = [n for n in lacking if not absent & {key(n), key(n.partition("=")[0])}]
    if names:
        columns = [name for sheet in sheets for name in sheet.header]
        variables = list(dict.fromkeys(name.partition("=")[0] for name in names))
        raise ValueError(
            f"The tables need the {what} {names}. Received: columns={columns[:50]}. Match them "
            "with Table(source, rename={old: new}), or if they were not recorded, say so with "
            f"Table(source, absent={variables})."
            + " Static columns of the events are named with static=[...]."
            * what.startswith("static")
        )
