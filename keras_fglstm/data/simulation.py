"""A simulated cohort whose causes are known."""

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.outcomes import label_event

SIGNALS = ("trend", "level", "ordered")


def simulate(
    stays: int = 2000,
    steps: int = 48,
    features: int = 12,
    seed: int = 0,
    hours: float = 48,
    *,
    per_step: bool = False,
) -> Cohort:
    """Simulate sparse records with a binary outcome, which about one stay in five has.

    Four independent causes raise the risk, from the strongest to the weakest:

    - Feature 0, `trend`, rises. Each stay has its own baseline, so the last value says less.
    - Feature 1, `level`, is low throughout.
    - Feature 2, `ordered`, is measured often. Its values mean nothing.
    - The static variable `age` is high.

    The features `noise_3`, `noise_4` and so on, and the static `sex`, have no effect.
    `metadata["risk"]` is each stay's true probability, the best that any model can do.

    Args:
        stays: The number of stays. About one in ten is a patient's second.
        steps: The number of windows.
        features: The number of features. With fewer than three, the later causes are absent.
        seed: The same seed gives the same cohort.
        hours: The time that the steps span.
        per_step: Give whole stays of up to `steps`, labelled at each step by whether the outcome
            comes within an eighth of `hours`. Its hour is in `metadata["onset"]`, late in the stay,
            and `trend` climbs before it. `metadata["risk"]` is then the risk at admission.

    Returns:
        A cohort with `x` of shape `(stays, steps, features)`, `y` and `static`.
    """
    if min(stays, steps, features) < 1:
        raise ValueError(
            "A simulated cohort needs at least one stay, step and feature. "
            f"Received: stays={stays}, steps={steps}, features={features}."
        )
    rng = np.random.default_rng(seed)
    slope, level, concern, age = rng.standard_normal((4, stays))
    baseline = rng.standard_normal((stays, 1, features), np.float32)
    rate = np.tile(np.resize([0.5, 0.3, 0.2, 0.4, 0.1, 0.05], features), (stays, 1))
    logit = -2.8 + 2.2 * slope + 0.5 * age
    if features > 1:
        baseline[:, 0, 1] = level
        logit -= 1.3 * level
    if features > 2:
        rate[:, 2] = 1 / (1 + np.exp(1.4 - 1.2 * concern))
        logit += 1.0 * concern
    x = 0.4 * rng.standard_normal((stays, steps, features), np.float32) + baseline
    x[:, :, 0] += 1.5 * slope[:, None] * np.linspace(0, 1, steps)
    # Units differ by orders of magnitude, as those of real measurements do.
    scale = np.resize([12.0, 2.0, 0.5, 40.0, 0.05], features)
    x *= scale
    x += 7 * scale
    x[rng.random(x.shape, np.float32) >= rate[:, None]] = np.nan

    risk = 1 / (1 + np.exp(-logit))
    returning = (rng.random(stays) < 0.1) & (np.arange(stays) % 2 == 1)
    patient = np.cumsum(~returning)
    female = (rng.random(stays + 1) < 0.5)[patient]
    outcome, metadata, lengths = rng.random(stays) < risk, {"risk": risk}, None
    if per_step:
        lengths = rng.integers(1 + steps // 3, 1 + steps, stays)
        onset = np.where(outcome, lengths * rng.uniform(0.7, 1, stays), np.nan)  # in steps
        nearness = 1 - 4 * (onset[:, None] - np.arange(steps)) / steps
        x[:, :, 0] += 3 * scale[0] * np.nan_to_num(nearness).clip(0, 1)
        metadata["onset"] = onset * hours / steps
    cohort = Cohort(
        x,
        [SIGNALS[i] if i < len(SIGNALS) else f"noise_{i}" for i in range(features)],
        np.arange(1, stays + 1),
        lengths=lengths,
        y=outcome,
        label_names=["outcome"],
        static=np.column_stack([np.clip(64 + 12 * age, 18, 100).round(), female, ~female]),
        static_features=["age", "sex=F", "sex=M"],
        patient_ids=patient,
        metadata=metadata,
        window_minutes=hours * 60 / steps,
        horizon_hours=None if per_step else hours,
    )
    return label_event(cohort, metadata["onset"], hours / 8) if per_step else cohort
