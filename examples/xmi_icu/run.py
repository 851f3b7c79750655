"""The XMI-ICU study: boosted trees on summaries against recurrent networks, by horizon.

python examples/xmi_icu/run.py --data EICU_DIR --external MIMIC4_DIR --out OUT --quick

A cohort is a folder of eICU, MIMIC-IV or Challenge 2012, or a file from `Cohort.save`.
"""

import argparse
import json
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path

import description
import numpy as np
import study_report
from catalog import MODELS, XMI, Budget
from protocol import NotRunError
from study import MAIN, Plan, Study, is_test

from keras_fglstm.data import Cohort, load_eicu, load_mimic4, load_physionet2012

QUICK = Budget(trials=8, baseline_trials=2, network_trials=1, epochs=30, patience=4)
CORE = [XMI, "Logistic regression", "FGLSTM"]


def load(path: Path, options: argparse.Namespace) -> tuple[str, Cohort]:
    """Recognise the data by their files."""
    if path.is_file():
        return path.stem, checked(Cohort.load(path), path)
    files = {file.name.lower().partition(".")[0] for file in path.glob("*")}
    arguments = {"stays": "all" if options.all_stays else "mi", "horizon_hours": 24 * options.days}
    if "patient" in files:
        return "eICU", load_eicu(path, **arguments)
    if files & {"icu", "icustays"}:
        return "MIMIC-IV", load_mimic4(path, **arguments)
    if sets := "".join(letter for letter in "ab" if f"set-{letter}" in files):
        cohort = load_physionet2012(path, sets, window_minutes=60, plausible=True)
        male = cohort.static_features.index("Gender")
        cohort.static = np.column_stack([cohort.static, 1 - cohort.static[:, male]])
        cohort.static_features[male] = "Sex=Male"
        cohort.static_features.append("Sex=Female")
        return "Challenge 2012", checked(cohort, path)
    raise FileNotFoundError(
        "A cohort is a folder of eICU (patient.csv.gz), MIMIC-IV (icu/) or Challenge 2012 "
        f"(set-a/), or a file from Cohort.save. Received: {str(path)!r}."
    )


def checked(cohort: Cohort, path: Path) -> Cohort:
    if cohort.y is None or cohort.y.ndim != 1 or not np.isin(cohort.y, [0, 1]).all():
        raise ValueError(
            f"The study needs one label of 0 or 1 for each stay. Received: {str(path)!r}, "
            f"with y={cohort.y!r}."
        )
    return cohort


def plain(value):
    """Strict JSON: estimates by field name, and null for what is not finite."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the development cohort")
    add("--external", type=Path, help="a second cohort, for external validation")
    add("--out", type=Path, required=True, help="folder for report.html and results.json")
    add("--quick", action="store_true", help="few trials and epochs")
    add("--all-stays", action="store_true", help="not only heart attacks")
    add("--days", type=int, default=14, help="how much of an eICU or MIMIC-IV stay to read")
    add("--horizons", type=float, nargs="+", default=[6, 12, 18, 24], metavar="HOURS")
    names = {"nargs": "+", "choices": list(MODELS), "metavar": "NAME"}
    add("--models", **names, default=list(MODELS), help=f"any of: {', '.join(MODELS)}")
    add("--core", **names, help=f"models for the external cohort (default: {', '.join(CORE)})")
    # No "count": counted back from discharge, it would give away the length of the stay.
    statistics = ["mean", "sd", "min", "max", "first", "last"]
    add("--statistics", nargs="+", choices=statistics, default=statistics[:2])
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if min(options.horizons) < 1 or options.days < 1 or options.seed < 0:
        parser.error("--horizons and --days must be at least 1, and --seed at least 0.")
    if options.external and options.external.resolve() == options.data.resolve():
        parser.error("--external must be other data than --data.")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    core = options.core or [name for name in CORE if name in options.models] or options.models
    plan = Plan(
        sorted(set(options.horizons)),
        list(dict.fromkeys(options.statistics)),
        list(dict.fromkeys(options.models + core)),
        list(dict.fromkeys(core)),
        options.quick,
        replace(QUICK if options.quick else Budget(), seed=options.seed),
    )
    try:
        name, cohort = load(options.data, options)
        cohorts, external = {name: cohort}, None
        if options.external:
            other, external = load(options.external, options)
            cohorts[other if other != name else f"{other} (external)"] = external
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    study = Study(cohort, external, plan, options.out / "cache")
    try:
        study.run()
    except NotRunError as error:
        sys.exit(f"The study cannot run: {error}")
    results = study.results
    results["outcome"] = ", ".join(cohort.label_names) or "unnamed"
    results["cohorts"] = {name: description.describe(each) for name, each in cohorts.items()}
    results["plan"] = asdict(plan)
    (options.out / "results.json").write_text(json.dumps(plain(results), indent=1))

    testing = is_test(cohort, options.seed)
    compared = cohorts if external else {"Training": cohort[~testing], "Test": cohort[testing]}
    study_report.write(options.out / "report.html", study, compared)
    print(f"Wrote {options.out / 'report.html'} and results.json.")
    if not any(entry["models"] for entry in results["analyses"][MAIN].values()):
        sys.exit("No model could be trained. The report says why, under 'Not run'.")


if __name__ == "__main__":
    main()
