"""The inputs that `like=` or `features=` asks for, and which of them a name in a table is."""

from collections import defaultdict
from collections.abc import Sequence

from keras_fglstm.data.tables.names import key


class Request:
    """Named inputs. One such as `mode=AC` may be a level of the category `mode`.

    Args:
        inputs: The names, in order.
        trained: Whether they are a training cohort's, which settles what each of them is.
    """

    def __init__(self, inputs: Sequence[str], trained: bool) -> None:
        self.inputs, self.trained = list(inputs), trained
        self._levels: dict[str, dict[str, str]] = defaultdict(dict)
        for name in inputs:
            for at in (i for i, character in enumerate(name) if character == "="):
                self._levels[name[:at]][key(name[at + 1 :])] = name
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys([*inputs, *self._levels]):
            self._spellings[key(name)].append(name)

    def find(self, name: str) -> str | None:
        """The variable that this name in a table stands for, if it was asked for."""
        spellings = self._spellings.get(key(name), [])
        if len(spellings) > 1 and name not in spellings:
            raise ValueError(
                f"A name must be one feature's. Received: {name!r}, which may be any of "
                f"{spellings}. Say which with Table(source, rename={{{name!r}: ...}})."
            )
        return name if name in spellings else next(iter(spellings), None)

    def levels(self, variable: str) -> dict[str, str]:
        """The input for each level, by `key` of the level. Empty unless it is a category."""
        return {} if variable in self.inputs else self._levels.get(variable, {})

    def lacking(self, variables: Sequence[str]) -> list[str]:
        """The inputs that none of these variables gives."""
        given = {*variables, *(n for variable in variables for n in self.levels(variable).values())}
        return [name for name in self.inputs if name not in given]
