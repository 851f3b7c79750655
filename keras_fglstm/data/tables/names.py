"""What a name says of its column. This is all the vocabulary that the loader has.

A name either leaves no doubt, or gives grounds to ask the caller. It never decides a close case.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

BLANK = ["", "na", "n/a", "n.a", "n.a.", "nan", "nat", "null", "#n/a", "#na", "<na>", r"\n"]
BLANK += [".", "-", "--", "---", "?", "\u2013", "\u2014"]
SECONDS = {
    "milliseconds": 0.001,
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
    "weeks": 604800,
}
# Each unit in full, its abbreviations, and its letter.
TIME_WORDS = {
    "milliseconds": ("milliseconds?|millis|millisecs?", "ms|msecs?", "ms"),
    "seconds": ("seconds|secs", "sec|second", "s"),
    "minutes": ("minutes?|mins", "min", "min"),
    "hours": ("hours?|hrs", "hr|h", "h"),
    "days": ("days?", "day", "d"),
    "weeks": ("weeks?|wks", "wk", "wk"),
}
# Beside one of these, a unit is not that of an elapsed time: hour_of_day, half_hours, time_24h.
NOT_ELAPSED = (
    r"\b(of|to|per|until|before|prior|ago|left|remaining|clock|months?|years?|blocks?|bins?"
    r"|half|quarter|two|three|four|six|eight|twelve|micro|nano|deci|centi)\b|\d [a-z]"
)

ID = "id|ids|uid|uuid|guid|identifier|key|sk|hash|pseudonym"
NUMBER = "no|nr|num|nbr|number|nummer|code|ref|idx|index"
PERSON = "patient|patienten|paciente|paziente|person|subject|subj|participant|individual|member"
VISIT = "stay|visit|encounter|enc|admission|adm|hadm|hospitali[sz]ation|episode|case|account"
PREFIX = "u|unique|anon|anonymous|anonymi[sz]ed|deid|hashed|pseudo|source|master|durable|study"
THINGS = "row|record|event|item|lab|order|sample|specimen|measurement|observation|result|chart|note"
PLACES = "hospital|ward|site|unit|bed|room|cent(er|re)|clinic|provider|caregiver|cg|doctor|device"


@lru_cache(maxsize=2**16, typed=True)
def key(name: object) -> str:
    """What is left of a name without letter case, stray spaces and stray punctuation."""
    return tidy(unicodedata.normalize("NFKC", str(name)).casefold()).removesuffix(".")


def tidy(text: str) -> str:
    """A name without stray spaces and quotes."""
    return " ".join(text.split()).strip('"\ufeff\0 ')


def natural_order(text: str) -> tuple[int, int, str]:
    return (0, int(text), text) if text.isascii() and text.isdigit() else (1, 0, text)


def usual_spellings(counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """The most frequent spelling of each name, by `key`, in order of name."""
    totals: Counter[str] = Counter()
    for text, count in counts:
        totals[text] += count
    rising = sorted(sorted(totals, reverse=True), key=totals.__getitem__)
    spellings = {key(text): text for text in rising}
    return dict(sorted(spellings.items(), key=lambda item: natural_order(item[1])))


@lru_cache(maxsize=2**16)
def words(name: str) -> str:
    """`RecordID`, `record_id` and `Record.Id` as `record id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.replace("#", " number").casefold()))


def _is(pattern: str, name: str) -> bool:
    """Whether the whole name fits, however its words are joined."""
    return re.fullmatch(pattern, words(name).replace(" ", "")) is not None


def _ends(pattern: str, name: str) -> bool:
    return re.search(rf"\b({pattern})( \d+)?$", words(name)) is not None


def time_unit(name: str) -> str | None:
    """The unit of elapsed time that a name states, if it states exactly one."""
    spaced = re.sub(r"(milliseconds|seconds|minutes|hours|days|weeks)", r" \1 ", words(name))
    spaced = re.sub(r"milli +sec", "millisec", spaced)
    # An abbreviation counts only where a unit stands: min_time and hr_time state none.
    forms = r"\b({})\b|\b({})($| (since|from|after|post|in)\b)|(time|\bt|offset|elapsed) (in )?{}$"
    found = [unit for unit, ways in TIME_WORDS.items() if re.search(forms.format(*ways), spaced)]
    return found[0] if len(found) == 1 and not re.search(NOT_ELAPSED, spaced) else None


def is_patient(name: str) -> bool:
    tag = f"({ID}|{NUMBER}|mrn|sourcevalue|token|link)"
    # PT, PAT and the PT index are measurements.
    short = f"({PERSON}|pat|pt(?!index|idx|ref))"
    record = "mrn|empi|pid|ssn|(medicalrecord|medrec|nhs|chi)(no|num|number)"
    forms = (
        f"({PREFIX}){{0,2}}(({PERSON})s?|{short}({PREFIX})?{tag}{{1,2}}|({record}){tag}?)"
        f"({PREFIX})?|{tag}{short}"
    )
    return _is(forms, name) or _ends(f"({PERSON}) ({ID})|mrn", name)


def is_visit(name: str) -> bool:
    """Whether a column names a stay, or an admission that may hold several."""
    return _is(rf"\w*({VISIT})(occurrence|detail)?({ID})|({ID})({VISIT})|\w*csn(id)?", name)


def is_identifier(name: str) -> bool:
    if _ends("(concept|type|category|mode|ett|tube|lv|rv) id", name):  # codes; inner diameters
        return False
    return (
        is_patient(name)
        or is_visit(name)
        or _ends(f"{ID}|({PERSON}|first|last|full) name", name)
        or words(name).startswith("id ")
        or _is(
            f"({THINGS}|{PLACES})id|row({NUMBER}|names?)?|index|idx|level[0-9]|c0|(sur)?name", name
        )
    )


def may_be_person(name: str) -> bool:
    """Whether a column is an identifier, and not of a place or of a single event."""
    other = f"{PLACES}|{THINGS}|icu|physician|nurse|team|dep|index|idx|level|^c 0"
    shared = re.search(other.replace("|record|", "|"), words(name))
    named = is_patient(name) or is_visit(name) or words(name) == "pat"
    return named or (is_identifier(name) and not shared)


def may_be_identifier(name: str) -> bool:
    """`vitalperiodicid` or `account_no`, but not `fluid` or `cardiac_index`."""
    if re.search(r"(flu|liqu|ac|lip|o|ot|morb|cov|zol|zap|am|em|\bs|\bm)id$", words(name)):
        return _is(r"\w*(ic|info)id", name)
    counters = "no|nr|num|nbr|number|seq|sequence|serial|counter|accession|barcode|ref|pk"
    whole = "x|n|rn|line|entry|obs|record|recno|seqn|fin|acct"
    forms = rf"\w*id|{whole}|(icu)?({VISIT})|({VISIT}|{THINGS})({NUMBER})"
    return _is(forms, name) or _ends(counters, name)


def is_label(name: str) -> bool:
    return _is(r"(?!off|open)\w*labels?\d*", name)


def may_be_label(name: str) -> bool:
    return _is("targets?|outcomes?|ytrue", name)


def may_be_outcome(name: str) -> bool:
    return re.search("died|dead|death|deceas|expire|mortal|surviv|alive", words(name)) is not None


def may_be_codes(name: str) -> bool:
    kinds = "codes?|cd|mode|type|category|concept|rhythm|race|ethnicity"
    return _ends(f"({kinds})( id)?", name) or _is(r"\w*(mode|type|rhythm)", name)


def may_be_values(name: str) -> bool:
    """Whether a column is named like the values of a long table."""
    return _is(r"(lab|numeric|vital|test)?(value|val|result)s?(num|numeric|asnumber)?", name)


def is_comment(name: str) -> bool:
    return _ends("notes?|comments?|remarks?", name)


def may_be_day(name: str) -> bool:
    dated = re.search(
        r"\b(dt|dos|datum|date)\b|(?<!up)(?<!se)date$|^date|(?<!per )\bday$", words(name)
    )
    return dated is not None or words(name) == "days"


def is_unit(name: str) -> bool:
    """Whether a column is named like units of measurement, and not like units of care."""
    if re.search(r"care|icu|nursing|ward|hospital|admi|discharge|time|stay|type|\d", words(name)):
        return False
    found = re.search(r"(units?|uom)\b|\b(unit|uom|ucum|einheit)", words(name))
    return found is not None or _is("labmeasurenamesystem", name)


def is_unit_of(name: str, column: str) -> bool:
    """`temp_unit` or `unit_temp` for the column `temp`."""
    rest = re.sub(r" (units?|uom)$|^(units?|uom) ", "", words(name))
    return rest != words(name) and rest == words(column)


def is_ward(text: str) -> bool:
    """Whether a cell names a unit of care, such as MICU."""
    return (
        re.search(r"(?i)[a-z]cu\b|csru|ward|care|surg|medic|floor|\b(ed|er|hdu)\b", text)
        is not None
    )


def unit_key(unit: str) -> str:
    """The same for `mg/dL` and `mg/dl`, `mm Hg` and `mmHg`, `°C` and `C`."""
    return key(unit).replace(" ", "").replace("°", "").replace("\u03bc", "u")


def read_level(cell: str | None, missing: list[float | str]) -> str | None:
    """A category's level, or None if the cell is blank or a code for missing."""
    level = tidy(cell or "")
    if level.endswith(".0") and level[:-2].lstrip("-").isdigit():
        level = level[:-2]
    blank = level.lower() in BLANK or key(level) in map(key, missing)
    with suppress(ValueError):
        blank |= float(level) in missing
    return None if blank else level
