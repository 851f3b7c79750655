"""Read a column as numbers, however they are spelled, and say what was no number."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras_fglstm.data.database import literal
from keras_fglstm.data.table import View

# Spellings of missing. Those that only MISSING has are real levels in a categorical column.
BLANK = ["", "na", "n/a", "n.a", "n.a.", "nan", "nat", "null", "#n/a", "#na", "<na>", r"\n"]
BLANK += [".", "-", "--", "---", "?", "\u2013", "\u2014"]
MISSING = (*BLANK, "none", "nil", "missing", "unknown")
TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
SPACES = literal(' \t\r\n\xa0\u202f"')
# The first shape that fits is a number's. "1,234" and "1.234" fit either decimal mark.
GROUPS = r"[1-9]\d{0,2}"
SHAPES = {
    "comma?": rf"{GROUPS},\d{{3}}",
    "point?": rf"{GROUPS}\.\d{{3}}",
    ".": rf"\d*\.\d+(e[-+]?\d+)?|{GROUPS}([, ]\d{{3}})+\.\d*|{GROUPS}(,\d{{3}}){{2,}}",
    ",": rf"\d*,\d+(e[-+]?\d+)?|{GROUPS}([. ]\d{{3}})+,\d*|{GROUPS}(\.\d{{3}}){{2,}}",
}


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers.

    Attributes:
        sql: The numbers; null where the cell is missing or text.
        is_text: SQL that is true where the cell is text.
        texts: The number of such cells.
        examples: The most frequent of them.
    """

    sql: str
    is_text: str = "false"
    texts: int = 0
    examples: str = ""


def tidy(column: str) -> str:
    """SQL for a text column without the spaces around it."""
    return f"trim({column}, {SPACES})"


def is_missing(column: str, spellings: Sequence[str] = MISSING) -> str:
    """SQL that is true where a text column is null or spells missing."""
    return f"coalesce(lower({tidy(column)}) IN ({', '.join(map(literal, spellings))}), true)"


def is_numeric(sql_type: str) -> bool:
    return "INT" in sql_type.replace("INTERVAL", "") or sql_type.startswith(
        ("DOUBLE", "FLOAT", "DECIMAL", "BOOLEAN")
    )


def read_numbers(view: View, name: str) -> Numbers:
    """Inspect a column. An ambiguous decimal mark is an error."""
    column = view[name]
    if is_numeric(view.type(name)):
        return Numbers(f"{column}::DOUBLE")
    text = f"{column}::VARCHAR"
    # DuckDB would read 1_2 as twelve.
    plain = f"CASE WHEN NOT contains({text}, '_') THEN TRY_CAST({text} AS DOUBLE) END"
    odd = f"FROM {view.name} WHERE {plain} IS NULL AND {text} IS NOT NULL"
    mark = view.options.decimal
    ((unread, commas),) = view.db.rows(f"SELECT count(*), count_if(contains({text}, ',')) {odd}")
    mark = mark or (_decimal_mark(view, name) if commas or view.separators - {","} else ".")
    if not unread and mark == ".":
        return Numbers(plain)

    clean = _clean(text)
    group, point = (",", r"\.") if mark == "." else (".", ",")
    shape = rf"[-+]?({GROUPS}([{group} ]\d{{3}})+|\d*)({point}\d*)?(e[-+]?\d+)?"
    digits = f"replace(replace(replace({clean}, ' ', ''), '{group}', ''), ',', '.')"
    words = " ".join(f"WHEN {clean} = '{word}' THEN {number}" for word, number in TRUTH.items())
    sql = (
        f"CASE WHEN regexp_full_match({clean}, '{shape}') THEN TRY_CAST({digits} AS DOUBLE) "
        f"{words} END"
    )
    if mark == ",":
        plain = f"CASE WHEN NOT contains({text}, '.') THEN TRY_CAST(replace({text}, ',', '.') "
        plain += "AS DOUBLE) END"
        plain = f"CASE WHEN NOT contains({text}, '_') THEN {plain} END"
    sql = f"coalesce({plain}, {sql})"
    is_text = f"CASE WHEN {sql} IS NULL THEN NOT {is_missing(text)} ELSE false END"
    found = view.db.rows(
        f"SELECT {text}, sum(count(*)) OVER () FROM {view.name} WHERE {is_text} "
        "GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 3"
    )
    if not found:
        return Numbers(sql)
    return Numbers(sql, is_text, found[0][1], ", ".join(repr(row[0][:30]) for row in found))


def _clean(text: str) -> str:
    """Lower case, with the ASCII forms of typographic spaces, minus signs and digits."""
    wide = "".join(chr(0xFF10 + digit) for digit in range(10)) + "\uff0e\uff0d\u2212\xa0\u202f"
    return f"lower(translate({tidy(text)}, '{wide}', '0123456789.--  '))"


def _shapes(view: View, name: str) -> dict[str, str]:
    """An example of each of the SHAPES that a text column holds."""
    if name in view.shapes:
        return view.shapes[name]
    cases = " ".join(
        f"WHEN regexp_full_match(text, '[-+]?({pattern})') THEN '{shape}'"
        for shape, pattern in SHAPES.items()
    )
    texts = f"SELECT {_clean('text')} AS text FROM (SELECT DISTINCT {view[name]}::VARCHAR AS text"
    query = f"SELECT CASE {cases} END, min(text) FROM ({texts} FROM {view.name})) GROUP BY 1"
    view.shapes[name] = {shape: example for shape, example in view.db.rows(query) if shape}
    return view.shapes[name]


def _decimal_mark(view: View, name: str) -> str:
    shapes = _shapes(view, name)
    if shapes.keys() <= {"."} or shapes.keys() == {".", "point?"}:
        return "."
    marks = shapes.keys() & {".", ","}
    if not marks:
        others = [other for other in view.others(name) if view.type(other) == "VARCHAR"]
        marks = {shape for other in others for shape in _shapes(view, other)} & {".", ","}
    if shapes.keys() == {"point?"} and "," not in marks:
        return "."
    if marks == {"."} or (marks == {","} and "point?" not in shapes):
        return marks.pop()
    raise ValueError(
        f"The decimal mark must be clear. Received: {sorted(shapes.values())} in column {name!r} "
        f"of {view.where}. Pass Table(source, decimal=',') or Table(source, decimal='.')."
    )
