"""Transformers from the hub, with the size and scaling of their own files."""

import os

import numpy as np
import pytest

import workbench as wb
from tests.training.test_training import Stop, stop_at

pytestmark = pytest.mark.framework
DINO, VIT = "hf://facebook/dinov2-small", "hf://google/vit-base-patch16-224"


def intake(preset):
    from workbench.models.weights import backbone_input

    try:
        return backbone_input(preset)
    except wb.WorkbenchError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("preset", "mean", "std"), [(DINO, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), (VIT, 0.5, 0.5)]
)
def test_size_and_scaling_are_those_that_the_model_was_published_with(preset, mean, std):
    found = intake(preset)
    assert found.side == 224
    np.testing.assert_allclose(np.multiply(mean, found.scale) + found.offset, 0, atol=1e-6)
    np.testing.assert_allclose(np.multiply(std, found.scale), 1, atol=1e-6)


@pytest.mark.filterwarnings("error:Skipping variable loading")  # as when resuming unfreezes the backbone
def test_dinov2_trains_resumes_and_reopens_and_names_a_size_that_it_cannot_take(records):
    intake(DINO)
    options = {"model": "pretrained", "preset": DINO, "epochs": 2, "batch_size": 25, "progress": False}
    with pytest.raises(wb.WorkbenchError, match="multiple of 14"):
        wb.train(records, "run", recipe=wb.Recipe.resize_only(64), **options)
    with pytest.raises(Stop):
        wb.train(records, "run", recipe=wb.Recipe.resize_only(56), **options | {"progress": stop_at(4)})
    run = wb.train(records, "run", resume=True, progress=False)
    assert run.accuracy >= 0.7 and wb.open_run("run").evaluate(records).accuracy == run.accuracy
