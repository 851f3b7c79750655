"""A column's role comes from the caller or from a name that leaves no doubt. Else an error asks."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Table, load_events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
IDS = np.arange(1, 121)
EVENTS = pd.DataFrame({"id": IDS.repeat(2), "hours": [0.5, 1.5] * 120})
EVENTS["hr"] = RNG.normal(80, 9, 240).round(1)
STAYS = pd.DataFrame({"id": IDS, "age": RNG.integers(20, 90, 120), "died": RNG.integers(0, 2, 120)})
DIED = STAYS.set_index("id").died


def load(source=EVENTS, **options):
    return load_events(source, **{"window_minutes": 60, "horizon_hours": 2} | options)


def long(*rows, columns=("name", "value")):
    return pd.DataFrame(rows, columns=list(columns)).assign(id=1, hours=0.5)


# Labels


@pytest.mark.parametrize("labels", [DIED, DIED.to_frame(), STAYS[["id", "died"]]])
def test_the_label_is_no_input_from_any_table(labels):
    events = EVENTS.assign(DIED=EVENTS.id.map(DIED))
    cohort = load(events, labels=labels, static=STAYS.assign(died=STAYS.died == 1))
    assert (cohort.features, cohort.static_features) == (["hr"], ["age"])
    assert (cohort.label_names, cohort.y.tolist()) == (["died"], DIED.tolist())


@pytest.mark.parametrize(
    "copy",
    [
        STAYS.died,
        1 - STAYS.died,
        STAYS.died + 1,
        STAYS.died.map({0: "no", 1: "yes"}),
        STAYS.died.map({0: "Alive", 1: "Expired"}),
        STAYS.died.mask(STAYS.id % 3 == 0),
        STAYS.age.where(STAYS.died == 1),
        STAYS.age * STAYS.died,
        np.where(STAYS.died, "Morgue", np.where(STAYS.id % 2, "Home", "Rehab")),
    ],
)
def test_a_copy_of_the_label_is_refused(copy):
    static = STAYS.assign(flag=copy)
    with pytest.raises(ValueError, match=r"never an input.*ignore=\['flag'\]"):
        load(static=static, label="died")
    assert load(static=Table(static, ignore="flag"), label="died").static_features == ["age"]


def test_a_copy_of_the_label_at_another_site_is_refused():
    first = load(static=STAYS.assign(flag=STAYS.id % 2), label="died")
    static, options = STAYS.assign(flag=STAYS.died), {"label": "died", "like": first}
    with pytest.raises(ValueError, match=r"never an input.*ignore=\['flag'\], absent=\['flag'\]"):
        load(static=static, **options)
    second = load(static=Table(static, ignore="flag", absent="flag"), **options)
    assert second.static_features == ["age", "flag"]
    assert np.isnan(second.static[:, 1]).all()


def test_a_copy_of_the_label_among_the_events_is_refused():
    turns = EVENTS.id.map(DIED) * (EVENTS.hours > 1)
    only_the_dead = STAYS[STAYS.died == 1].assign(hours=1, name="end", value=1)
    rows = pd.concat([EVENTS.melt(["id", "hours"], var_name="name"), only_the_dead])
    for events in (EVENTS.assign(end=1 - EVENTS.id.map(DIED)), EVENTS.assign(end=turns), rows):
        with pytest.raises(ValueError, match=r"never an input.*'end'"):
            load(events, labels=DIED.to_dict())


def test_a_copy_of_any_kind_of_label_is_refused():
    days, kind = RNG.gamma(2, 3, 120), RNG.integers(0, 3, 120)
    for label, copy in [(days, 24 * days), (kind, np.array([5, 1, 3])[kind]), (kind, kind == 1)]:
        with pytest.raises(ValueError, match="'copy'"):
            load(static=STAYS.assign(y=label, copy=copy), label=["died", "y"])


def test_a_match_by_chance_is_let_through_unless_its_name_tells():
    stays = pd.DataFrame({"id": [1, 2, 3], "y": [0, 1, 0], "male": [0, 1, 0]})
    assert load(EVENTS[:6], static=stays, label="y").static_features == ["male"]
    with pytest.raises(ValueError, match="'expired'"):
        load(EVENTS[:6], static=stays.rename(columns={"male": "expired"}), label="y")


def test_a_measurement_with_the_labels_name_is_asked_about():
    labels = DIED.rename("hr")
    for events in (EVENTS, EVENTS.melt(["id", "hours"], var_name="name")):
        with pytest.raises(ValueError, match=r"'hr'.*label's name.*rename="):
            load(events, labels=labels)
        assert load(Table(events, rename={"hr": "pulse"}), labels=labels).features == ["pulse"]


def test_a_column_named_as_a_label_is_no_input_unasked():
    cohort = load(EVENTS.assign(SepsisLabel=0, off_label=1))
    assert cohort.features == ["hr", "off_label"]
    assert "named as a label, so no input: SepsisLabel" in cohort.report()
    with pytest.raises(ValueError, match=r"'outcome'.*label="):
        load(EVENTS.assign(outcome=0))
    for options in ({"features": ["hr", "died"]}, {"static": ["died"]}):
        with pytest.raises(ValueError, match="never an input"):
            load(EVENTS.assign(died=0), label="died", **options)


@pytest.mark.parametrize(
    "labels",
    [
        STAYS.died,
        STAYS.sample(frac=1, random_state=0).died,
        STAYS[STAYS.age > 40].died,
        STAYS.died[1:],
        DIED.rename_axis("patient_id"),
    ],
)
def test_row_numbers_are_not_stay_ids(labels):
    with pytest.raises(ValueError, match="index"):
        load(labels=labels)


def test_an_id_that_numbers_the_rows_is_not_the_stay():
    events = EVENTS.rename(columns={"id": "stay_id"}).assign(id=range(240))
    with pytest.raises(ValueError, match=r"'stay_id'.*stay="):
        load(events)
    assert len(load(events, stay="id", patient="stay_id")) == 240
    cohort = load(events, stay="stay_id")
    assert (len(cohort), cohort.features) == (120, ["hr"])


# Patients and identifiers


@pytest.mark.parametrize(
    "name",
    [
        *("person_id", "PersonID", "SUBJECT-ID", "subject", "patientId", "Patient.ID", "PAT_ID"),
        *("ptid", "MRN", "pat_mrn_id", "USUBJID", "uniquepid", "id_patient", "patient_number"),
        *("participant_id", "anon_patient_key", "Patientennummer"),
    ],
)
@pytest.mark.parametrize("table", ["source", "labels", "static"])
def test_the_patient_is_found_however_it_is_spelled(name, table):
    tables = {"source": EVENTS, "labels": STAYS[["id", "died"]], "static": STAYS[["id", "age"]]}
    tables[table] = tables[table].assign(**{name: tables[table].id // 2})
    cohort = load(**tables)
    assert_array_equal(cohort.patient_ids, IDS // 2)
    assert (cohort.features, cohort.static_features) == (["hr"], ["age"])


def test_patient_columns_must_agree():
    both = STAYS.assign(subject_id=IDS // 2, mrn=[f"M{i // 2}" for i in IDS])
    assert len(set(load(static=both).patient_ids)) == 61
    with pytest.raises(ValueError, match="patient="):
        load(static=both.assign(mrn=IDS // 3))
    assert len(set(load(static=both.assign(mrn=IDS // 3), patient="mrn").patient_ids)) == 41
    with pytest.raises(ValueError, match="agree"):
        load(EVENTS.assign(subject_id=EVENTS.id), static=both)


@pytest.mark.parametrize("name", ["hadm_id", "donor_id"])
def test_an_id_that_stays_share_may_be_the_patient(name):
    with pytest.raises(ValueError, match=f"patient='{name}'"):
        load(static=STAYS.assign(**{name: IDS // 2}))
    assert load(static=STAYS.assign(hospital_id=IDS % 3)).static_features == ["age", "died"]


@pytest.mark.parametrize("name", ["row_id", "RecordID", "rowid", "index", "cgid", "sample uuid"])
@pytest.mark.parametrize("rows", [2, 240])
@pytest.mark.parametrize("form", [int, float, "E{:05}".format])
def test_an_identifier_is_no_input_in_any_form_or_size(tmp_path, name, rows, form):
    events = EVENTS[:rows].assign(**{name: [form(i) for i in range(rows)]})
    static = STAYS[: rows // 2].assign(**{name: [form(i) for i in range(rows // 2)]})
    events.to_csv(tmp_path / "e.csv")
    events.to_parquet(tmp_path / "e.parquet")
    for source in (events, tmp_path / "e.csv", tmp_path / "e.parquet"):
        cohort = load(source, static=static)
        assert (cohort.features, cohort.static_features) == (["hr"], ["age", "died"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("account_no", IDS + 4000),
        ("vitalperiodicid", np.append(IDS[1:], 2) + 7000),
        ("fin", RNG.integers(10**8, 10**9, 120)),
        ("token", [f"a{i}" for i in IDS]),
    ],
)
def test_a_possible_identifier_is_asked_about(name, values):
    with pytest.raises(ValueError, match=f"'{name}'.*ignore="):
        load(static=STAYS.assign(**{name: values}))
    with pytest.raises(ValueError, match=f"'{name}'.*ignore="):
        load(EVENTS.assign(**{name: np.repeat(values, 2)}))


@pytest.mark.parametrize(
    "name",
    [
        *("total_fluid", "uric_acid", "UricAcid", "lipid", "opioid", "SID", "PT", "PAT"),
        *("PT_index", "cardiac_index", "patient_weight", "insulin_units"),
    ],
)
def test_a_measurement_is_never_dropped_for_its_name(name):
    cohort = load(EVENTS.assign(insulin=1.5, **{name: RNG.permutation(240) * 17}))
    assert cohort.features == ["hr", "insulin", name]


def test_a_measurement_named_like_an_id_is_asked_about():
    for events in (EVENTS.assign(sheath_ID=7.5), long(("hr", 80), ("sheath_ID", 7.5))):
        with pytest.raises(ValueError, match=r"numeric=\['sheath_ID'\]"):
            load(events)
        assert "sheath_ID" in load(Table(events, numeric="sheath_ID")).features


def test_a_copy_of_the_ids_and_a_duration_are_no_static_amounts():
    for column in (IDS, pd.to_timedelta(STAYS.age, "s")):
        with pytest.raises(ValueError, match=r"ignore=\['other'\]"):
            load(static=STAYS.assign(other=column))


def test_every_question_about_features_comes_at_once():
    rows = long(*[(f"mode {i}", "AC") for i in range(7)])
    with pytest.raises(ValueError, match=r"(?s)'mode 0'.*'mode 4'.*'mode 5', 'mode 6'"):
        load(rows)


def test_a_long_table_is_not_taken_for_a_wide_one():
    with pytest.raises(ValueError, match="feature= and value="):
        load(long((211, 80), (51, 120), columns=["itemid", "valuenum"]))


@pytest.mark.parametrize(
    "ids",
    [["1", "1,000"], ["1", "1.000"], ["1", "1.0"], ["1.1", "1.10"], ["a1", "A1"], ["0a", "a"]],
)
def test_ids_that_differ_as_text_stay_apart(ids):
    cohort = load({"id": ids, "hours": [1, 1], "hr": [60, 120]}, labels={ids[0]: 0, ids[1]: 1})
    found = zip(cohort.stay_ids.tolist(), cohort.x[:, 1, 0], cohort.y, strict=True)
    assert sorted(found) == sorted([(ids[0], 60, 0), (ids[1], 120, 1)])


@pytest.mark.parametrize("ids", [np.float32([2**24 + 2]), [2.0**60]])
def test_ids_that_a_float_has_rounded_are_refused(ids):
    with pytest.raises(ValueError, match="all its digits"):
        load({"id": ids, "hours": [1], "hr": [60]})


# What is never averaged together


@pytest.mark.parametrize("column", ["unit", "Units", "valueuom", "unit_source_value"])
def test_two_units_are_refused_or_converted(column):
    rows = long(
        ("T", 37, "°C"), ("T", 100.4, "F"), ("T", 36, "c"), columns=["name", "value", column]
    )
    with pytest.raises(ValueError, match=r"one unit.*convert="):
        load(rows)
    cohort = load(Table(rows, convert={("T", "F", "°C"): lambda f: (f - 32) / 1.8}))
    assert cohort.x[0, 0, 0] == pytest.approx(37)
    assert (cohort.units, "Converted 1 values" in cohort.report()) == ({"T": "°C"}, True)


def test_two_units_in_wide_static_and_separate_tables():
    wide = pd.DataFrame(
        {"id": [1, 2], "hours": 0, "weight": [70, 154], "weight_unit": ["kg", "lb"]}
    )
    for source in (wide, Table(wide, columns=["weight"]), [Table(wide[:1]), Table(wide[1:])]):
        with pytest.raises(ValueError, match="one unit"):
            load(source)
    with pytest.raises(ValueError, match="one unit"):
        load(static=wide)
    with pytest.raises(ValueError, match="unit='unit'"):
        load(wide.rename(columns={"weight_unit": "unit"}), features=["weight"])
    assert_allclose(load(Table(wide, convert={("weight", "lb", "kg"): 1 / 2.2})).x[:, 0, 0], 70)


def test_a_value_with_no_unit_must_fit_those_with_one():
    columns = ["name", "value", "unit"]
    rows = [("T", 37 + i / 10, "C") for i in range(9)]
    assert "with no unit" in load(long(*rows, ("T", 37.5, None), columns=columns)).report()
    with pytest.raises(ValueError, match="with no unit"):
        load(long(*rows, *[("T", 98.6, None)] * 9, columns=columns))


def test_like_refuses_another_unit():
    columns = ["name", "value", "unit"]
    train = load(long(("creatinine", 1, "mg/dL"), columns=columns))
    new = long(("creatinine", 88.4, "µmol/L"), columns=columns)
    with pytest.raises(ValueError, match="training cohort's unit"):
        load(new, like=train)
    converted = Table(new, convert={("creatinine", "umol/l", "mg/dl"): 1 / 88.4})
    assert_allclose(load(converted, like=train).x, train.x)


@pytest.mark.parametrize(
    ("first", "second"),
    [([5], [200]), (range(8), range(9, 17)), (RNG.normal(5, 1, 99), RNG.normal(7, 1, 99))],
)
def test_unlike_features_are_not_merged_by_letter_case(first, second):
    rows = long(*[("CO", v) for v in first], *[("Co", v) for v in second])
    for features in (None, ["CO"]):
        with pytest.raises(ValueError, match=r"features=.*rename="):
            load(rows, features=features)
    assert_allclose(
        load(rows, features=["CO", "Co"]).x[0, 0], [np.mean(first), np.mean(second)], 1e-6
    )
    assert_allclose(load(Table(rows, ignore="Co")).x[0, 0], np.mean(first), 1e-6)
    assert load(Table(rows, rename={"Co": "CO"})).features == ["CO"]


def test_features_charted_side_by_side_are_two():
    rows = EVENTS.assign(HR=RNG.normal(80, 9, 240)).melt(["id", "hours"], var_name="name")
    with pytest.raises(ValueError, match="letter case"):
        load(rows)


def test_like_spellings_merge_and_are_reported():
    rows = long(*zip(["HR"] * 60 + ["hr"] * 40, RNG.normal(80, 9, 100), strict=True))
    cohort = load(rows, static={"id": [1, 2, 3], "sex": ["F", "f", "F"]})
    assert cohort.x[0, 0] == pytest.approx(rows.value.mean())
    assert "Merged ['hr'] into the feature 'HR'" in cohort.report()
    assert "Merged ['f'] into the level 'F' of 'sex'" in cohort.report()


@pytest.mark.parametrize("values", [[1, 3], ["AC", "SIMV"], ["4 Spontaneously", "1 None"]])
def test_codes_and_words_are_asked_about(values):
    wide = pd.DataFrame({"id": 1, "hours": 0.5, "vent_mode": values, "hr": 80, "map": 70})
    for events in (wide, wide.melt(["id", "hours"], var_name="name")):
        with pytest.raises(ValueError, match=r"categorical=\['vent_mode'\]"):
            load(events)
    assert load(wide.astype({"vent_mode": "category"})).shape[2] == 4
    with pytest.raises(ValueError, match="ICUType"):
        load(static=STAYS.assign(ICUType=IDS % 4 + 1))


# like= and features=


def test_a_wide_table_must_have_what_is_asked_for():
    train = load(EVENTS.assign(sbp=120), static=STAYS)
    for options in ({"like": train}, {"features": ["hr", "sbp"]}):
        with pytest.raises(ValueError, match=r"absent=\['sbp'\]"):
            load(static=STAYS, **options)
        cohort = load(Table(EVENTS, absent="sbp"), static=STAYS, **options)
        assert np.isnan(cohort.x[..., 1]).all() and "Absent features: sbp" in cohort.report()
    with pytest.raises(ValueError, match="static="):
        load(EVENTS.assign(sbp=120), like=train)
    cohort = load(
        EVENTS.assign(sbp=120), static=Table(STAYS[["id", "died"]], absent="age"), like=train
    )
    assert_array_equal(cohort.static, np.column_stack([np.full(120, nan), STAYS.died]))


def test_a_long_tables_report_names_the_absent_and_the_unknown():
    report = load(long(("hr", 80), ("pulse", 70)), features=["hr", "sbp"]).report()
    assert "Absent features: sbp" in report and "Unknown features, left out: pulse" in report


def test_like_adds_no_static_variable():
    assert load(static=STAYS, like=load()).static is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "Expired"}, "positive"),
        ({"summed": ["urine"]}, "urine"),
        ({"source": Table(EVENTS, categorical="mode")}, "categorical.*mode"),
        ({"source": Table(EVENTS, ignore="notes")}, "ignore.*notes"),
        ({"source": Table(EVENTS, rename={"pulse": "HR"})}, "rename.*pulse"),
        ({"source": Table(EVENTS, missing={"sbp": 0})}, "missing.*sbp"),
        ({"source": Table(EVENTS, convert={("T", "F", "C"): 1})}, "convert.*T"),
        ({"source": Table(EVENTS, absent="sbp")}, "absent"),
        ({"source": Table(EVENTS, date_format="%d/%m/%Y")}, "date_format"),
        ({"source": Table(EVENTS, encoding="cp1252")}, "encoding"),
        ({"source": Table(EVENTS, sheet="a")}, "sheet"),
        ({"source": Table(EVENTS, filename="a")}, "filename"),
        ({"source": Table(EVENTS, decimal=",")}, "decimal"),
        ({"source": Table(EVENTS, per="hours")}, "per"),
        ({"source": Table(EVENTS, time="hours"), "time": "t"}, "own time"),
        ({"static": Table(STAYS, time_unit="days")}, "time_unit"),
        ({"static": Table(STAYS, unit="age")}, "unit"),
        ({"static": Table(STAYS, convert={("age", "", "months"): 12})}, "convert"),
        ({"source": Table(long(("hr", 80)), categorical="value")}, "categorical"),
        ({"static": STAYS.assign(id=IDS + 500), "labels": DIED}, "stay ids"),
    ],
)
def test_no_argument_is_ignored(options, message):
    with pytest.raises(ValueError, match=message):
        load(**options)


def test_like_does_not_overrule_an_argument_that_equals_the_default():
    train = load()
    assert load_events(EVENTS, like=train).shape == train.shape
    for name, value in [("window_minutes", 20), ("horizon_hours", 48), ("summed", ["hr"])]:
        with pytest.raises(ValueError, match=name):
            load_events(EVENTS, like=train, **{name: value})


@pytest.mark.parametrize(
    "name",
    [
        *("source", "stay", "time", "feature", "value", "window_minutes", "horizon_hours"),
        *("labels", "label", "positive", "static", "patient", "start", "features", "summed"),
        *("like", "max_gb"),
    ],
)
def test_a_wrong_type_is_named(name):
    with pytest.raises(TypeError, match=name):
        load(**{name: object()})


@pytest.mark.parametrize("name", [name for name in Table.__annotations__ if name[1:]][1:])
def test_a_wrong_type_in_a_table_is_named(name):
    with pytest.raises((TypeError, ValueError), match=name):
        Table(EVENTS, **{name: object()})


def test_the_report_gives_every_columns_role():
    events = EVENTS.assign(row_id=range(240), note="x", remarks="seen", stored="2024-03-01 10:00")
    cohort = load(Table(events, ignore="note"), static=STAYS.assign(mrn=IDS, sex="F"), label="died")
    assert cohort.roles == {
        "source": {
            "id": "stay",
            "hours": "time",
            "hr": "feature",
            "row_id": "identifier, so no input",
            "note": "ignored",
            "remarks": "free text, so no input",
            "stored": "times, so no input",
        },
        "static": {
            "id": "stay",
            "age": "static",
            "died": "label",
            "mrn": "patient",
            "sex": "static category",
        },
    }
    assert "    patient: mrn\n" in cohort.report()


# The same rules, whatever the shape of the table


LONG = EVENTS.melt(["id", "hours"], var_name="name")


@pytest.mark.parametrize("name", ["client_id", "study_id", "record_id"])
def test_a_shared_id_is_asked_about_in_a_table_that_is_read_in_part(name):
    stays = STAYS.assign(**{name: IDS // 2})
    for options in (
        {"source": LONG.assign(**{name: LONG.id // 2})},
        {"labels": stays, "label": "died"},
        {"static": Table(stays, columns=["age"])},
    ):
        with pytest.raises(ValueError, match=f"patient='{name}'"):
            load(**options)


def test_ids_that_count_from_0_do_not_shift_the_labels():
    frames = [rows[["hours", "hr"]] for _, rows in EVENTS.groupby("id")]
    for source, labels in [(EVENTS, STAYS.died.to_dict()), (Table(frames, filename="id"), DIED)]:
        with pytest.raises(ValueError, match="row numbers"):
            load(source, labels=labels)


def test_a_summed_copy_of_the_label_is_refused():
    rows = pd.concat([EVENTS, EVENTS[::2]]).assign(flag=lambda rows: rows.id.map(DIED))
    with pytest.raises(ValueError, match="never an input"):
        load(rows, labels=DIED, summed=["flag"])


def test_a_label_of_none_is_asked_about():
    labels = {"id": [1, 2, 3], "event": ["Sepsis", "None", "unknown"]}
    with pytest.raises(ValueError, match=r"missing=.*categorical="):
        load(labels=labels, positive="Sepsis")
    assert load(labels=Table(labels, categorical="event"), positive="Sepsis").y.tolist() == [1, 0]
    assert load(labels=Table(labels, missing="None"), positive="Sepsis").y.tolist() == [1]


@pytest.mark.parametrize("name", ["RESULT_UNITS_CD", "unit_concept_name", "ucum_code", "unit_temp"])
def test_a_column_of_units_counts_though_it_was_not_asked_for(name):
    wide = pd.DataFrame({"id": 1, "hours": 0.5, "temp": [37, 98.6], name: ["C", "F"]})
    for source in (
        Table(wide, columns=["temp"]),
        wide.melt(["id", "hours", name], var_name="name"),
    ):
        with pytest.raises(ValueError, match="unit"):
            load(source, features=["temp"])
    assert load(wide.assign(**{name: "C"}, unit=["MICU", "CCU"]), features=["temp"]).shape[2] == 1


def test_a_unit_of_care_is_no_unit_of_measurement():
    rows = long(
        ("hr", 80, "MICU", "bpm"),
        ("hr", 90, "CCU", "bpm"),
        columns=["name", "value", "unit", "uom"],
    )
    assert load(rows).units == {"hr": "bpm"}


def test_units_that_differ_in_letter_case_may_be_two():
    rows = long(("x", 2, "MU/L"), ("x", 2e9, "mU/L"), columns=["name", "value", "unit"])
    with pytest.raises(ValueError, match="one unit"):
        load(rows)
    assert load(Table(rows, convert={("x", "MU/L", "mU/L"): 1e9})).x[0, 0, 0] == 2e9
    with pytest.raises(ValueError, match="convert must name"):
        load(Table(rows[:1], convert={("x", "MU", "U/L"): 1e6}))


def test_a_static_variable_keeps_its_unit():
    stays = STAYS.assign(age_unit="years")
    train = load(static=Table(stays, columns=["age"]))
    assert (train.static_features, train.units) == (["age"], {"age": "years"})
    with pytest.raises(ValueError, match="one unit"):
        load(static=stays.assign(age_unit="days"), like=train)


def test_a_long_table_does_not_excuse_a_wide_ones_missing_column():
    labs = Table(long(("k", 4)))
    train = load([Table(EVENTS), labs])
    with pytest.raises(ValueError, match=r"absent=\['hr'\]"):
        load([Table(EVENTS.rename(columns={"hr": "pulse"})), labs], like=train)


def test_no_column_is_left_out_for_its_first_rows():
    for name, first in [("score", "2024-03-01"), ("pain_note", "none seen")]:
        with pytest.warns(UserWarning, match="text values"):
            assert name in load(EVENTS.assign(**{name: [first] * 9 + ["3"] * 231})).features
    with pytest.raises(ValueError, match="'pap'"):
        load(EVENTS.assign(pap="25/10/15"))
