"""Find a table in a spreadsheet."""

from collections.abc import Collection
from typing import Any

from keras_fglstm._extras import needs
from keras_fglstm.data.tables.frames import as_text
from keras_fglstm.data.tables.header import MAX_TITLE_ROWS, Selection


def read_sheet(
    path: str, sheet: str | None, selection: Selection, added: Collection[str]
) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows of the sheet named, or of the only one with the required columns."""
    with needs("tables"):
        from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            titles = book.sheet_names
            names = [name for name in titles if sheet in (None, name)]
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in names
            }
    except (CalamineError, OSError) as error:
        raise ValueError(
            f"The file is damaged, or is not a workbook ({error}). Received: source={path!r}."
        ) from error
    tables = {}
    for name, rows in sheets.items():
        top = [as_text(row, None).fill_null("").to_pylist() for row in rows[: MAX_TITLE_ROWS + 1]]
        if top:
            number = selection.find(top, added)
            tables[name] = top[number], rows[number + 1 :]
    fitting = [name for name, (cells, _) in tables.items() if not selection.lacks(cells, added)]
    if len(fitting) > 1 or not tables:
        raise ValueError(
            f"One sheet must hold the table. Received: sheet={sheet!r} and the sheets "
            f"{fitting or titles} in {path!r}. Name it with Table(source, sheet=...)."
        )
    return tables[next(iter(fitting or tables))]
