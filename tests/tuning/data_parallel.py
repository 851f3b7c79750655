"""Train on one and on two virtual devices, and print how far apart the results are.

Devices can only be made before the backend starts, so a test runs this in a process of its own.
"""

import contextlib
import json

import keras
import numpy as np

if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    parallel = keras.distribution.DataParallel()

    def copies(weight):
        return len(weight.value.sharding.device_set)
else:
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    parallel = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def copies(weight):
        return len(getattr(weight.value, "values", [weight]))


from keras_fglstm import FGLSTM, GRUD, FeatureGrouping, MeanLogit, TargetLoss, models
from keras_fglstm.batches import Batches
from keras_fglstm.data import simulate


def train(cohort):
    keras.utils.set_random_seed(0)
    grouping = FeatureGrouping(deltas=True)
    grouping.adapt(cohort.x)
    series = keras.Input((None, 3))
    x = grouping(series)
    x = keras.layers.Concatenate()([FGLSTM(2, groups=3)(x), GRUD(3)(x)])
    model = keras.Model(series, keras.ops.sigmoid(MeanLogit()(keras.layers.Dense(2)(x))))
    # Unlike Adam, plain descent shows a gradient that was summed instead of averaged.
    model.compile(keras.optimizers.SGD(0.5), TargetLoss())
    before = model.get_weights()
    model.fit(Batches(cohort, 16), epochs=2, shuffle=False, verbose=0)
    if keras.backend.backend() == "tensorflow":  # JAX refuses a batch that does not divide evenly
        for stays in (17, 19):
            model.fit(Batches(cohort[:stays], 16), shuffle=False, verbose=0)
    model = models.train(cohort[:19], model=model, epochs=2, batch_size=16, verbose=False)
    return model, before, models.predict(model, cohort[:19])


def distance(a, b):
    return max(float(np.abs(x - y).max()) for x, y in zip(a, b, strict=True))


cohort = simulate(32, steps=6, features=3)
runs = []
for scope in (contextlib.nullcontext(), parallel.scope()):
    with scope:
        runs.append(train(cohort))
(one, start, risk_one), (two, _, risk_two) = runs
result = {
    "devices": [copies(model.trainable_weights[0]) for model in (one, two)],
    "learned": distance(start, one.get_weights()),
    "weights": distance(one.get_weights(), two.get_weights()),
    "risks": distance(risk_one, risk_two),
}
print(json.dumps(result))
