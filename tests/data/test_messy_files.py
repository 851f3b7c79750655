import re

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEADER = "id,hours,name,value\n"
ROWS = ["1,0.5,HR,1234.5\n", "1,1.25,Na,-3.5\n", "2,0,HR,70\n", "2,0.75,HR,80\n"]
CLEAN = HEADER + "".join(ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
X = [[[1234.5, nan], [nan, -3.5]], [[75, nan], [nan, nan]]]
SAME = {
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "letter case": CLEAN.replace(HEADER, HEADER.upper()).replace("HR,70", "hr,70"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "space before quotes": re.sub(r",([^,\n]+)", r', "\1"', CLEAN),
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n  \n,,,\n2") + "\n,,\n",
    "title": "Export, ward 4\n\nid\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "trailing separator": CLEAN.replace("\n", ",,\n"),
    "line ends": CLEAN.replace("\n1", "\r\n1").replace("\n2", "\r2").rstrip(),
    "missing": CLEAN + "".join(f"1,1,HR,{t}\n" for t in ("NA", "n/a", "NULL", "", "-", "NaN", ".")),
    "unsorted": HEADER + "".join(ROWS[::-1]),
    "ids as floats": CLEAN.replace("\n1,", "\n1.0,"),
    "minus sign and exponent": CLEAN.replace("-3.5", "\u22123.5").replace("1234.5", "1.2345E+03"),
    "clock times": HEADER + "1,00:30,HR,1234.5\n1,1:15:00,Na,-3.5\n2,0:00,HR,70\n2,45 min,HR,80\n",
}


@pytest.fixture
def load(tmp_path):
    def load(text, table=None, encoding="utf-8", **options):
        (tmp_path / "events.csv").write_bytes(text.encode(encoding))
        source = Table(tmp_path / "events.csv", **table or {})
        return load_events(source, **{"window_minutes": 60, "horizon_hours": 2} | options)

    return load


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(load, name):
    cohort = load(SAME[name])
    assert (cohort.stay_ids.tolist(), cohort.features) == ([1, 2], ["HR", "Na"])
    assert_array_equal(cohort.x, X)


@pytest.mark.parametrize(
    ("admitted", "measured"),
    [
        ("2020-02-13T23:00:00", "2020-02-14 00:30"),
        ("13/02/2020 23:00", "14/02/2020 00:30"),
        ("2/13/20 11:00 PM", "2/14/20 12:30 AM"),
        ("01.02.2020", "01.02.2020 01:30:00"),
        ("2020/02/13 23:00", "14 Feb 2020 00:30"),
        ("13FEB2020:23:00:00", '"Feb 14, 2020 00:30"'),
        ("2020-02-13T23:00:00Z", "2020-02-14 02:30:00+02:00"),
    ],
)
def test_date_spellings(load, admitted, measured):
    cohort = load(f"id,in,at,HR\n1,{admitted},{measured},60\n", time="at", start="in")
    assert_array_equal(cohort.x, [[[nan], [60]]])


def test_ambiguous_dates_need_a_format(load):
    text = "id,in,at,HR\n1,01/02/2020 23:00,02/02/2020 00:30,60\n"
    with pytest.raises(ValueError, match=r"01/02/2020.*date_format"):
        load(text, time="at", start="in")
    cohort = load(text, {"date_format": "%d/%m/%Y"}, time="at", start="in")
    assert_array_equal(cohort.x, [[[nan], [60]]])


def test_an_ambiguous_decimal_mark_is_settled_by_the_table_or_an_option(load):
    text = "id;hours;HR\n1;0;1,250\n"
    with pytest.raises(ValueError, match=r"1,250.*decimal="):
        load(text)
    assert load(text, {"decimal": ","}).x[0, 0, 0] == 1.25
    assert load(text, {"decimal": "."}).x[0, 0, 0] == 1250
    assert load(text.replace(";0;", ";0,5;")).x[0, 0, 0] == 1.25
    # No comma in this column, but the table's other numbers make the point a thousands mark.
    with pytest.raises(ValueError, match=r"1.250.*decimal="):
        load("id;hours;HR\n1;0,5;1.250\n")


def test_text_is_counted_and_never_read_as_a_number(load):
    texts = ["(80)", "ERROR", "ERROR", "120/80", "1_2", "12 mg", "0x10", "1 2", "5%"]
    with pytest.warns(UserWarning, match="9 text values.*'ERROR'"):
        cohort = load(CLEAN + "".join(f"2,0,HR,{text}\n" for text in texts))
    assert_array_equal(cohort.x, X)
    assert list(cohort.dropped.values()) == [9]
    assert "'ERROR'" in cohort.report()


def test_rows_with_no_id_or_time_are_announced(load):
    with pytest.warns(UserWarning, match="no stay id|no time") as caught:
        cohort = load(CLEAN + ",1,HR,5\n2,,HR,5\nTotal,,,1381\n")
    assert_array_equal(cohort.x, X)
    assert len(caught) == 2


def test_ids_keep_their_leading_zeros(load):
    padded = CLEAN.replace("\n1,", "\n001,")
    cohort = load(padded, labels={2: 0, 1: 1})
    assert (cohort.stay_ids.tolist(), cohort.y.tolist()) == (["001", "2"], [1, 0])
    assert load(padded + "1,0,HR,5\n").stay_ids.tolist() == ["001", "1", "2"]
    long_ids = HEADER + "9007199254740993,0,HR,1\n9007199254740992,0,HR,2\n"
    assert np.diff(load(long_ids).stay_ids).tolist() == [1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(load, encoding):
    text = CLEAN.replace("Na", "Température")
    with pytest.raises(ValueError, match="encoding"):
        load(text, encoding=encoding)
    assert load(text, {"encoding": encoding}, encoding).features == ["HR", "Température"]


def test_a_wide_header_in_another_encoding_is_not_garbled(load):
    with pytest.raises(ValueError, match="encoding"):
        load("id,hours,Température\n1,0,37\n", encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "at least one stay"),
        (CLEAN + "2,1,HR,36,6\n", "2,1,HR,36,6"),
        (CLEAN + "2,1", "cut-off row"),
        (CLEAN + "2,soon,HR,60\n", "'soon'"),
        (CLEAN + '2,1,HR,"36,6"\n', "decimal mark"),
        (CLEAN + "1.23457E+11,1,HR,60\n", "all its digits"),
        (CLEAN.replace("1234.5", '"1234.5'), "quote must close"),
        ("id,hours,HR,hr\n1,0,1,2\n", "own name"),
    ],
)
def test_a_message_names_the_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)
