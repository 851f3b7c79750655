"""What a name says of its column. This is all the vocabulary that the loader has.

A name either leaves no doubt, or gives grounds to ask the caller. It never decides a close case.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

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
# Beside one of these, a unit is no elapsed time: hour_of_day, days_to_death, time_24h.
NOT_ELAPSED = r"\b(of|to|until|before|left|remaining|clock|months?|years?)\b|\d [a-z]"

ID = "id|ids|uid|uuid|guid|identifier|key|hash|pseudonym"
NUMBER = "no|nr|num|nbr|number|nummer|code|ref|idx|index"
PERSON = "patient|patienten|paciente|paziente|person|subject|subj|participant|individual|member"
VISIT = "stay|visit|encounter|enc|admission|adm|hadm|hospitali[sz]ation|episode|case|account"
PREFIX = "u|unique|anon|anonymous|anonymi[sz]ed|deid|hashed|pseudo|source|master|global|study"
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
    # An abbreviation counts only where a unit stands: min_time and hr_time state none.
    forms = r"\b({})\b|\b({})($| (since|from|after|post|in)\b)|(time|\bt|offset|elapsed) (in )?{}$"
    found = [unit for unit, ways in TIME_WORDS.items() if re.search(forms.format(*ways), spaced)]
    return found[0] if len(found) == 1 and not re.search(NOT_ELAPSED, words(name)) else None


def is_patient(name: str) -> bool:
    tag = f"({ID}|{NUMBER}|mrn|sourcevalue)"
    # PT, PAT and the PT index are measurements.
    short = f"({PERSON}|pat|pt(?!index|idx|ref))"
    record = "mrn|empi|pid|ssn|(medicalrecord|medrec|nhs|chi)(no|num|number)"
    forms = (
        f"({PREFIX}){{0,2}}(({PERSON})s?|{short}(durable|unique|study)?{tag}{{1,2}}|({record}){tag}?)"
        f"({PREFIX})?|{tag}{short}"
    )
    return _is(forms, name) or _ends(f"({PERSON}) ({ID})|mrn", name)


def is_visit(name: str) -> bool:
    """Whether a column names a stay, or an admission that may hold several."""
    return _is(rf"\w*({VISIT})(occurrence|detail)?({ID})|({ID})({VISIT})|\w*csn(id)?", name)


def is_identifier(name: str) -> bool:
    if _ends("(concept|type|category|mode) id", name):
        return False
    return (
        is_patient(name)
        or is_visit(name)
        or _ends(f"{ID}|({PERSON}|first|last|full) name", name)
        or words(name).startswith("id ")
        or _is(f"({THINGS}|{PLACES})id|row({NUMBER}|names?)?|index|idx|level0|(sur)?name", name)
    )


def is_place(name: str) -> bool:
    """Whether an identifier is of something that different patients share."""
    return re.search(f"{PLACES}|item|lab|icu|physician|nurse|team|dep", words(name)) is not None


def may_be_identifier(name: str) -> bool:
    """`vitalperiodicid` or `account_no`, but not `fluid` or `cardiac_index`."""
    if re.search(r"(flu|liqu|ac|lip|o|ot|morb|cov|zol|zap|am|em|\bs|\bm)id$", words(name)):
        return _is(r"\w*(ic|info)id", name)
    counters = "no|nr|num|nbr|number|seq|sequence|serial|counter|accession|barcode|ref|pk"
    return _is(rf"\w*id|x|n|line|entry|obs|{VISIT}|({VISIT}|{THINGS})({NUMBER})|record", name) or (
        _ends(counters, name)
    )


def is_label(name: str) -> bool:
    return _is(r"(?!off|open)\w*labels?\d*", name)


def may_be_label(name: str) -> bool:
    return _is("targets?|outcomes?|ytrue", name)


def may_be_outcome(name: str) -> bool:
    return re.search("died|dead|death|deceas|expir|mortal|surviv|alive", words(name)) is not None


def may_be_codes(name: str) -> bool:
    kinds = "codes?|cd|mode|type|category|concept|rhythm|race|ethnicity"
    return _ends(f"({kinds})( id)?", name) or _is(r"\w*(mode|type|rhythm)", name)


def may_be_values(name: str) -> bool:
    """Whether a column is named like the values of a long table."""
    return _is(r"(lab|numeric|vital|test)?(value|val|result)s?(num|numeric|asnumber)?", name)


def is_comment(name: str) -> bool:
    return _ends("notes?|comments?|remarks?", name)


def may_be_day(name: str) -> bool:
    return _ends("date|datum|days?", name) or _is("(chart|lab|event|result)date", name)


def is_unit(name: str) -> bool:
    """Whether a column of a long table is named like units of measurement, and not of care."""
    if re.search("care|icu|nursing|ward|hospital|admi|discharge|time", words(name)):
        return False
    forms = r"\w*(units?|uom)(name|code|sourcevalue|conceptid|ofmeasure(ment)?)?"
    return _is(f"{forms}|einheit|labmeasurenamesystem", name)


def is_unit_of(name: str, column: str) -> bool:
    """`temp_unit` for the column `temp` of a wide table."""
    return words(name) in (f"{words(column)} {word}" for word in ("unit", "units", "uom"))


def unit_key(unit: str) -> str:
    """The same for `mg/dL` and `mg/dl`, `mm Hg` and `mmHg`, `°C` and `C`."""
    return key(unit).replace(" ", "").replace("°", "").replace("\u03bc", "u")
