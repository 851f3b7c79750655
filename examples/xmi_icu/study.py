"""Run every analysis, and keep what the report needs."""

import hashlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import explanation
import joblib
import numpy as np
from catalog import MODELS, XMI, Budget
from experiment import Outcome, fold_count, tune_and_predict
from nomogram import Nomogram
from protocol import NotRunError, Stays, Task, assign, cutoffs, prepare, restrict

import keras_fglstm
from keras_fglstm.data import Cohort
from keras_fglstm.evaluation import compare, evaluate, evaluate_subgroups
from keras_fglstm.evaluation.curves import curves

MAIN, EXTERNAL, INTERNAL = "main", "external validation", "within the external data"
RECURRENT = ("LSTM", "GRU", "FGLSTM", "GRUD")


@dataclass(frozen=True)
class Plan:
    horizons: list[float]
    statistics: list[str]
    models: list[str]
    core: list[str]  # The models of the two analyses of the external data.
    quick: bool  # At all but the headline horizons, only the core models run.
    budget: Budget

    def tasks(self) -> list[Task]:
        return [Task(p, hours) for p in ("retrospective", "forward") for hours in self.horizons]

    def headlines(self) -> list[Task]:
        """The paper's main task, and the forward task that has seen the most."""
        return [Task("retrospective", min(self.horizons)), Task("forward", max(self.horizons))]


class Study:
    """Attributes: `results` is plain data, and `figures` holds parts of the page."""

    def __init__(self, cohort: Cohort, external: Cohort | None, plan: Plan, cache: Path) -> None:
        self.cohort, self.external, self.plan = cohort, external, plan
        self.results: dict = {"analyses": {MAIN: {}, EXTERNAL: {}, INTERNAL: {}}, "not_run": []}
        self.results |= {"subgroups": {}, "shap": {}, "nomograms": {}}
        self.figures: dict[tuple[str, str], str] = {}
        # A result is reused only for the same data, settings and code.
        self._tune = joblib.Memory(cache / _code_digest(), verbose=0).cache(tune_and_predict)

    def run(self) -> None:
        shared = None
        with self._noting(EXTERNAL):
            if self.external is None:
                raise NotRunError("no --external cohort was given.")
            shared = restrict(self.cohort, self.external), restrict(self.external, self.cohort)
            self.results["shared_variables"] = shared[0].features + shared[0].static_features
        self._analyse(MAIN, self.cohort)
        if shared is not None:
            self._analyse(EXTERNAL, *shared)
        if self.external is not None:
            with self._noting(INTERNAL):
                self._analyse(INTERNAL, self.external)

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        """Carry on past an analysis that cannot be done, and name it."""
        try:
            yield
        except (NotRunError, ModuleNotFoundError) as error:
            why = str(error)
            if isinstance(error, ModuleNotFoundError):
                why = f'It needs {error.name}. Run: pip install ".[all]"'
            self.results["not_run"].append({"what": what, "why": why})
            print(f"Not run: {what}: {why}", file=sys.stderr)

    def _analyse(self, analysis: str, cohort: Cohort, external: Cohort | None = None) -> None:
        if len(np.unique(cohort.patient_ids)) < 5:
            raise NotRunError("a test split needs at least five patients.")
        testing = is_test(cohort, self.plan.budget.seed)
        for task in self.plan.tasks():
            with self._noting(f"{analysis}, {task}"):
                stays = prepare(cohort, task, self.plan.statistics)
                train, held = stays[~testing[stays.rows]], {"test": stays[testing[stays.rows]]}
                if external is not None:
                    held["external"] = prepare(external, task, self.plan.statistics)
                entry = {key: part.counts() for key, part in {"train": train, **held}.items()}
                entry["cut_short"] = int((cutoffs(cohort, task) > cohort.shape[1]).sum())
                self.results["analyses"][analysis][str(task)] = entry | {"models": {}}
                self._task(analysis, task, train, held)

    def _task(self, analysis: str, task: Task, train: Stays, held: dict[str, Stays]) -> None:
        plan, entry = self.plan, self.results["analyses"][analysis][str(task)]
        entry["folds"] = fold_count(train, plan.budget)
        for key in list(held):
            with self._noting(f"{analysis}, {task}, {key} scores"):
                if not 0 < held[key].y.sum() < len(held[key]):
                    stays = held.pop(key)
                    raise NotRunError(f"{stays.y.sum()} of its {len(stays)} stays had the outcome.")
        headline = task in plan.headlines()
        outcomes: dict[str, Outcome] = {}
        for name in plan.models if analysis == MAIN and (headline or not plan.quick) else plan.core:
            with self._noting(f"{analysis}, {task}, {name}"):
                start = time.perf_counter()
                outcomes[name] = self._tune(name, train, held, plan.budget)
                entry["models"][name] = _scores(outcomes[name], held)
                seconds = time.perf_counter() - start
                print(f"{analysis}, {task}, {name}: {seconds:.1f} s", file=sys.stderr)

        if analysis == MAIN and headline and outcomes and "test" in held:
            shown = [name for name in outcomes if name in (XMI, "APACHE IV", *RECURRENT)]
            risks = {name: outcomes[name].risks["test"] for name in shown or outcomes}
            self.figures["curves", str(task)] = curves(held["test"].y == 1, risks)
        if XMI in outcomes:
            for name, outcome in outcomes.items():
                if name != XMI and (test := held.get("test")):
                    risks = outcome.risks["test"], outcomes[XMI].risks["test"]
                    gaps = compare(test.y, *risks, test.patients)
                    entry["models"][name]["auroc_minus_xmi"] = gaps["auroc"]
        self._explain(analysis, task, train, held, outcomes.get(XMI))

    def _explain(
        self, analysis: str, task: Task, train: Stays, held: dict[str, Stays], xmi: Outcome | None
    ) -> None:
        steps = {}
        if task in self.plan.headlines() and analysis == MAIN:
            steps = {"subgroups": self._subgroups, "SHAP": self._shap}
        if task in self.plan.headlines() and analysis == EXTERNAL and "external" in held:
            steps = {"subgroups": self._subgroups}
        # As in the paper, the nomogram suits the external cohort too, if there is one.
        drawn_from = EXTERNAL if "shared_variables" in self.results else MAIN
        if task.hours == max(self.plan.horizons) and analysis == drawn_from:
            steps["nomogram"] = self._nomogram
        for what, step in steps.items():
            with self._noting(f"{analysis}, {task}, {what}"):
                if xmi is None:
                    raise NotRunError(f"it needs {XMI}, which did not run.")
                step(task, train, held, xmi)

    def _subgroups(self, task: Task, train: Stays, held: dict[str, Stays], xmi: Outcome) -> None:
        key, cohort = ("external", self.external) if "external" in held else ("test", self.cohort)
        groupings = subgroups(cohort)
        if key not in held or not groupings:
            raise NotRunError("it needs test scores, and statics such as Sex=Female.")
        stays, found = held[key], {}
        for grouping, labels in groupings.items():
            result = evaluate_subgroups(stays.y, xmi.risks[key], labels[stays.rows], stays.patients)
            found |= {group or f"{grouping} unknown": entry for group, entry in result.items()}
        self.results["subgroups"].setdefault(str(task), {})[key] = found

    def _shap(self, task: Task, train: Stays, held: dict[str, Stays], xmi: Outcome) -> None:
        if "test" not in held:
            raise NotRunError("it needs test scores.")
        rng = np.random.default_rng(self.plan.budget.seed)
        plain = train, held["test"]
        versions = {"As trained": plain}
        versions["With noise added"] = tuple(explanation.with_noise(s, rng) for s in plain)
        panels = {}
        for title, (fitted, shown) in versions.items():
            model = MODELS[XMI].fit(xmi.settings, fitted, self.plan.budget)
            panels[title] = explanation.shap_values(model, shown), shown
        before, after = (explanation.importance(v, s.columns) for v, s in panels.values())
        top = [set(list(ranking)[: explanation.TOP]) for ranking in (before, after)]
        self.results["shap"][str(task)] = {
            "importance": before,
            "importance_with_noise": after,
            "noise_rank": list(after).index(explanation.NOISE) + 1,
            "top_features": len(top[0]),
            "top_features_kept": len(top[0] & top[1]),
        }
        caption = f"SHAP values of {XMI} on the test stays, {task}, before recalibration."
        self.figures["shap", str(task)] = explanation.beeswarms(panels, caption)

    def _nomogram(self, task: Task, train: Stays, held: dict[str, Stays], xmi: Outcome) -> None:
        model = MODELS[XMI].fit(xmi.settings, train, self.plan.budget)
        ranking = explanation.importance(explanation.shap_values(model, train), train.columns)
        features = [name for name, mean in ranking.items() if mean > 0][: explanation.TOP]
        if not features:
            raise NotRunError(f"{XMI} found no feature to split on.")
        nomogram = Nomogram(train, features)
        scores = {
            key: evaluate(stays.y, nomogram.risk(nomogram.points(stays).sum(1)), stays.patients)
            for key, stays in held.items()
        }
        self.results["nomograms"][str(task)] = nomogram.specification() | {"metrics": scores}
        self.figures["nomogram", str(task)] = nomogram.draw(
            "Read each value's points on the top line, add them up, and read the risk below the "
            "total. Take the median for a missing value, and the axis's end for one beyond it."
        )


def is_test(cohort: Cohort, seed: int) -> np.ndarray:
    """A fifth of the patients, the same at every horizon."""
    return assign(cohort.y, cohort.patient_ids, 5, seed) == 0


def subgroups(cohort: Cohort) -> dict[str, np.ndarray]:
    """Each stay's sex and ethnicity, from the static columns `variable=level`; '' if unknown."""
    groupings: dict[str, np.ndarray] = {}
    for i, name in enumerate(cohort.static_features):
        variable, _, level = name.partition("=")
        if level and variable.lower() in ("sex", "gender", "ethnicity", "race"):
            level = "Black/Hispanic" if level in ("Black", "Hispanic") else level  # As in Table S5.
            labels = groupings.setdefault(variable, np.full(len(cohort), "", object))
            labels[cohort.static[:, i] == 1] = f"{variable}: {level}"
    return groupings


def _scores(outcome: Outcome, held: dict[str, Stays]) -> dict:
    aurocs = outcome.fold_aurocs
    return {
        "settings": outcome.settings,
        "trials": [{"settings": settings, "auroc": score} for settings, score in outcome.trials],
        "validation_auroc": {"mean": np.mean(aurocs), "sd": np.std(aurocs, ddof=1)},
        "threshold": outcome.threshold,
        **{
            key: evaluate(stays.y, outcome.risks[key], stays.patients, threshold=outcome.threshold)
            for key, stays in held.items()
        },
    }


def _code_digest() -> str:
    fitted = ("catalog", "experiment", "networks", "protocol", "search", "tabular_layers")
    files = [Path(__file__).with_name(f"{name}.py") for name in fitted]
    files += sorted(Path(keras_fglstm.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
