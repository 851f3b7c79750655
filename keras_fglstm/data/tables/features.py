"""Turn series into the tensor's features, and send their events to the windows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from keras_fglstm.data.categories import level_name
from keras_fglstm.data.layout import Layout
from keras_fglstm.data.tables import merging, names, roles
from keras_fglstm.data.tables.measurements import Events, Measurements
from keras_fglstm.data.tables.request import Request
from keras_fglstm.data.tables.scratch import Scratch, Stored, drained
from keras_fglstm.data.tables.series import Series
from keras_fglstm.data.tables.sheet import Report
from keras_fglstm.data.tables.statics import check_levels, count_text, merge_levels
from keras_fglstm.data.windows import Windows

# Text that stands for a result that is not there, and so is no sign of a category.
FAILED = r"(?i)err|fail|invalid|h(a?)emoly|clot|cancel|pend|comment|note|qns|unable|not |^\W*$|^#"
MANY_TEXTS = 20
MAX_QUESTIONS = 5


class Features:
    """The features that some measurements give.

    Attributes:
        names: The tensor's features, in order.
        units: Those that are known.
        variables: The series of each variable. A category is one variable of several features.
    """

    def __init__(
        self, measurements: Measurements, request: Request | None, layout: Layout, report: Report
    ) -> None:
        self._measurements, self._request, self._report = measurements, request, report
        self._layout = layout
        self.variables = self._group([s for s in measurements.series if s.role in roles.INPUTS])
        self.units = dict(layout.like.units) if layout.like is not None else {}
        for name in {*layout.summed} & {*self.variables}:
            for series in self.variables[name]:
                series.dosed = series.sheet.options.end is not None
        live = {name: [s for s in group if s.events] for name, group in self.variables.items()}
        self._samples = self._gather(live)
        self._levels: dict[str, dict[str, str]] = {}
        questions = {}
        for name, group in self.variables.items():
            try:
                self._check(name, group, live[name])
            except ValueError as error:
                questions[name] = str(error)
        if questions:  # all at once, since a large table takes long to read again
            more = [*questions][MAX_QUESTIONS:]
            rest = [f"The same must be settled for {more[:100]}."] * bool(more)
            raise ValueError("\n".join([*questions.values()][:MAX_QUESTIONS] + rest))
        if request is None:
            # Only measurements that reach the tensor add a long table's feature.
            chosen = [n for n, group in self.variables.items() if live[n] or group[0].wide]
        else:
            chosen = request.inputs
        self.names = [
            feature
            for name in chosen
            for feature in (self._levels[name].values() if name in self._levels else [name])
        ]
        if twice := [name for name, n in Counter(self.names).items() if n > 1]:
            raise ValueError(f"Each feature needs its own name. Received: {twice} twice.")

    def fill(self, windows: Windows, scratch: Scratch) -> None:
        position = {name: i for i, name in enumerate(self.names)}
        feature = np.full(len(self._measurements.series), -1, np.int32)
        levels: dict[int, np.ndarray] = {}
        changes: dict[int, merging.Conversion] = {}
        for name, group in self.variables.items():
            known = {level: position[title] for level, title in self._levels.get(name, {}).items()}
            if windows.summed[[*known.values()]].any():
                raise ValueError(f"A category cannot be summed. Received: {name!r} in summed=.")
            if known:
                windows.add_category([*known.values()])
            for series in (series for series in group if series.events):
                feature[series.number] = position.get(name, next(iter(known.values()), -1))
                if known:
                    found = [known.get(names.key(level), -1) for level in series.levels]
                    levels[series.number] = np.array(found)
                elif change := self._change(name, series):
                    changes[series.number] = change

        def add(stored: Stored) -> None:
            stay, hours, series, value, end = Measurements.read(stored)
            column = feature.take(series)
            value = value.copy() if levels or changes else value
            for number, change in changes.items():
                rows = np.flatnonzero(series == number)
                value[rows] = change(value[rows].astype(float))
            for number, columns in levels.items():
                rows = np.flatnonzero(series == number)
                level = columns[value[rows].astype(int)]
                # A level that was not asked for still shows that the others did not hold.
                column[rows], value[rows] = np.where(level < 0, column[rows], level), level >= 0
            if end is None:
                windows.add(stay, hours, column, value)
            else:
                windows.add_intervals(stay, hours, end, column, value)

        list(scratch.map(add, drained(self._measurements.stored)))

    def _group(self, inputs: list[Series]) -> dict[str, list[Series]]:
        """Tables keep their order, as do a wide table's columns. A long one's names are sorted."""
        usual = names.usual_spellings((series.name, series.events) for series in inputs)
        tables = list(dict.fromkeys(series.sheet for series in inputs))

        def variable(series: Series) -> str:
            asked = self._request and self._request.find(series.name)
            return asked or usual[names.key(series.name)]

        def place(series: Series) -> tuple:
            own = (series.number,) if series.wide else names.natural_order(variable(series))
            return tables.index(series.sheet), own

        groups = defaultdict(list)
        for series in sorted(inputs, key=place):
            groups[variable(series)].append(series)
        return dict(groups)

    def _gather(self, live: dict[str, list[Series]]) -> dict[Series, Events]:
        """The events, converted, of those series whose values have a question to answer."""
        asked = {
            s for group in live.values() for pair in merging.need_comparing(group) for s in pair
        }
        asked |= {
            series
            for group in live.values()
            for series in group
            if series.role == roles.CATEGORY or names.may_be_codes(series.name)
        }
        if not asked:
            return {}
        batches = [*self._measurements.of([series.number for series in asked])]
        stay, hours, number, value = (np.concatenate([b[i] for b in batches]) for i in range(4))
        order = np.argsort(number, kind="stable")
        edges = np.cumsum([0, *np.bincount(number, minlength=len(self._measurements.series))])
        samples = {}
        for series in asked:
            rows = order[edges[series.number] : edges[series.number + 1]]
            change = merging.conversion(series)[1] or np.asarray
            samples[series] = Events(stay[rows], hours[rows], number[rows], change(value[rows]))
        return samples

    def _check(self, name: str, group: Sequence[Series], live: Sequence[Series]) -> None:
        sheet, report = group[0].sheet, self._report
        if len({series.role == roles.CATEGORY for series in group}) > 1:
            raise roles.doubt(sheet, name, "is a category in only some tables", "categorical")
        rates = {series.sheet.options.end is not None for series in live}
        if len(rates) > 1 and name not in self._layout.summed:
            grounds = "has both rates and single values (use summed= to add both up as amounts)"
            raise roles.doubt(sheet, name, grounds)
        if others := sorted({series.name for series in live} - {name}):
            report.notes.append(f"Merged {others} into the feature {name!r}.")
        if group[0].role == roles.CATEGORY:
            self._levels[name] = self._find_levels(name, live)
            return
        self._check_text(name, group)
        for one, other in merging.need_comparing(live):
            merging.check_alike(one, other, self._samples[one], self._samples[other])
        for series in live:
            if series.role == roles.UNSTATED and names.may_be_codes(series.name):
                roles.check_codes(series.sheet, series.name, self._samples[series].value)
        if unit := merging.one_unit(name, live, self.units.get(name), report):
            self.units[name] = unit

    def _check_text(self, name: str, group: Sequence[Series]) -> None:
        texts = sum((series.texts for series in group), Counter[str]())
        words = Counter({text: n for text, n in texts.items() if not re.search(FAILED, text)})
        numbers = sum(series.events for series in group)
        unstated = group[0].role == roles.UNSTATED
        if words.total() > numbers and ((unstated and not numbers) or words.total() >= MANY_TEXTS):
            grounds = f"holds text such as {[text[:30] for text, _ in words.most_common(3)]}"
            if group[0].wide:
                grounds += " (for a long table, name its columns with feature= and value=)"
            raise roles.doubt(group[0].sheet, group[0].name, grounds, "categorical")
        count_text(self._report, name, texts, sum(series.bounds for series in group))

    def _find_levels(self, name: str, live: Sequence[Series]) -> dict[str, str]:
        """A category's features, by `key` of their level."""
        counts = [
            (series.levels[number] or "", int(n))
            for series in live
            for number, n in enumerate(np.bincount(self._samples[series].value.astype(int)))
            if n
        ]
        usual = merge_levels(self._report, name, counts)
        if self._request and (known := self._request.levels(name)):
            unknown = sum(n for level, n in counts if names.key(level) not in known)
            self._report.dropped[f"levels of {name!r} that were not asked for"] += unknown
            return known
        if live:
            check_levels(live[0].sheet, name, [*usual.values()])
        return {level: level_name(name, spelled) for level, spelled in usual.items()}

    def _change(self, name: str, series: Series) -> merging.Conversion | None:
        """What to do to a series' values: convert their unit, and make a summed rate hourly."""
        convert, options = merging.conversion(series)[1], series.sheet.options
        if not series.dosed:
            return convert
        if options.per is None:
            raise ValueError(
                f"Summing a rate needs its unit of time. Received: {name!r} in summed=, from "
                f"{series.sheet.where}. Give it, as in Table(source, per='hours')."
            )
        series.sheet.used.add("per")
        hourly = 3600 / names.SECONDS[options.per]
        return lambda values: hourly * (convert(values) if convert else values)
