"""The four formats: how each is written, and how its own runtime runs it. All need the TensorFlow backend."""

import json
import zipfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench import backend

SIGNATURE = "serving_default"
OPSET = 17  # ONNX Runtime has run it since 1.12

Predictor = Callable[[NDArray[np.float32]], NDArray[np.float32]]  # from images to probabilities


class Format(NamedTuple):
    name: str
    # What is written first, in this process if it runs on TensorFlow: a model, its class names, and where to.
    save: Callable[[Any, Sequence[str], Path], None]
    # What turns that into the final file, if anything does: from where, the class names, and where to.
    convert: Callable[[Path, Sequence[str], Path], None] | None
    load: Callable[[Path], Predictor]


def _save_keras(model: Any, names: Sequence[str], path: Path) -> None:
    keras = backend.keras
    unused = next(token for number in count() if (token := f"[UNK{number}]") not in names)
    lookup = keras.layers.StringLookup(
        vocabulary=list(names), num_oov_indices=0, oov_token=unused, invert=True, name="class_name"
    )
    outputs = {"probabilities": model.output, "class_name": lookup(keras.ops.argmax(model.output, axis=-1))}
    keras.Model(model.input, outputs, name="classifier").save(path)


def _load_keras(path: Path) -> Predictor:
    model = backend.keras.saving.load_model(path)
    return lambda images: np.asarray(model(images)["probabilities"])


def _saver(*outputs: str) -> Callable[[Any, Sequence[str], Path], None]:
    """What writes a SavedModel that has these outputs."""

    def save(model: Any, names: Sequence[str], path: Path) -> None:
        tf = backend.tf

        def serve(images: Any) -> dict[str, Any]:
            probabilities = model(images, training=False)
            # A row for each image, since TensorFlow Serving splits every output along the batch.
            every_class = tf.zeros_like(probabilities, tf.int32) + tf.range(len(names))
            answers = {
                "probabilities": probabilities,
                "class_name": tf.gather(list(names), tf.argmax(probabilities, axis=1)),
                "class_names": tf.gather(list(names), every_class),
            }
            return {name: answers[name] for name in outputs}

        # The archive finds the weights by itself. Told to track the model, it would store them twice.
        archive = backend.keras.export.ExportArchive()
        archive.add_endpoint(SIGNATURE, serve, [tf.TensorSpec(model.input_shape, tf.float32, "images")])
        archive.write_out(str(path), verbose=False)

    return save


def _load_saved_model(path: Path) -> Predictor:
    def predict(images: NDArray[np.float32]) -> NDArray[np.float32]:
        with backend.tf.device("CPU:0"):
            return loaded.signatures[SIGNATURE](images=images)["probabilities"].numpy()

    with backend.tf.device("CPU:0"):  # the GPU may be full, or be one that the run had to avoid
        loaded = backend.tf.saved_model.load(str(path))
    return predict


def _to_tflite(saved_model: Path, names: Sequence[str], path: Path) -> None:
    converter = backend.tf.lite.TFLiteConverter.from_saved_model(str(saved_model), signature_keys=[SIGNATURE])
    path.write_bytes(converter.convert())  # with built-in operations only, which is the default
    # A TFLite model carries its files as a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("class_names.json", json.dumps(list(names), ensure_ascii=False))
        archive.writestr("labels.txt", "".join(" ".join(name.splitlines()) + "\n" for name in names))


def _load_tflite(path: Path) -> Predictor:
    run = backend.tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner(SIGNATURE)
    return lambda images: run(images=images)["probabilities"]


def _to_onnx(saved_model: Path, names: Sequence[str], path: Path) -> None:
    import onnx
    import tf2onnx

    tf = backend.tf
    loaded = tf.saved_model.load(str(saved_model))
    signature = loaded.signatures[SIGNATURE]
    spec = signature.structured_input_signature[1]["images"]
    model, _ = tf2onnx.convert.from_function(tf.function(lambda images: signature(images=images)), [spec], opset=OPSET)
    _replace_erfc(model.graph)
    model.graph.output.sort(key=lambda output: output.name != "probabilities")  # most callers take the first
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in zip(value.type.tensor_type.shape.dim, ("batch", "height", "width"), strict=False):
            if axis.dim_param:
                axis.dim_param = name
    onnx.helper.set_model_props(model, {"class_names": json.dumps(list(names), ensure_ascii=False)})
    path.write_bytes(model.SerializeToString())


def _replace_erfc(graph: Any) -> None:
    """By 1 - erf. TensorFlow's GELU, and so every transformer, uses erfc, which ONNX lacks."""
    from onnx.helper import make_node

    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            argument, result = node.input[0], node.output[0]
            erf, one = f"{result}/erf", f"{result}/one"
            node.CopyFrom(make_node("Sub", [one, erf], [result]))
            graph.node.insert(position, make_node("Constant", [], [one], value_float=1.0))
            graph.node.insert(position, make_node("Erf", [argument], [erf]))


def _load_onnx(path: Path) -> Predictor:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(["probabilities"], {"images": images})[0]


# By suffix. A SavedModel is a folder, and has none.
FORMATS = {
    ".keras": Format("Keras", _save_keras, None, _load_keras),
    "": Format("SavedModel", _saver("probabilities", "class_name", "class_names"), None, _load_saved_model),
    # LiteRT's CompiledModel cannot run a model that has text among its outputs.
    ".tflite": Format("TFLite", _saver("probabilities"), _to_tflite, _load_tflite),
    ".onnx": Format("ONNX", _saver("probabilities", "class_name"), _to_onnx, _load_onnx),
}
