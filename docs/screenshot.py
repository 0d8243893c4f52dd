"""Take the README's image, of drawn flowers in a real JupyterLab: python -m docs.screenshot"""

import tempfile
from pathlib import Path

from tests.end_to_end.jupyter import running_lab, sees

CELL = """
from workbench import augment as aug, samples
records = wb.convert(samples.drawn_flowers(progress=False), "flowers", progress=False)
recipe = wb.Recipe([aug.Rotate(20), aug.RandomResizedCrop(160), aug.Flip(), aug.Brightness(0.2)])
wb.AugmentPanel(records, recipe)
"""

with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
    page = lab.run(CELL)
    sees(page, "out-of-range")
    box = page.locator(".wb-panel").bounding_box()
    fourth_row = page.locator(".wb-tile").nth(12).bounding_box()
    page.screenshot(path=Path(__file__).with_suffix(".png"), clip=box | {"height": fourth_row["y"] - box["y"]})
