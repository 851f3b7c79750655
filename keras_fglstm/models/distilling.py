"""Give the recommended model a member that imitates boosted trees.

Trees and networks make different errors, so their mean beats either. A dense network that has
learned the trees' logits keeps that gain, and unlike trees it is smooth, so it streams, exports,
fine-tunes and has attributions like any other member.
"""

import functools
import math

import keras
import numpy as np
from keras import ops

from keras_fglstm.data import splitting
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.steps import gather, step_numbers
from keras_fglstm.layers.curves import Curves
from keras_fglstm.layers.ensemble import MeanLogit
from keras_fglstm.layers.scaling import ColumnScaling
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.models.boosting import FOLDS
from keras_fglstm.models.building import compiled, joined
from keras_fglstm.models.continuing import optimizer_like
from keras_fglstm.models.ensemble import CONTEXT, MEAN, SUMMARIES, trends_of
from keras_fglstm.models.prediction import in_batches
from keras_fglstm.models.targets import Target
from keras_fglstm.models.trees import DIVISIONS, Rows, by_output, fit_trees
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.trends import Trends

VOTES = 1.5  # of the new member, for each of the networks
MANY_STAYS = 10_000  # from which networks learn labels at each step as well as the trees do
FEWEST_PATIENTS, MOST_OUTPUTS = 200, 32  # outside these, the networks stay alone
MOST_CELLS = 50_000_000  # of the trees' table. A larger one is sampled
LESSONS, LESSONS_A_ROW = 150_000, 20  # a smaller table is filled up with made-up rows
SWAPPED = 0.3  # the share of features that a made-up row takes from another
BATCH, PASSES = 256, 4
FEW_COLUMNS = 100  # up to which the new member gets a second layer, and twice the passes and votes
# The summaries whose differences the trees get too, since they cannot subtract. In `Summaries`,
# last less first and recent mean less mean. In `Trends`, last less recent mean, and that less mean.
DIFFERENCES = {False: ((5, 4), (6, 0)), True: ((0, 1), (1, 2))}
AMOUNTS = (*range(7), 9, 10)  # the `Summaries` that are no counts, and then those differences


def with_trees(
    networks: keras.Model, train: Cohort, weights: np.ndarray, target: Target, seed: int
) -> keras.Model:
    """The recommended model, whose new member counts at least as much as all its `networks`."""
    if len(np.unique(train.patient_ids)) < FEWEST_PATIENTS or target.outputs > MOST_OUTPUTS:
        return networks
    rng, features = np.random.default_rng(seed), train.shape[2]
    table, own_columns = _table(networks, train)
    rows = _sample(keras.Model(networks.input, table), train, weights, target, rng)
    seen = np.asarray if target.per_step else functools.partial(_with_gaps, features=features)
    teacher = fit_trees(rows._replace(table=seen(rows.table)), target, seed)
    # The context's columns go together, as one more feature: they may be levels of one category.
    columns = np.arange(table.shape[-1])
    lessons = _lessons(rows.table, np.where(columns < own_columns, columns % features, -1), rng)
    answers, gains = teacher.logits(seen(lessons)).astype("float32"), teacher.gains
    used = np.flatnonzero(gains)
    thorough = target.per_step and 0 < len(used) <= FEW_COLUMNS  # few leave time to learn better
    if thorough:
        table = ops.take(table, used.tolist(), axis=-1)
        lessons, gains = lessons[:, used], gains[used]
    for layer in _taught(lessons, answers, gains, thorough, rng):
        table = layer(table)

    members = networks.get_layer(MEAN).input
    votes = _votes(members.shape[-1] // target.outputs, len(train), target.per_step, thorough)
    logits = joined([members, *[table] * votes])
    output = target.last_layer()(MeanLogit(target.outputs, target.link, dtype="float32")(logits))
    optimizer = optimizer_like(networks.optimizer)
    optimizer.iterations.assign(1)  # by which `train` knows a model that it is to fine-tune
    model = compiled(networks.name, networks.inputs, output, optimizer, target)
    model.optimizer.build(model.trainable_variables)  # or its file would lose that count
    model.history = getattr(networks, "history", None)
    return model


def _votes(networks: int, stays: int, per_step: bool, thorough: bool) -> int:
    """How many times the new member counts in the mean, beside so many networks."""
    if thorough:
        return math.ceil(2 * VOTES * networks)
    return networks if per_step and stays >= MANY_STAYS else math.ceil(VOTES * networks)


def _table(networks: keras.Model, train: Cohort) -> tuple[Tensor, int]:
    """The trees' columns, and how many of them, from the first, run along the features."""
    features, per_step = train.shape[2], train.per_step
    if per_step:
        (grouping,) = (layer for layer in networks.layers if isinstance(layer, FeatureGrouping))
        found = [layer for layer in networks.layers if isinstance(layer, Trends) and layer.ages]
        summaries = found[0].output if found else trends_of(train, grouping)  # for an older file
    else:
        summaries = networks.get_layer(SUMMARIES).output

    def summary(number: int) -> Tensor:
        return summaries[..., number * features : (number + 1) * features]

    own = [summaries, *(summary(a) - summary(b) for a, b in DIFFERENCES[per_step])]
    context = [layer.output for layer in networks.layers if layer.name.startswith(CONTEXT)]
    if per_step:  # the clock's stages add up to a time, and the statics have only one step
        clock, *statics = sorted(context, key=lambda x: x.shape[1] or 0)
        time = ops.sum(clock, axis=-1, keepdims=True)
        measuring = [ops.sum(summary(count), axis=-1, keepdims=True) for count in (5, 6, 7)]
        context = [time, *measuring, *(static + 0 * time for static in statics)]
    return joined([*own, *context]), sum(x.shape[-1] for x in own)


def _with_gaps(table: np.ndarray, features: int) -> np.ndarray:
    """A table for each stay, with NaN again for the amounts of a feature that was not measured.

    They had been filled with 0. A split may now send such stays to either side.
    """
    table = table.copy()
    amounts = [table[:, i * features : (i + 1) * features] for i in AMOUNTS]
    unmeasured = np.logical_and.reduce([amount == 0 for amount in amounts])
    for amount in amounts:
        amount[unmeasured] = np.nan
    return table


def _sample(
    tabulate: keras.Model,
    train: Cohort,
    weights: np.ndarray,
    target: Target,
    rng: np.random.Generator,
) -> Rows:
    """All rows if they fit, or else a weighted sample that favours those with unusual labels."""
    y, known = by_output(target, np.asarray(train.label_rows))
    counts = train.lengths if target.per_step else np.ones(len(train), int)
    stay, chance = np.arange(len(train)).repeat(counts), (weights > 0) * 1.0
    room = MOST_CELLS / tabulate.output.shape[-1] / max(1, target.outputs / 4)
    if chance.sum() > room:
        mean = weights @ (known * y) / np.maximum(weights @ known, 1e-9)
        unusual = (known * abs(y - mean)).sum(axis=1)
        worth = weights * (unusual + unusual[weights > 0].mean() / 2)
        chance = np.minimum(room * worth / worth.sum(), 1)
    taken = rng.random(len(y)) < chance

    place = stay[taken], step_numbers(counts)[taken]
    table = np.empty((taken.sum(), tabulate.output.shape[-1]), "float32")
    numbers, firsts = np.arange(len(table)), place[0].searchsorted(np.arange(len(train) + 1))
    for stays, _, _, found in in_batches(tabulate, train, np.unique(place[0])):
        rows = gather(numbers, firsts, stays)
        where = stays.searchsorted(place[0][rows]), place[1][rows]
        table[rows] = found[where[: found.ndim - 1]]

    related = [np.asarray(values)[place[: np.ndim(values)]] for values in train.related.values()]
    seed, shares = int(rng.integers(2**31)), [1 / FOLDS] * FOLDS
    folds = [splitting.assign(train.patient_ids, shares, seed + i, None) for i in range(DIVISIONS)]
    return Rows(
        table=table,
        y=y[taken],
        weights=known[taken] * (weights[taken] / chance[taken])[:, None],
        related=np.array(related, "float32").reshape(len(related), len(table)).T,
        folds=np.transpose(folds)[stay[taken]],
    )


def _lessons(table: np.ndarray, feature_of: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows to learn the trees on, in full batches. Few rows would show too little of them."""
    room = MOST_CELLS // table.shape[1]
    wanted = max(len(table), min(LESSONS, LESSONS_A_ROW * len(table), room))
    count = BATCH * math.ceil(wanted / BATCH)
    lessons = table[np.resize(rng.permutation(len(table)), count)]
    for first in range(len(table), count, BATCH):
        made_up = lessons[first : first + BATCH]
        swapped = rng.random((len(made_up), feature_of.max() + 2)) < SWAPPED
        others = table[rng.integers(len(table), size=len(made_up))]
        np.copyto(made_up, others, where=swapped[:, feature_of])
    return lessons


def _taught(
    lessons: np.ndarray,
    logits: np.ndarray,
    gains: np.ndarray,
    thorough: bool,
    rng: np.random.Generator,
) -> list[keras.layers.Layer]:
    """The layers of a dense network that gives the trees' logits."""
    curves = Curves()
    curves.adapt(lessons[:10_000])
    centre = keras.initializers.Constant(logits.mean(axis=0).tolist())
    layers = [
        curves,
        # A column that the trees hardly use would only let the network learn its rows by heart.
        ColumnScaling(np.sqrt(gains * len(gains)).tolist()),
        keras.layers.Dense(128, "silu", kernel_initializer=keras.initializers.VarianceScaling(0.3)),
        *([keras.layers.Dense(64, "silu", kernel_initializer="lecun_normal")] if thorough else []),
        keras.layers.Dense(logits.shape[1], kernel_initializer="zeros", bias_initializer=centre),
    ]
    student = keras.Sequential([keras.Input(lessons.shape[1:]), *layers])
    batches = len(lessons) // BATCH
    passes = max(2 * PASSES if thorough else PASSES, math.ceil(300 / batches))
    rate = keras.optimizers.schedules.CosineDecay(5e-3, passes * batches)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    # A step is so small that Keras's own work between two of them would double the time.
    student.compile(optimizer, "mean_squared_error", steps_per_execution=20)
    order = np.concatenate([rng.permutation(len(lessons)) for _ in range(passes)])
    student.fit(backend.for_fit(_InOrder(lessons, logits, order)), shuffle=False, verbose=0)
    return layers


class _InOrder(keras.utils.PyDataset):
    """Batches of the rows that `order` lists."""

    def __init__(self, lessons: np.ndarray, logits: np.ndarray, order: np.ndarray) -> None:
        super().__init__()
        self.lessons, self.logits, self.rows = lessons, logits, order.reshape(-1, BATCH)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        return self.lessons[self.rows[index]], self.logits[self.rows[index]]
