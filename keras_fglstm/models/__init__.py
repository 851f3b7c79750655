"""Train and predict in one call, and ready-made models: ours and those of the FG-LSTM paper."""

from keras_fglstm.models.ensemble import recommended
from keras_fglstm.models.paper import ABLATIONS, PAPER_MODELS, Settings, paper_model, paper_settings
from keras_fglstm.models.prediction import predict
from keras_fglstm.models.training import train

__all__ = [
    "ABLATIONS",
    "PAPER_MODELS",
    "Settings",
    "paper_model",
    "paper_settings",
    "predict",
    "recommended",
    "train",
]
