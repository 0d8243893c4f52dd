"""Each format answers as `run.predict` does, in its own runtime and in a process that has no workbench."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from docs.examples import example_that_loads
from tests.helpers import distance, encoded, keras, make_tree, needs, photo, python
from tests.training.test_export import export
from workbench import augment as aug

pytestmark = pytest.mark.framework

# Only a SavedModel may bring TensorFlow in, so a TFLite model runs here on built-in operators or not at all.
SERVE = """
import json, sys, zipfile
import numpy as np
sys.modules["workbench"] = None
if path.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    def serve(images):
        probabilities, best = session.run(None, {"images": images})
        assert list(best) == [names[index] for index in probabilities.argmax(axis=1)]
        return probabilities
elif path.endswith(".tflite"):
    from ai_edge_litert.interpreter import Interpreter
    runner = Interpreter(path).get_signature_runner()
    names = json.loads(zipfile.ZipFile(path).read("class_names.json"))
    assert zipfile.ZipFile(path).read("labels.txt").decode().splitlines() == names
    serve = lambda images: runner(images=images)["probabilities"]
else:
    import tensorflow as tf
    model = tf.saved_model.load(path)
    signature = model.signatures["serving_default"]
    names = [name.decode() for name in signature(images=np.load("0.npy"))["class_names"][0].numpy()]
    serve = lambda images: signature(images=images)["probabilities"].numpy()
def answers(number):
    try:
        return serve(np.load(f"{number}.npy")).tolist()
    except Exception as error:
        return repr(error)
print(json.dumps([names, [answers(number) for number in range(count)]]))
assert ("tensorflow" in sys.modules) == ("." not in path)
"""


def served(path, batches):
    """The class names, and for each batch its probabilities or the runtime's complaint."""
    for number, batch in enumerate(batches):
        np.save(f"{number}.npy", np.asarray(batch, np.float32))
    return json.loads(python(f"path, count = {str(path)!r}, {len(batches)}\n{SERVE}").stdout)


def check_agreement(run, path, sizes, *, channels=3):
    """`predict` rounds to bytes as it halves an image. Multiples of 16 can be halved twice without rounding."""
    batches = [[photo(n, *size, channels) // 16 * 16 for n in range(count)] for count, size in enumerate(sizes, 1)]
    images = [image for batch in batches for image in batch]
    folder = make_tree("new", {f"{number:02}.png": encoded(image, "PNG") for number, image in enumerate(images)})
    expected = [list(one.probabilities.values()) for one in run.predict(sorted(folder.iterdir()))]
    names, answers = served(path, batches)
    assert names == run.class_names
    assert np.ptp(expected, axis=0).max() > 1e-3  # or any image would do
    assert distance(np.concatenate(answers), expected).max() < 1e-4


def train(data, **options):
    return wb.train(data, "run", progress=False, **options)


@pytest.mark.parametrize("path", ["saved_model/", "model.tflite", "model.onnx"])
def test_a_format_takes_any_size_and_is_written_quietly_from_any_thread(path, run, capfd, caplog):
    with ThreadPoolExecutor(1) as thread:
        written = thread.submit(run.export, path).result()
    assert written == Path(path) and list(Path().iterdir()) == [written]
    assert capfd.readouterr() == ("", "") and not caplog.records
    check_agreement(run, written, [(32, 32), (21, 13), (147, 201), (144, 72)])
    example_that_loads(path).run({"images": photo(0, 32, 32)[None].astype("float32")})  # the manual's example


def test_a_gray_resnet_on_padded_records_exports_for_one_size_under_another_backend():
    needs("torch")
    make_tree("gray", {f"{'aé'[n % 2]}/{n}.png": encoded(photo(n, channels=1) >> n % 2, "PNG") for n in range(24)})
    records = wb.convert("gray", "records", size=(16, 24), fit="pad", progress=False)
    run = train(records, model="resnet", recipe=wb.Recipe([aug.Resize((12, 20))]), epochs=1)
    code = "import workbench as wb; wb.open_run('run').export('m.tflite', size=(32, 40))"
    result = python(code, env=os.environ | {"KERAS_BACKEND": "torch"})
    assert not result.stdout + result.stderr
    check_agreement(run, "m.tflite", [(32, 40)] * 3, channels=1)
    assert "Error" in served("m.tflite", [[photo(0, 40, 32, 1)]])[1][0]


def test_a_pretrained_model_brings_its_scaling(records, weights):
    run = train(records, model="pretrained", preset=str(weights), recipe=wb.Recipe.light(32), epochs=1)
    check_agreement(run, run.export("m.tflite"), [(32, 32), (25, 40)])


def test_onnx_gets_the_erfc_that_a_transformer_needs():
    import onnx.parser
    import onnxruntime

    from workbench.training.export.formats import _replace_erfc

    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(header + "twice (float[3] x) => (float[3] z) { y = Erfc(x) z = Erfc(y) }")
    _replace_erfc(model.graph)
    onnx.checker.check_model(model)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32([-1, 0, 2])})[0]
    assert distance(found, [math.erfc(math.erfc(x)) for x in (-1, 0, 2)]).max() < 1e-6


def test_an_operation_that_a_format_lacks_is_named():
    resizing = aug.Apply(keras.layers.Resizing(2, 2, antialias=True))
    with pytest.raises(wb.WorkbenchError, match=r"no operation for ScaleAndTranslate.*SavedModel"):
        export("m.tflite", [resizing], size=8)
    assert not list(Path().iterdir())


def test_a_converter_that_dies_is_reported(monkeypatch):
    monkeypatch.syspath_prepend(make_tree("site", {"sitecustomize.py": b"import os; os._exit(3)"}).absolute())
    with pytest.raises(wb.WorkbenchError, match="the converter stopped with status 3"):
        export("m.onnx")
