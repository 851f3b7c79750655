"""What a model's input is: names, units, categories and window."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from keras_fglstm._extras import needs

VERSION = 2  # which added whole stays
# Where an exported model has it: a file in a SavedModel or a LiteRT file, or a key in ONNX's.
IN_SAVED_MODEL, IN_LITERT, IN_ONNX = "assets.extra/schema.json", "schema.json", "schema"


@dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on. It holds no patient's data.

    A layer takes it from the `Cohort` that it is adapted to, and saves it with the model.

    Attributes:
        features: The names of the last axis of the series, in order.
        static_features: The names of the static columns, in order.
        units: The unit of each input whose table stated one.
        summed: The features that are added up in a window. The others are averaged.
        window_minutes: The length of one step.
        horizon_hours: The end of the last step, or None for whole stays.
        label_names: The names of the labels.
        classes: The names of classes 0, 1 and so on, where the labels were text.
        wide: The variables that were columns of a wide table, which a new table must have too.
        markers: The inputs that only mark that something occurred, and have no amount. None if
            that is not known.
        ranges: Seven rounded numbers for each feature that at least ten training stays measured:
            percentile 1 of its values, percentiles 10, 25, 50, 75 and 90 of the stays' means, and
            percentile 99 of its values.
        static_ranges: Likewise for the static variables.

    Example:
        ```python
        schema = Schema.of("model.keras")
        print(schema.features, schema.units, schema.window_minutes)
        ```
    """

    features: list[str] = field(default_factory=list)
    static_features: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    summed: list[str] = field(default_factory=list)
    window_minutes: float = 60.0
    horizon_hours: float | None = 48.0
    label_names: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    wide: list[str] = field(default_factory=list)
    markers: list[str] | None = None
    ranges: dict[str, list[float]] = field(default_factory=dict, repr=False)
    static_ranges: dict[str, list[float]] = field(default_factory=dict, repr=False)

    @property
    def categories(self) -> dict[str, list[str]]:
        """The levels of each variable whose inputs are named as in `sex=F`."""
        levels: dict[str, list[str]] = {}
        for name in (*self.features, *self.static_features):
            variable, sign, level = name.partition("=")
            if sign:
                levels.setdefault(variable, []).append(level)
        return levels

    @staticmethod
    def of(model: Any) -> Schema | None:
        """The schema of a model, a `.keras` file or an exported file. Files need no Keras.

        Returns:
            None for a model that was adapted to a bare array, and so reads columns by position.
        """
        if isinstance(model, str | PathLike):
            return _read(Path(model))
        schemas = [layer.schema for layer in layers_with_schema(model)]
        shapes = [x.shape for x in getattr(model, "inputs", None) or ()]
        return _merged(schemas, shapes)

    def to_json(self) -> str:
        """The form in which files hold it."""
        version = VERSION if self.horizon_hours is None else 1  # the oldest that can hold it
        return json.dumps({"version": version} | asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Schema:
        """Undo `to_json`."""
        fields = json.loads(text)
        if (version := fields.pop("version")) > VERSION:
            raise ValueError(
                f"This release reads schemas up to version {VERSION}. "
                f"Received: version={version}. Upgrade keras-fglstm."
            )
        return cls(**fields)


def layers_with_schema(model: Any) -> Iterator[Any]:
    if isinstance(getattr(model, "schema", None), Schema):
        yield model
    for layer in getattr(model, "layers", ()):
        yield from layers_with_schema(layer)


def _merged(schemas: list[Schema], input_shapes: list) -> Schema | None:
    """One schema from those of a model's layers. A layer for statics has one without features."""
    series = [schema for schema in schemas if schema.features]
    statics = [schema for schema in schemas if not schema.features]
    columns = {(*s.features, s.window_minutes) for s in series}
    if len(columns) > 1 or len({(*s.static_features,) for s in statics}) > 1:
        raise ValueError(
            "A model has one schema, so its layers must be adapted to the same columns. Received: "
            f"layers with {[s.features or s.static_features for s in schemas]}. Adapt them to one "
            "cohort, or to arrays to give each input by position."
        )
    if not schemas:
        return None
    schema, static = (series or statics)[0], (statics or series)[0]
    widths = [shape[-1] for shape in input_shapes if len(shape) == 2]
    if not statics and len(static.static_features) not in widths:  # the model does not read them
        static = Schema()
    units = {name: unit for name, unit in schema.units.items() if name in schema.features}
    return replace(
        schema,
        static_features=static.static_features,
        static_ranges=static.static_ranges,
        units=units | {n: unit for n, unit in static.units.items() if n in static.static_features},
    )


def _read(path: Path) -> Schema | None:
    if (path / "saved_model.pb").exists():
        inside = path / IN_SAVED_MODEL
        return Schema.from_json(inside.read_bytes()) if inside.exists() else None
    if path.suffix.lower() == ".onnx":
        with needs("export"):
            import onnx

        texts = [entry.value for entry in onnx.load(path).metadata_props if entry.key == IN_ONNX]
        return Schema.from_json(texts[0]) if texts else None
    try:
        with zipfile.ZipFile(path) as archive:
            if IN_LITERT in archive.namelist():
                return Schema.from_json(archive.read(IN_LITERT))
            model = json.loads(archive.read("config.json"))["config"]
    except (zipfile.BadZipFile, KeyError, IsADirectoryError) as error:
        if path.suffix.lower() == ".tflite":
            return None
        raise ValueError(
            f"The file is damaged, or is no saved model ({error}). Received: {str(path)!r}. "
            "To open a saved cohort, use Cohort.load."
        ) from error
    inputs = [layer for layer in model.get("layers", ()) if layer["class_name"] == "InputLayer"]
    return _merged([*_stored(model)], [layer["config"]["batch_shape"] for layer in inputs])


def _stored(config: Mapping[str, Any]) -> Iterator[Schema]:
    for layer in config.get("layers", ()):
        ours = (layer.get("registered_name") or "").startswith("keras_fglstm>")
        if ours and layer["config"].get("schema"):
            yield Schema.from_json(layer["config"]["schema"])
        yield from _stored(layer["config"])
