import numpy as np
import pytest

import workbench as wb
from workbench import augment as aug

pytestmark = pytest.mark.framework


def arrows(count):
    """Red triangles that point down or up, and blue ones that point either way."""
    random, images = np.random.default_rng(0), np.zeros((count, 48, 48, 3), np.uint8)
    rows, columns = np.indices((48, 48))
    for number, image in enumerate(images):
        x, y = random.integers((20, 6), (28, 14))
        shape = (np.abs(columns - x) < (rows - y) / 2) & (rows < y + 28)
        image[shape[:: (-1, 1, (-1) ** number)[number % 3]]] = (40, 40, 230) if number % 3 == 2 else (230, 40, 40)
    return wb.Arrays(images, np.arange(count) % 3, ["red down", "red up", "blue"])


def test_it_tells_harmful_steps_from_harmless_ones(weights):
    steps = [aug.Resize(48), aug.Flip(), aug.Flip("vertical"), aug.Hue(180, enabled=False), aug.Normalize()]
    data = arrows(300)
    report = wb.affinity(data, wb.Recipe(steps), preset=str(weights), progress=False)
    resize, mirror, upside_down, hue, normalize = report.steps
    assert [row.step for row in report.steps] == steps and report.baseline > 0.95
    assert resize.accuracy == hue.accuracy == normalize.accuracy == report.baseline
    assert mirror.drop < mirror.margin and mirror.worst_class is None
    assert upside_down.drop > 0.15 > upside_down.margin and upside_down.worst_class.startswith("red")
    assert len(upside_down.changed) == pytest.approx(60 * upside_down.drop, abs=2)
    assert report.whole.accuracy == pytest.approx(upside_down.accuracy, abs=0.05)
    assert "a clear drop" in repr(report) and "red up → red down" in report._repr_html_()


def test_it_needs_classes():
    with pytest.raises(wb.WorkbenchError, match="two classes"):
        wb.affinity(np.zeros((4, 9, 9, 3), np.uint8), wb.Recipe.light(8))
