import runpy
from pathlib import Path

import numpy as np


def test_roughness_compares_each_measurement_with_the_features_next():
    roughness = runpy.run_path(Path(__file__).parents[2] / "examples" / "explain.py")["roughness"]
    x = np.array([[[5], [np.nan], [5], [6]]] * 2)
    attributions = np.array([[[1.0], [0], [3], [-3]], [[2], [0], [2], [2]]])
    np.testing.assert_allclose(roughness(x, attributions), [[(2 + 6) / (4 + 6), 2 / 4], [0, 0]])
