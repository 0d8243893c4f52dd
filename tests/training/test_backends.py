"""Training under PyTorch and JAX, in processes in which TensorFlow cannot be imported."""

import json
import os

import pytest

import workbench as wb
from tests.helpers import WITHOUT_TENSORFLOW, distance, needs, python

pytestmark = pytest.mark.framework

CHAIN = """
import json, warnings, workbench as wb
warnings.simplefilter("error", UserWarning)
def train(out, **options):
    options = dict(recipe=wb.Recipe.light(16), epochs=2, balance_classes=True, progress=False) | options
    options["batch_size"] = 8  # each epoch ends in a batch of two
    return wb.train({records!r}, out, **options)
def stop(progress):
    if progress.detail.get("epoch") == 2 and progress.done / progress.total > 0.6:
        raise KeyError
try:
    train("run", progress=stop)
except KeyError:
    assert len(wb.open_run("run").history["loss"]) == 1
run = train("run", resume=True, tensorboard=True)
assert run.history == train("unbroken").history and run.history["loss"][1] < run.history["loss"][0]
assert abs(run.evaluate({records!r}).accuracy - run.accuracy) < 1e-6
runs = run, wb.open_run({other!r})
answers = [[list(one.probabilities.values()) for one in each.predict({photos!r})] for each in runs]
assert "tensorflow" not in sys.modules
print(json.dumps([run.device, *answers]))
"""


@pytest.mark.parametrize(("backend", "name"), [("torch", "PyTorch"), ("jax", "JAX")])
def test_a_backend_trains_stops_and_resumes_and_runs_open_under_any(backend, name, records, flowers, run):
    needs(backend)
    photos = str(flowers / "roses")
    code = CHAIN.format(records=str(records.path), photos=photos, other=str(run.path))
    # With this cache, JAX compiles each step once for all three trainings.
    cache = {"JAX_COMPILATION_CACHE_DIR": "compiled", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    environment = os.environ | cache | {"KERAS_BACKEND": backend}
    device, *answers = json.loads(python(WITHOUT_TENSORFLOW + code, env=environment).stdout)
    assert name in device
    for theirs, here in zip(answers, (wb.open_run("run"), run), strict=True):
        assert distance(theirs, [list(one.probabilities.values()) for one in here.predict(photos)]).max() < 1e-3
    assert len(wb.train(records, "run", resume=True, epochs=3, progress=False).history["loss"]) == 3
