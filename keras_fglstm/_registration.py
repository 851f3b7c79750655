"""Tell Keras of our layers without being the one to import it.

`load_model` knows only the layers whose modules have been imported, and users rely on
`import keras_fglstm` for that, before or after `import keras`. But that line also runs for
`import keras_fglstm.data`, which must not load Keras. So the layers follow Keras in.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

LAYERS = (
    "layers.curves",
    "layers.ensemble",
    "layers.fglstm",
    "layers.fglstm_cell",
    "layers.groups",
    "layers.grud",
    "layers.grud_cell",
    "layers.hinges",
    "layers.masked_dense",
    "layers.scaling",
    "layers.survival",
    "layers.wrappers",
    "preprocessing.grouping",
    "preprocessing.parts",
    "preprocessing.percentile",
    "preprocessing.static",
    "preprocessing.summaries",
    "preprocessing.trends",
    "preprocessing.winsorize",
    "losses",
)


def register_with_keras() -> None:
    """Import the layers now if Keras is loaded, and otherwise as soon as it is."""
    if sys.modules.get("keras"):
        _import_layers()
    else:
        sys.meta_path.insert(0, _KerasFinder())


def _import_layers() -> None:
    for name in LAYERS:
        import_module(f"keras_fglstm.{name}")


class _KerasFinder:
    """Finds Keras as Python would, and has its loader import our layers when it is done."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "keras":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _KerasFinder))
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            load_keras = spec.loader.exec_module

            def load_both(module: ModuleType) -> None:
                load_keras(module)
                if module.__name__ == "keras":
                    _import_layers()

            spec.loader.exec_module = load_both
        return spec
