"""What a prediction rests on: integrated gradients, exact contributions, and their plots."""

from keras_fglstm.explain.additive import Contributions, additive_model, contributions
from keras_fglstm.explain.gradients import Attribution, attribute, integrated_gradients
from keras_fglstm.explain.plots import plot_attributions, plot_decay, plot_importance, plot_risk

__all__ = [
    "Attribution",
    "Contributions",
    "additive_model",
    "attribute",
    "contributions",
    "integrated_gradients",
    "plot_attributions",
    "plot_decay",
    "plot_importance",
    "plot_risk",
]
