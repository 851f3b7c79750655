"""TabNet (Arik and Pfister, 2021) and NODE (Popov, Morozov and Babenko, 2019) in Keras."""

import keras
import numpy as np
from keras import layers, ops


def entmax15(z):
    """The 1.5-entmax over the last axis: `max(z / 2 - tau, 0) ** 2`, which adds up to 1."""
    z = (z - ops.max(z, -1, keepdims=True)) / 2
    ranked = ops.stop_gradient(-ops.sort(-z, -1))
    size = ops.arange(1, z.shape[-1] + 1, dtype=z.dtype)

    def tau(total, squares, count):  # Solves sum((z - tau) ** 2) = 1 over `count` entries.
        return total / count - ops.sqrt(ops.relu((1 - squares + total**2 / count) / count))

    each = tau(ops.cumsum(ranked, -1), ops.cumsum(ranked**2, -1), size)
    least = ops.min(ops.where(each < ranked, ranked, 0), -1, keepdims=True)
    inside = ops.cast(z >= least, z.dtype)
    sums = (ops.sum(inside * term, -1, keepdims=True) for term in (z, z**2, 1))
    return ops.relu(z - tau(*sums)) ** 2


def entmoid15(t):
    """The first entry of `entmax15([t, 0])`: a step that is exactly 0 or 1 past -2 and 2."""
    half = ops.clip(t / 2, -1, 1)
    return (half + ops.sqrt(2 - half**2)) ** 2 / 4


class ObliviousTrees(layers.Layer):
    """Soft trees that ask one question at each depth: `(stays, features) -> (stays, trees)`."""

    def __init__(self, trees: int, depth: int, **kwargs) -> None:
        super().__init__(**kwargs)
        self.trees, self.depth = trees, depth

    def build(self, input_shape) -> None:
        shape, normal = (self.trees, self.depth), keras.initializers.RandomNormal
        self.choice = self.add_weight((*shape, input_shape[-1]), normal(stddev=1.0))
        # The inputs are standardised, so thresholds need no start that depends on the data.
        self.threshold = self.add_weight(shape, normal(stddev=0.5))
        self.log_sharpness = self.add_weight(shape, "zeros")
        self.response = self.add_weight((self.trees, 2**self.depth), normal(stddev=0.1))

    def call(self, x):
        chosen = ops.einsum("bf,tdf->btd", x, entmax15(self.choice))
        right = entmoid15((chosen - self.threshold) * ops.exp(self.log_sharpness))
        leaves = self.response[None]
        for level in range(self.depth):  # Each answer blends the two halves of the leaves left.
            low, high = ops.split(leaves, 2, axis=-1)
            leaves = low + right[:, :, level, None] * (high - low)
        return leaves[:, :, 0]


class Entropy(layers.Layer):
    """Passes a mask on, and adds its entropy to the loss, which makes masks sparse."""

    def __init__(self, weight: float, **kwargs) -> None:
        super().__init__(**kwargs)
        self.weight = weight

    def call(self, mask):
        self.add_loss(-self.weight * ops.mean(ops.sum(mask * ops.log(mask + 1e-10), -1)))
        return mask


class Hide(layers.Layer):
    """A fresh mask of 1 for each shown cell and 0 for each hidden one."""

    def __init__(self, rate: float, **kwargs) -> None:
        super().__init__(**kwargs)
        self.rate, self.seeds = rate, keras.random.SeedGenerator()

    def call(self, x):
        return ops.cast(keras.random.uniform(ops.shape(x), seed=self.seeds) >= self.rate, x.dtype)


def _normalized(x, dense):
    return layers.BatchNormalization(momentum=0.9)(dense(x))


def _feature_transformer(x, shared):
    own = [layers.Dense(shared[0].units, use_bias=False) for _ in range(2)]
    for i, dense in enumerate(shared + own):
        gated = ops.glu(_normalized(x, dense))
        x = gated if i == 0 else (x + gated) * np.sqrt(0.5).item()
    return x


def tabnet_encoder(width: int, units: int, steps: int, relaxation: float, sparsity: float):
    """From features and which of them may be used, to each step's decision `(stays, units)`."""
    x, allowed = keras.Input((width,)), keras.Input((width,))
    shared = [layers.Dense(4 * units, use_bias=False) for _ in range(2)]
    prior, state, decisions = allowed, _feature_transformer(x, shared), []
    for _ in range(steps):
        scores = _normalized(state[:, units:], layers.Dense(width, use_bias=False))
        mask = Entropy(sparsity / steps)(layers.Lambda(ops.sparsemax)(prior * scores))
        prior = prior * (relaxation - mask)
        state = _feature_transformer(mask * x, shared)
        decisions.append(ops.relu(state[:, :units]))
    return keras.Model([x, allowed], decisions)


def tabnet_pretrainer(encoder, width: int):
    """Predicts hidden cells from the others. Its output is each stay's squared error."""
    x = keras.Input((width,))
    shown = Hide(0.3)(x)
    decisions = encoder([x * shown, shown])
    shared = [layers.Dense(2 * decisions[0].shape[-1], use_bias=False)]
    guess = layers.Add()([layers.Dense(width)(_feature_transformer(d, shared)) for d in decisions])
    return keras.Model(x, ops.mean(((guess - x) * (1 - shown)) ** 2, -1, keepdims=True))
