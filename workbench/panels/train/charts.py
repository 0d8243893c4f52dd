"""The training panel's figures and curves, as HTML that follows the theme and is quick to draw."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from tqdm import tqdm

from workbench.errors import counted
from workbench.panels.base.links import span
from workbench.panels.train.model import TrainModel
from workbench.viz.plots import COLORS, History

_RULES = '<path class="wb-rule" d="M0,0h1 M0,.5h1 M0,1h1"/>'
_INPUT_BOUND = 0.2  # the share of time spent waiting for batches


def cards(model: TrainModel) -> str:
    """Show a finished run's three main figures, or those of the run that is training."""
    if model.training.is_busy and model.pace:
        pace = model.pace
        accuracies = pace["history"]["val_accuracy"]
        accuracy = f"{accuracies[-1]:.0%}" if accuracies else "…"
        bottleneck = "the input pipeline" if pace["input_share"] > _INPUT_BOUND else "the model"
        return (
            _card("Validation accuracy", accuracy, f"Training: {pace['accuracy']:.0%}")
            + _card(f"Training {pace['run']}", pace["text"].partition(",")[0], f"On {pace['device']}")
            + _card("Images a second", f"{pace['images_per_second']:,.0f}", f"The bottleneck is {bottleneck}")
        )
    if model.outcome is None:
        return ""
    run, evaluation, *_ = model.outcome
    images = counted(evaluation.count, "unseen image")
    accuracy = f"{evaluation.accuracy:.0%} ± {100 * margin(evaluation.accuracy, evaluation.count):.0f}"
    recalls = {name: score.recall for name, score in evaluation.by_class.items() if score.count}
    weakest = min(recalls, key=lambda name: recalls[name])
    epochs = counted(len(run.history["loss"]) if run.settings["epochs"] else 0, "epoch")
    time = f" in {tqdm.format_interval(model.seconds)}" if model.seconds else ""
    return (
        _card(f"Accuracy on {images}", accuracy, f"Always one class: {evaluation.baseline:.0%}")
        + _card("Weakest class", weakest, f"{recalls[weakest]:.0%} found")
        + _card(f"{run.path} {'finished' if run.finished else 'stopped'} after", epochs, f"On {run.device}{time}")
    )


def margin(accuracy: float, count: int) -> float:
    """Return half the width of Wilson's 95% interval, or one point if that is more."""
    return max(0.01, 1.96 * math.sqrt(count * accuracy * (1 - accuracy) + 1.96**2 / 4) / (count + 1.96**2))


def _card(title: str, figure: str, note: str) -> str:
    return f"<div class='wb-card'>{span(title, 'wb-muted')}{span(figure, 'wb-figure')}{span(note, 'wb-muted')}</div>"


def curves(histories: Mapping[str, History]) -> str:
    """Draw accuracy and loss by epoch. Each run has a color: dashed for training, and solid for validation."""
    histories = {name: history for name, history in histories.items() if history["loss"]}
    return "".join(_chart(metric, histories) for metric in ("accuracy", "loss")) if histories else ""


def _chart(metric: str, histories: Mapping[str, History]) -> str:
    columns = {name: (history[metric], history[f"val_{metric}"]) for name, history in histories.items()}
    epochs = max(len(training) for training, _ in columns.values())
    top = 1 if metric == "accuracy" else max(max(*training, *validation) for training, validation in columns.values())

    def line(values: Sequence[float], color: str, css: str) -> str:
        lefts = np.arange(len(values)) / max(1, epochs - 1)
        points = " ".join(f"{left:.4f},{1 - value / (top or 1):.4f}" for left, value in zip(lefts, values, strict=True))
        return f'<path class="{css}" stroke="{color}" d="M{points} h0"/>'

    lines = legend = ""
    for (name, (training, validation)), color in zip(columns.items(), COLORS, strict=False):
        lines += line(training, color, "wb-faint") + line(validation, color, "")
        legend += f'<span style="color:{color}">{span(name)}</span>'
    title = f"{span(metric.capitalize(), 'wb-strong')}{legend}{span('solid: validation, dashed: training', 'wb-muted')}"
    ticks = "".join(span(f"{share * top:.1f}") for share in (1, 0.5, 0))
    drawing = f'<svg viewBox="0 0 1 1" preserveAspectRatio="none">{_RULES}{lines}</svg>'
    return f"<figure><header>{title}</header><aside>{ticks}</aside>{drawing}<footer>epoch {epochs}</footer></figure>"
