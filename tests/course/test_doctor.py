import pytest

import workbench as wb
from workbench.course.doctor import Machine, explain_no_gpu
from workbench.errors import cause_of

LINUX = Machine("tensorflow", "Linux x86_64", "Tesla T4", None, True, ["hello", "failed call to cuInit: too old"])


def training_step():
    return next(check for check in wb.doctor() if check.subject == "Training step")


@pytest.mark.framework
def test_the_training_step_is_ok_only_if_the_loss_falls(monkeypatch):
    from workbench.training import trainer

    assert training_step().status == "ok"
    compile_model = trainer.compile_model
    monkeypatch.setattr(trainer, "compile_model", lambda model, rate, *rest: compile_model(model, 1e-12, *rest))
    step = training_step()
    assert step.status == "problem"
    assert "from 0.69 to 0.69" in step.detail


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"system": "Darwin arm64", "card": None}, "KERAS_BACKEND=torch"),
        ({"system": "Windows AMD64"}, "KERAS_BACKEND=torch"),
        ({"card": None}, "No NVIDIA GPU"),
        ({"visible": "-1"}, "CUDA_VISIBLE_DEVICES is '-1'"),
        ({"has_cuda": False}, '".[gpu]"'),
        ({"has_cuda": False, "backend": "jax"}, "jax[cuda12]"),
        ({}, "cuInit: too old"),
    ],
)
def test_an_unused_gpu_is_explained(changes, advice):
    assert advice in explain_no_gpu(LINUX._replace(**changes)).detail


def test_the_cause_of_a_frameworks_error_is_found_inside_its_wrapping():
    text = (
        "Graph execution error:\n\nDetected at node conv defined at (most recent call last):\n"
        '  File "train.py", line 1\n\nDNN library initialization failed.\n\t [[{{node conv}}]] [Op:__inference_1]'
    )
    assert cause_of(RuntimeError(text)) == "DNN library initialization failed."
