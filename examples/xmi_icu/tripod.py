"""The TRIPOD checklist (2015): what a run can know, and what only its author can."""

from study import MAIN, Plan

AUTHOR = {
    "1, 2": "Title and abstract",
    "3a, 3b": "Background and objectives",
    "4a, 4b": "Study design, and the dates of accrual and follow-up",
    "5a, 5c": "Setting, centres and treatments",
    "6b, 7b": "Blinding when the outcome and the predictors were recorded",
    "8": "Why the sample is large enough",
    "14b": "Unadjusted associations, if wanted; this run computes none",
    "18": "Limitations",
    "19a, 19b, 20": "Interpretation and implications",
    "21, 22": "Availability of protocol and data, and funding",
}


def filled(results: dict, plan: Plan) -> list[tuple[str, str, str]]:
    """Item, topic, and this run's answer."""
    cohorts, budget = results["cohorts"], plan.budget
    main = next(iter(cohorts.values()))
    flow = " ".join(
        f"{name}: {c['stays_at_start']:,} stays, of which {c['stays']:,} stays of "
        f"{c['patients']:,} patients were eligible, and {c['events']:,} had the outcome."
        for name, c in cohorts.items()
    )
    excluded = " ".join(
        f"{name}: left out {'; '.join(c['excluded']) or 'no stays'}." for name, c in cohorts.items()
    )
    missing = sorted(entry["missing"] for entry in main["variables"].values())
    sizes = "; ".join(
        f"{task}: {entry['train']['events']:,} in {entry['train']['stays']:,} for training, "
        f"{entry['test']['events']:,} in {entry['test']['stays']:,} for testing"
        for task, entry in results["analyses"][MAIN].items()
    )
    shared = results.get("shared_variables")
    external = "No external validation was run."
    nomogram = "No nomogram was made."
    if shared:
        external = (
            f"Models were tuned and fitted again on the {len(shared)} shared variables, and "
            "applied unchanged to every eligible external stay."
        )
    if results["nomograms"]:
        nomogram = "The nomogram's model and its use are given in full under Nomogram."
    return [
        ("5b", "Eligibility", f"{excluded} A stay must also reach its cutoff."),
        ("6a", "Outcome", f"The cohort's label: {results['outcome']}."),
        (
            "7a, 10a",
            "Predictors",
            f"{len(main['variables'])} series and static columns, listed under Variables. "
            f"Table models read each series' {' and '.join(plan.statistics)} up to the cutoff; "
            "recurrent models read the 12 or 24 hours before it. Both read the statics.",
        ),
        (
            "9",
            "Missing data",
            "Median imputation and scaling, fitted inside each training fold. Recurrent models "
            "carry the last value forward, and are told which values were measured.",
        ),
        (
            "10b",
            "Model building",
            f"A fifth of the patients is held out (seed {budget.seed}). Settings maximise AUROC in "
            f"up to {budget.folds} stratified folds by patient. Classes have inverse-frequency "
            "weights. Only the nomogram selects predictors, by SHAP on the training stays.",
        ),
        ("10c, 12", "Validation", external),
        (
            "10d, 16",
            "Performance",
            "AUROC, average precision, Brier score, calibration and measures at a threshold, with "
            "95% intervals from 1,000 bootstrap resamples of patients. Comparisons are paired.",
        ),
        (
            "10e, 17",
            "Updating",
            "Recalibration and thresholds come from out-of-fold training predictions. Nothing was "
            "updated on test or external data.",
        ),
        ("11", "Risk groups", "None were made."),
        ("13a", "Participant flow", flow),
        (
            "13b, 13c",
            "Characteristics",
            f"See Variables. In the development data, a variable is missing for {missing[0]:.0%} "
            f"to {missing[-1]:.0%} of the stays.",
        ),
        ("14a", "Events", f"{sizes}."),
        ("15a, 15b", "Model", f"{nomogram} The other models' settings are in results.json."),
    ]
