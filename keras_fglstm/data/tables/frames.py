"""Take the columns of a table in memory as Arrow arrays."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def columns_of(frame: Any, names: Collection[str] | None, where: str) -> list[tuple[Any, Any]]:
    """Each column's name and cells. `names` are those of an array's columns."""
    if hasattr(frame, "collect"):  # a lazy Polars frame
        frame = frame.collect()
    if isinstance(frame, np.ndarray):
        if frame.ndim != 2 or frame.shape[1] != len(names or ()):
            raise ValueError(
                "An array needs a name for each column, as in Table(arrays, columns=['hours', "
                f"'hr'], filename='id'). Received: shape={frame.shape} and columns={names} for "
                f"{where}. If its rows are already windows, use Cohort(arrays)."
            )
        return [*zip(names or (), frame.T, strict=True)]
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas
        index = [name for name in frame.index.names if name and name not in frame.columns]
        return [*(frame.reset_index(index) if index else frame).items()]
    if isinstance(frame, Mapping):
        return [*frame.items()]
    if hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "to_frame"):
        table = pa.table(frame)
        return [*zip(table.column_names, table.columns, strict=True)]
    raise TypeError(
        "A table must be a path, a glob, a pandas, Polars or Arrow table, a dictionary of columns, "
        f"or a list of one of those kinds. Received: {type(frame).__name__}, in {where}."
    )


def as_arrow(name: str, values: Any, decimal: str | None) -> Any:
    """One column. Python objects of mixed or unusual kinds become their text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        raise TypeError(f"A column must be a list or an array. Received: {name}={values!r:.60}.")
    kind = getattr(values, "dtype", object)
    if str(getattr(getattr(kind, "categories", None), "dtype", "")).startswith("interval"):
        values = getattr(values, "cat", values).rename_categories(str)  # from pandas.cut
    elif str(kind).startswith("Sparse") or (
        isinstance(kind, np.dtype) and hasattr(values, "index")
    ):
        values = np.asarray(values)
    if str(kind).endswith(("[m]", "[h]", "[W]", "timedelta64[D]")):  # units that Arrow lacks
        values = values.astype(f"{values.dtype.kind}8[s]")
    if str(getattr(values, "dtype", "object")) != "object":
        return pa.array(values)
    values = values.tolist() if hasattr(values, "tolist") else values
    kinds = {*map(type, values)} - {type(None)}
    if kinds in ({float}, {str}) or (kinds == {int} and all(abs(v or 0) < 2**63 for v in values)):
        return pa.array(values)
    return as_text(values, decimal)


def as_text(values: Iterable[Any], decimal: str | None) -> Any:
    """Python values as the text that a CSV file with this decimal mark would hold."""

    def text(value: Any) -> str | None:
        if not isinstance(value, float | np.floating):
            return None if value is None else str(value) or None
        if value.is_integer() and abs(float(value)) < 2**53:
            return str(int(value))
        return str(value).replace(".", decimal or ".")

    return pa.array([*map(text, values)], pa.string())
