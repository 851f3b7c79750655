"""Give a cohort the columns of a model's schema, by name."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import numpy as np

from keras_fglstm.data import shift
from keras_fglstm.data.arguments import list_of_names
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.profile import has_names
from keras_fglstm.data.tables.names import key, unit_key
from keras_fglstm.data.tables.request import Request
from keras_fglstm.schema import Schema


class Matcher:
    """Puts cohorts in the order of a schema, and refuses those that the model would misread.

    Args:
        schema: The model's, or None if it reads columns by position.
        absent: The inputs that the data is known to lack. They count as never measured.
        accept_shift: True, or the inputs whose values may lie far from the training range.
    """

    def __init__(self, schema: Schema | None, absent: Any = (), accept_shift: Any = False) -> None:
        self.schema = schema or Schema()
        features, statics = self.schema.features, self.schema.static_features
        self._absent = self._known("absent", absent)
        if not isinstance(accept_shift, bool):
            accept_shift = self._known("accept_shift", accept_shift)
        self._ranges = shift.Ranges(features, self.schema.ranges, accept_shift)
        self._static_ranges = shift.Ranges(statics, self.schema.static_ranges, accept_shift)

    def __call__(self, cohort: Cohort) -> Cohort:
        """The cohort with the schema's columns. It copies no tensor."""
        schema, result = self.schema, cohort[:]
        if schema.features and has_names(cohort):
            self._check_meaning(cohort)
            if cohort.features != schema.features:
                columns = self._columns(schema.features, cohort.features, "features")
                result = cohort.map_columns(partial(_taken, columns=columns), schema.features)
        elif schema.features and cohort.shape[2] != len(schema.features):
            raise ValueError(
                f"Columns without names must be the model's {len(schema.features)} features, in "
                f"order: {schema.features}. Received: width={cohort.shape[2]}."
            )
        if schema.static_features and (cohort.static is None or cohort.static_features):
            self._check_units(cohort, schema.static_features)
            static = np.zeros((len(cohort), 0), "f") if cohort.static is None else cohort.static
            given = cohort.static_features if cohort.static is not None else []
            columns = self._columns(schema.static_features, given, "static variables")
            result.static, result.static_features = _taken(static, columns), schema.static_features
        shift.refuse(self.shifted(result))
        return result

    def shifted(self, cohort: Cohort) -> dict[str, str]:
        """What is wrong with each shifted input of a cohort that has the schema's columns."""
        patients = cohort.patient_ids
        faults: dict[str, str] = {}
        if self._ranges and len(cohort) >= shift.FEW:
            faults |= self._ranges.shifted(_patient_means(cohort.chunks(), patients))
        if (static := cohort.static) is not None and len(cohort) >= shift.FEW:
            faults |= self._static_ranges.shifted(_patient_means([static[:, None]], patients))
        return faults

    def check_rows(self, step: np.ndarray | None, static: np.ndarray | None) -> None:
        """Refuse a shift in one step, `(patients, features)`, or in the patients' statics."""
        for ranges, rows in ((self._ranges, step), (self._static_ranges, static)):
            if rows is not None:
                shift.refuse(ranges.shifted(rows))

    def _known(self, argument: str, names: Any) -> set[str]:
        inputs, known = [*self.schema.features, *self.schema.static_features], set()
        request = Request(inputs, trained=True)
        for name in list_of_names(argument, names):
            if not (variable := request.find(name)):
                raise ValueError(
                    f"{argument} must name inputs of the model: {inputs}. Received: {name!r}."
                )
            known |= {variable, *request.levels(variable).values()}
        return known

    def _check_meaning(self, cohort: Cohort) -> None:
        schema = self.schema
        if not np.isclose(cohort.window_minutes, schema.window_minutes):
            raise ValueError(
                f"The model was trained on windows of {schema.window_minutes:g} minutes. Received: "
                f"window_minutes={cohort.window_minutes:g}. Load the data with like=model."
            )
        shared = {*map(key, cohort.features)} & {*map(key, schema.features)}
        if shared & ({*map(key, cohort.summed)} ^ {*map(key, schema.summed)}):
            raise ValueError(
                f"The model was trained with summed={schema.summed}, and other features averaged. "
                f"Received: summed={cohort.summed}. Load the data with like=model."
            )
        self._check_units(cohort, schema.features)

    def _check_units(self, cohort: Cohort, names: Collection[str]) -> None:
        stated = {key(name): unit for name, unit in cohort.units.items()}
        for name, unit in self.schema.units.items():
            found = cohort.units.get(name) or stated.get(key(name), unit)
            if name in names and unit_key(found) != unit_key(unit):
                raise ValueError(
                    f"The model was trained with {name!r} in the unit {unit!r}. Received: "
                    f"{found!r}. Convert it, with Table(source, convert=...) for a table."
                )

    def _columns(self, wanted: list[str], given: list[str], kind: str) -> list[int | list[int]]:
        """Each wanted column's position. For one that is not given, those of its other levels."""
        request = Request(wanted, trained=True)
        found = [n if n in wanted else request.find(n) for n in given]
        # A spelling stands in for a name only if that name is not there itself.
        found = [f if f == n or f not in given else None for f, n in zip(found, given, strict=True)]
        if twice := [name for name, count in Counter(found).items() if name and count > 1]:
            raise ValueError(f"Each input needs one column. Received: several for {twice}.")
        columns: list[int | list[int]] = []
        lacking = []
        for name in wanted:
            variable, sign, _ = name.partition("=")
            levels = [
                i for i, n in enumerate(given) if sign and key(n).startswith(key(variable) + sign)
            ]
            columns.append(found.index(name) if name in found else levels)
            if name not in found and not levels and name not in self._absent:
                lacking.append(name)
        if lacking:
            others = [n for n, f in zip(given, found, strict=True) if f not in wanted]
            raise ValueError(
                f"The model needs all of its {kind}. Received: none for {lacking}"
                + (f", beside {others}, which it does not know" if others else "")
                + ". Load the data with like=model, or if they were never measured, pass "
                f"absent={lacking}."
            )
        return columns


def _taken(values: np.ndarray, columns: list[int | list[int]]) -> np.ndarray:
    """A level that is not given is 0 where another level is known. All else is unknown."""
    present = [column if isinstance(column, int) else 0 for column in columns]
    shape = (*values.shape[:-1], len(columns))
    result = values.take(present, axis=-1) if values.shape[-1] else np.empty(shape, "float32")
    for i, column in enumerate(columns):
        if isinstance(column, list):
            result[..., i] = np.where(np.isnan(values[..., column]).all(axis=-1), np.nan, 0)
    return result


def _patient_means(chunks: Iterable[np.ndarray], patients: np.ndarray) -> np.ndarray:
    """`(patients, columns)`, from each patient's first stay."""
    means = []
    for x in chunks:
        with np.errstate(invalid="ignore"):
            total = np.einsum("stc->sc", np.fmax(x, 0) + np.fmin(x, 0))  # faster than nansum
            means.append(total / np.einsum("stc->sc", (x == x).astype("float32")))
    return np.concatenate(means)[np.unique(patients, return_index=True)[1]]
