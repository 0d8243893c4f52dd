from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.augment.scenes import scenes
from tests.widgets.test_panels import control, images_in, text_of, use
from workbench import augment as aug


@dataclass(frozen=True)
class Gain(aug.Step):
    factor: float

    def apply(self, image, params):
        return image * self.factor


def test_a_file_is_replaced_only_when_asked_and_loads_again(records):
    first = wb.Recipe.classic(16)
    panel = use(wb.AugmentPanel(records, first), "Save recipe")
    panel.recipe = wb.Recipe.light(16)
    assert "exists" in text_of(use(panel, "Save recipe")) and wb.Recipe.load("recipe.json") == first
    assert use(panel, "Load recipe").recipe == first
    with pytest.raises(StopIteration):
        control(panel, "Replace it")  # which would now save something else than was asked
    panel.recipe = wb.Recipe.light(16)
    use(panel, "Save recipe", "Replace it")
    assert wb.Recipe.load("recipe.json") == wb.Recipe.light(16)


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "JPEG"), ("a.PNG", "PNG"), ("a.webp", "WEBP")])
def test_the_grid_is_saved_as_its_name_says(records, name, kind):
    panel = wb.AugmentPanel(records, wb.Recipe.light(16))
    use(panel, (panel._grid_path, name), "Save grid")
    with Image.open(name) as saved:
        assert saved.format == kind
    with pytest.raises(wb.WorkbenchError, match=r"\.png"):
        use(panel, (panel._grid_path, "a.svg"), "Save grid")
    assert not Path("a.svg").exists()


def test_moving_one_handle_leaves_the_other_exact(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16), aug.Contrast(1 / 3, 1.234)]))
    assert use(panel, ("range (times)", (0.33, 1.5))).recipe[1] == aug.Contrast(1 / 3, 1.5)


def test_custom_steps_and_functions_are_added_saved_and_loaded(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16)]), custom=[Gain(0.5), np.sqrt])
    use(
        panel, (panel._add, "Gain"), (panel._add, "sqrt"), ("factor", 0.25), "Save recipe", "Remove Gain", "Load recipe"
    )
    assert panel.recipe == wb.Recipe([aug.Resize(16), Gain(0.25), aug.Apply(np.sqrt)])


def test_the_options_of_a_one_of_have_their_own_controls(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16)]))
    use(panel, (panel._add, "OneOf"), "Remove Noise", ("sigma (pixels)", 3.0))
    use(panel, (panel._editor.children[1].options.adder, "MixUp"))
    assert panel.recipe[1] == aug.OneOf([aug.Blur(3), aug.MixUp()]) and panel.shown.labels.shape == (16, 5)
    exec(panel.code, variables := {})
    np.testing.assert_array_equal(variables["shown"].images, panel.shown.images)


def test_a_clicked_tile_is_shown_large_and_follows_the_sliders(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe([aug.Resize(16), aug.Rotate(10)])), "Select image 3")
    for degrees in (10, 90):
        use(panel, ("degrees", degrees))
        assert f"degrees {panel.shown.params[2][1]['degrees']:.4g}" in text_of(panel)
    assert panel.shown.filenames[2] in text_of(panel) and panel._large.value.count("<img") == 2
    assert panel.shown.filenames[2] not in text_of(use(panel, "Close"))


def test_boxes_and_masks_have_switches():
    panel, seen = use(wb.AugmentPanel(scenes(), wb.Recipe([aug.Resize(64), aug.Rotate(40)]))), set()
    for change in (("A turned box follows its", "ellipse"), ("Boxes", False), ("Masks", False), ("Boxes", True)):
        seen.add(images_in(use(panel, change))[0].tobytes())
    assert len(seen) == 4 and "draw_masks=False, box_method='ellipse'" in panel.code
