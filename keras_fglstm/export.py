"""Export a whole model, raw input to risk, to files that run without this package."""

import functools
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm._extras import needs
from keras_fglstm._files import replacing
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.graph.asking import traits_of
from keras_fglstm.graph.inputs import Inputs
from keras_fglstm.graph.walk import Graph
from keras_fglstm.loop.cellwise import is_infinite
from keras_fglstm.schema import IN_LITERT, IN_ONNX, IN_SAVED_MODEL, Schema

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

SUFFIXES = {"": "tf_saved_model", ".onnx": "onnx", ".tflite": "litert"}
TOLERANCE = 1e-4
CHECKED = 16  # stays


def export(model: keras.Model, path: str | PathLike[str], x: Any) -> float:
    """Write `model` for another runtime, after checking the file in that runtime.

    The file takes raw float32 input under the names of the model's inputs. SavedModel and ONNX
    take any number of stays and steps. LiteRT uses built-in operations only, and takes one stay
    with as many steps as `x` has; pad a shorter stay with NaN. A stay with an infinite value gets
    NaN. The file carries the model's schema, which `Schema.of` and `like=` read.

    Args:
        model: A Sequential or Functional model, on the TensorFlow backend.
        path: Ends in `.onnx`, in `.tflite` for LiteRT, or has no suffix for a SavedModel's folder.
        x: A cohort, or some raw stays as `model.predict` takes them. The first 16 are used for the
            check, and none is stored in the file.

    Returns:
        The largest difference between the file's predictions and Keras's.

    Raises:
        ValueError: If that difference is above 1e-4. Nothing is written then.
    """
    target = Path(path)
    kind = SUFFIXES.get(target.suffix.lower())
    if kind is None:
        raise ValueError(
            "`path` must end in .onnx or .tflite, or have no suffix for a SavedModel. "
            f"Received: path={str(path)!r}. For a .keras file, call model.save()."
        )
    if keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"Export needs the TensorFlow backend. Received: backend={keras.backend.backend()!r}. "
            "Call model.save(), then load and export that file with KERAS_BACKEND=tensorflow."
        )
    graph, schema = Graph(model), Schema.of(model)
    x = x[:CHECKED] if isinstance(x, Cohort) else x
    arrays = [array[:CHECKED] for array in Inputs(graph, schema)(x)]
    if not len(arrays[0]):
        raise ValueError("The check needs at least one stay. Received: an empty x")
    wanted = model.predict_on_batch(tree.pack_sequence_as(graph.inputs, arrays))
    unrolled = any(traits_of(node).fixed_length for node in graph.nodes)
    specs = []
    for spec, array in zip(tree.flatten(graph.inputs), arrays, strict=True):
        free = (None, None) if array.ndim > 2 and not unrolled else (None,)
        lead = (1,) if kind == "litert" else free
        specs.append(tf.TensorSpec((*lead, *array.shape[len(lead) :]), spec.dtype, spec.name))

    def call(*inputs: Any) -> dict[str, Any]:
        outputs = model(tree.pack_sequence_as(graph.inputs, inputs), training=False)
        return {f"output_{i}": _guarded(y, inputs) for i, y in enumerate(tree.flatten(outputs))}

    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "model" + target.suffix)
        run = _WRITERS[kind](model, call, specs, draft, schema.to_json() if schema else None)
        found = run({spec.name: array for spec, array in zip(specs, arrays, strict=True)})
        difference = max(
            _difference(np.asarray(found[f"output_{i}"]), y)
            for i, y in enumerate(tree.flatten(wanted))
        )
        if not difference <= TOLERANCE:
            raise ValueError(
                f"An exported model must match Keras to {TOLERANCE:g}. Received: a difference of "
                f"{difference:g} in {kind}. Check the model for random or 16-bit layers."
            )
        _publish(draft, target)
    return difference


def _guarded(output: Any, inputs: tuple) -> Any:
    """NaN for a stay with an infinite input. A runtime's own activations may swallow an earlier."""
    if not output.dtype.is_floating:
        return output
    flags = [
        tf.reduce_any(is_infinite(tf.cast(x, "float32")), [*range(1, x.shape.rank)]) for x in inputs
    ]
    flawed = tf.reshape(
        functools.reduce(tf.logical_or, flags), [-1] + [1] * (output.shape.rank - 1)
    )
    return tf.where(flawed, tf.constant(np.nan, output.dtype), output)


def _publish(draft: Path, target: Path) -> None:
    """Copy a file or a folder's files, and replace the old ones only once all are written."""
    files = [file for file in draft.rglob("*") if file.is_file()] if draft.is_dir() else [draft]
    with ExitStack() as stack:
        for file in files:
            shutil.copyfile(file, stack.enter_context(replacing(target / file.relative_to(draft))))
    if draft.is_dir() and not (draft / IN_SAVED_MODEL).exists():
        (target / IN_SAVED_MODEL).unlink(missing_ok=True)  # that of a model exported here before


def _difference(found: np.ndarray, wanted: np.ndarray) -> float:
    if found.shape != wanted.shape or (np.isnan(found) != np.isnan(wanted)).any():
        return np.inf
    return float(np.nanmax(abs(found - wanted), initial=0))


def _write_saved_model(model: keras.Model, call: Callable, specs: list, path: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", call, specs)
    archive.write_out(str(path), verbose=False)


# Each of these writes a file, and returns a function that runs it on named inputs.


def _saved_model(
    model: keras.Model, call: Callable, specs: list, path: Path, schema: str | None
) -> Callable:
    _write_saved_model(model, call, specs, path)
    if schema:
        (path / IN_SAVED_MODEL).parent.mkdir()
        (path / IN_SAVED_MODEL).write_text(schema)
    loaded = tf.saved_model.load(str(path))
    return lambda inputs: loaded.serve(*inputs.values())


def _onnx(
    model: keras.Model, call: Callable, specs: list, path: Path, schema: str | None
) -> Callable:
    with needs("export"):
        import onnxruntime
        import tf2onnx

    function = tf.function(call, autograph=False)
    handlers: dict = {"Erfc": (_erfc, [])}
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=18, custom_op_handlers=handlers)
    if schema:
        proto.metadata_props.add(key=IN_ONNX, value=schema)
    path.write_bytes(proto.SerializeToString())
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """GELU uses erfc, which ONNX lacks. It is 1 - erf."""
    one = graph.make_const(f"{name}/one", np.ones((), "float32"))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _litert(
    model: keras.Model, call: Callable, specs: list, path: Path, schema: str | None
) -> Callable:
    with needs("export"):
        from ai_edge_litert.interpreter import Interpreter

    # The converter can lower the loops only from a SavedModel. Its default is built-ins only.
    _write_saved_model(model, call, specs, path.with_suffix(""))
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(path.with_suffix("")), ["serving_default"]
    )
    path.write_bytes(converter.convert())
    if schema:  # LiteRT's own tools attach files in this way too
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(IN_LITERT, schema)
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        stays = zip(*(array[:, None] for array in inputs.values()), strict=True)
        results = [runner(**dict(zip(inputs, stay, strict=True))) for stay in stays]
        return {name: np.concatenate([r[name] for r in results]) for name in results[0]}

    return run


_WRITERS = {"tf_saved_model": _saved_model, "onnx": _onnx, "litert": _litert}
