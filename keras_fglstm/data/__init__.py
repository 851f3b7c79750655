"""From event tables and public ICU databases to a `Cohort` in the raw layout."""

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.physionet2012 import load_physionet2012
from keras_fglstm.data.simulation import simulate

__all__ = ["Cohort", "load_physionet2012", "simulate"]
