"""One step given by name: a dict or a data frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_fglstm.data.categories import one_hot
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.tables.names import key
from keras_fglstm.data.tables.request import Request
from keras_fglstm.schema import Schema


def by_name(row: Any, schema: Schema, specs: list, keys: list[str]) -> Any:
    """A cohort of one step if any part of `row` has names, and otherwise `row` as it is."""
    parts = [row]
    if isinstance(row, dict) and {*row} == {*keys} and not {*keys} & {*schema.features}:
        parts = [row[key] for key in keys]
    elif isinstance(row, list | tuple) and len(row) == len(specs):
        parts = list(row)
    if not any(_names(part) or (isinstance(part, Mapping) and not part) for part in parts):
        return row
    sparse = any(isinstance(part, Mapping) for part in parts)
    for i, (part, spec) in enumerate(zip(parts, specs, strict=False)):
        if not (_names(part) or isinstance(part, Mapping)):  # an array beside a frame
            names = schema.features if spec.ndim > 2 else schema.static_features
            if np.shape(part)[1:] != (len(names),):
                raise ValueError(
                    f"The input {spec.name!r} needs names, or the columns {names} in order. "
                    f"Received: shape {np.shape(part)}."
                )
            parts[i] = dict(zip(names, np.asarray(part).T, strict=True))
    return _one_step(parts, schema, sparse)


def _names(part: Any) -> list[str]:
    """The names in a dict, or a pandas, Polars or Arrow table. Positions are no names."""
    names = part if isinstance(part, Mapping) else getattr(part, "column_names", None)
    names = list(getattr(part, "columns", ()) if names is None else names)
    return [] if names == [*range(len(names))] else names


def _one_step(parts: list[Any], schema: Schema, sparse: bool) -> Cohort:
    """A `sparse` step leaves out what was not measured, as a dict may and a table may not."""
    request = Request([*schema.features, *schema.static_features], trained=True)
    columns: dict[str, np.ndarray] = {}
    unknown = []
    for part in parts:
        for name in _names(part):
            if not (variable := request.find(str(name))):
                unknown.append(name)
                continue
            found = _columns(variable, np.atleast_1d(np.asarray(part[name])), request)
            if twice := [*found.keys() & columns.keys()]:
                raise ValueError(f"Each input needs one column. Received: several for {twice}.")
            columns |= found
    if unknown and len(columns) < len(request.inputs):  # else they are ids, times and the like
        raise ValueError(
            f"The model's inputs are {request.inputs}. Received: {unknown}, which it does not know."
        )
    if len(shapes := {values.shape for values in columns.values()} or {(1,)}) > 1:
        raise ValueError(f"Each name needs one value for each stay. Received: shapes {shapes}.")
    (shape,) = shapes
    if sparse:
        columns = {name: np.full(shape, np.nan) for name in schema.features} | columns
    features, statics = (
        [name for name in names if name in columns]
        for names in (schema.features, schema.static_features)
    )
    x, static = (np.reshape([columns[n] for n in ns], (-1, *shape)).T for ns in (features, statics))
    return Cohort(
        x[:, None],
        features,
        static=static if statics else None,
        static_features=statics,
        window_minutes=schema.window_minutes,
        summed=schema.summed,
    )


def _columns(variable: str, values: np.ndarray, request: Request) -> dict[str, np.ndarray]:
    if levels := request.levels(variable):
        keys = [None if value is None or value != value else key(value) for value in values]
        return dict(zip(levels.values(), one_hot(variable, keys, levels).values(), strict=True))
    try:
        return {variable: values.astype("float32")}
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{variable!r} needs numbers, with NaN or None where it was not measured. "
            f"Received: {values[:3].tolist()}."
        ) from error
