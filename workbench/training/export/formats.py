"""The four export formats: how each is written, and how its own runtime runs it.

The converters run in a second process, which is this module as a script. They log past Python, reset TensorFlow's
global state, and abort on some models. That process runs Keras on TensorFlow, whichever backend trained the model.
"""

import json
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench import backend
from workbench._util import files

SIGNATURE = "serving_default"
OPSET = 17  # ONNX Runtime has run it since 1.12

# How the TFLite converter and ONNX Runtime name an operation that they lack.
_LACKING = re.compile(r"'tf\.(\w+)' op is neither a custom op|No Op registered for (\w+)")

Arrays = Sequence[NDArray[np.float32]]
Predictor = Callable[[NDArray[np.float32]], NDArray[np.float32]]  # from images to probabilities


class ExportFormat(NamedTuple):
    name: str
    save: Callable[[Any, Sequence[str], Path], None]  # takes the model, its class names and a path
    convert: Callable[[Path, Sequence[str], Path], None] | None  # turns a SavedModel into the final file
    load: Callable[[Path], Predictor]


class ExportFailed(Exception):
    """The message is only the cause. Whoever catches it adds the path and the way out."""


def _save_keras(model: Any, names: Sequence[str], path: Path) -> None:
    keras = backend.keras
    unused = "[UNK0]"  # the layer needs a token for unknown values, which no class may have as its name
    while unused in names:
        unused += "?"
    lookup = keras.layers.StringLookup(
        vocabulary=list(names), num_oov_indices=0, oov_token=unused, invert=True, name="class_name"
    )
    outputs = {"probabilities": model.output, "class_name": lookup(keras.ops.argmax(model.output, axis=-1))}
    keras.Model(model.input, outputs, name="classifier").save(path)


def _load_keras(path: Path) -> Predictor:
    model = backend.keras.saving.load_model(path)
    return lambda images: np.asarray(model(images)["probabilities"])


def _save_saved_model(model: Any, names: Sequence[str], path: Path, *, outputs: Sequence[str]) -> None:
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
    """Replace erfc, which ONNX lacks, by 1 - erf. TensorFlow's GELU uses it, and so does every transformer."""
    from onnx.helper import make_node

    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            argument = node.input[0]
            result = node.output[0]
            erf = f"{result}/erf"
            constant = f"{result}/one"
            node.CopyFrom(make_node("Sub", [constant, erf], [result]))
            graph.node.insert(position, make_node("Constant", [], [constant], value_float=1.0))
            graph.node.insert(position, make_node("Erf", [argument], [erf]))


def _load_onnx(path: Path) -> Predictor:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(["probabilities"], {"images": images})[0]


# By suffix. A SavedModel is a folder, and has none.
FORMATS = {
    ".keras": ExportFormat("Keras", _save_keras, None, _load_keras),
    "": ExportFormat(
        "SavedModel",
        partial(_save_saved_model, outputs=["probabilities", "class_name", "class_names"]),
        None,
        _load_saved_model,
    ),
    # LiteRT's CompiledModel cannot run a model that has text among its outputs.
    ".tflite": ExportFormat("TFLite", partial(_save_saved_model, outputs=["probabilities"]), _to_tflite, _load_tflite),
    ".onnx": ExportFormat(
        "ONNX", partial(_save_saved_model, outputs=["probabilities", "class_name"]), _to_onnx, _load_onnx
    ),
}


class ExportJob(NamedTuple):
    """One export, in a temporary folder through which the two processes talk."""

    folder: Path
    suffix: str
    class_names: Sequence[str]

    @property
    def result(self) -> Path:
        return self.folder / f"result{self.suffix}"

    def run(self, model: Any, batches: Arrays) -> Arrays:
        """Write `result`, and return the probabilities that it gives for these batches of images."""
        try:
            if backend.keras.backend.backend() != "tensorflow":
                model.save(self.folder / "model.keras")
                return self._finish_in_subprocess(batches)
            self._save(model)
            if FORMATS[self.suffix].convert:
                return self._finish_in_subprocess(batches)
            return self.finish(batches)
        except ExportFailed:
            raise
        except OSError:
            with files.explained(f"write {self.folder}"):  # which rewords it
                raise
        except Exception as error:  # each library has errors of its own
            raise ExportFailed(_short_cause(error)) from error

    def finish(self, batches: Arrays) -> Arrays:
        """Do what is left after `run` has saved the model. This needs the TensorFlow backend."""
        export_format = FORMATS[self.suffix]
        if (self.folder / "model.keras").exists():
            self._save(backend.keras.saving.load_model(self.folder / "model.keras"))
        if export_format.convert:
            export_format.convert(self.folder / "saved", self.class_names, self.result)
        return list(map(export_format.load(self.result), batches)) if batches else []

    def _save(self, model: Any) -> None:
        export_format = FORMATS[self.suffix]
        export_format.save(model, self.class_names, self.folder / "saved" if export_format.convert else self.result)

    def _finish_in_subprocess(self, batches: Arrays) -> Arrays:
        (self.folder / "job.json").write_text(json.dumps([self.suffix, self.class_names]))
        np.savez(self.folder / "batches.npz", *batches)
        environment = {
            "KERAS_BACKEND": "tensorflow",
            "CUDA_VISIBLE_DEVICES": "-1",  # this process may have taken all of the GPU's memory
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, self.folder],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        cause = self.folder / "cause.txt"
        if cause.exists():
            raise ExportFailed(cause.read_text("utf-8"))
        if process.returncode:
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ExportFailed(f"the converter stopped with status {process.returncode} ({last_line[-300:]})")
        return _load_arrays(self.folder / "answers.npz")


def _short_cause(error: Exception) -> str:
    """Describe an error in one line. A converter's own message can run to megabytes."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))  # Keras prints in bold
    lacking = sorted(set(map("".join, _LACKING.findall(text))))
    if lacking:
        return f"the format has no operation for {', '.join(lacking)}"
    return f"{type(error).__name__}: {' '.join(text.split())[:300].rstrip('.')}"


def _load_arrays(path: Path) -> Arrays:
    with np.load(path) as stored:
        return list(stored.values())


def _main(folder: Path) -> None:
    job = ExportJob(folder, *json.loads((folder / "job.json").read_text()))
    try:
        np.savez(folder / "answers.npz", *job.finish(_load_arrays(folder / "batches.npz")))
    except Exception as error:
        (folder / "cause.txt").write_text(_short_cause(error), "utf-8", "replace")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
