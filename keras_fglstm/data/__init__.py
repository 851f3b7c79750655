"""From event tables and public ICU databases to a `Cohort` in the raw layout."""

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases.eicu import load_eicu
from keras_fglstm.data.databases.meds import load_meds
from keras_fglstm.data.databases.mimic3 import load_mimic3
from keras_fglstm.data.databases.mimic4 import load_mimic4
from keras_fglstm.data.databases.physionet2012 import load_physionet2012
from keras_fglstm.data.events import load_events
from keras_fglstm.data.outcomes import label_event, label_time_to_event
from keras_fglstm.data.simulation import simulate
from keras_fglstm.data.summaries import summarize
from keras_fglstm.data.tables.table import Table

__all__ = [
    "Cohort",
    "Table",
    "label_event",
    "label_time_to_event",
    "load_eicu",
    "load_events",
    "load_meds",
    "load_mimic3",
    "load_mimic4",
    "load_physionet2012",
    "simulate",
    "summarize",
]
