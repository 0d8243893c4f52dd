from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from ipywidgets.widgets.widget import _instances
from PIL import Image

import workbench as wb
from tests.augment.scenes import scenes
from tests.panels.driving import control, grid_of, images_in, repeat, select, text_of, use
from workbench import augment as aug


@dataclass(frozen=True)
class Gain(aug.Step):
    factor: float

    def apply(self, image, params):
        return image * self.factor


@pytest.mark.slow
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
        use(panel, (panel._grid_path, "a.doc"), "Save grid")
    assert not Path("a.doc").exists()


def test_moving_one_handle_leaves_the_other_exact(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16), aug.Contrast(1 / 3, 1.234)]))
    assert use(panel, ("range (times)", (0.33, 1.5))).recipe[1] == aug.Contrast(1 / 3, 1.5)


@pytest.mark.slow
def test_custom_steps_and_functions_are_added_saved_and_loaded(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16)]), custom=[Gain(0.5), np.sqrt])
    use(
        panel,
        (panel._editor.adder, "Gain"),
        (panel._editor.adder, "sqrt"),
        ("factor", 0.25),
        "Save recipe",
        "Remove Gain",
        "Load recipe",
    )
    assert panel.recipe == wb.Recipe([aug.Resize(16), Gain(0.25), aug.Apply(np.sqrt)])


@pytest.mark.slow
def test_the_options_of_a_one_of_have_their_own_controls(records):
    panel = wb.AugmentPanel(records, wb.Recipe([aug.Resize(16)]))
    use(panel, (panel._editor.adder, "OneOf"), "Remove Noise", ("sigma (pixels)", 3.0))
    use(panel, (panel._editor.children[1].options.adder, "MixUp"))
    assert panel.recipe[1] == aug.OneOf([aug.Blur(3), aug.MixUp()]) and panel.shown.labels.shape == (16, 5)
    exec(panel.code, variables := {})
    np.testing.assert_array_equal(variables["shown"].images, panel.shown.images)


def test_a_clicked_tile_is_shown_large_and_follows_the_sliders(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe([aug.Resize(16), aug.Rotate(10)])), select(2, large=True))
    for degrees in (10, 90):
        large = grid_of(use(panel, ("degrees", degrees))).large["html"]
        assert f"degrees {panel.shown.params[2][1]['degrees']:.4g}" in large
    assert panel.shown.filenames[2] in large and large.count("<img") == 2


def test_boxes_and_masks_have_switches():
    panel, seen = use(wb.AugmentPanel(scenes(), wb.Recipe([aug.Resize(64), aug.Rotate(40)]))), set()
    for change in (("A turned box follows its", "ellipse"), ("Boxes", False), ("Masks", False), ("Boxes", True)):
        seen.add(images_in(use(panel, change))[0].tobytes())
    assert len(seen) == 4 and "draw_masks=False, box_method='ellipse'" in panel.code


@pytest.mark.framework
def test_the_lab_edits_a_recipe_and_shows_its_tensors(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe.classic(48)))
    assert "Brightness (step 3) has no effect" in text_of(panel) and " ms" in text_of(panel)
    use(panel, (panel._editor.adder, "Clip"))
    assert "has no effect" not in text_of(panel) and panel.recipe.evaluation is not None
    use(
        panel,
        "Remove Standardize",
        "Raise Contrast",
        ("Flip", False),
        ("delta (of the range)", 0.5),
        "Re-roll",
        "Save recipe",
        "Save grid",
    )
    expected = wb.Recipe(
        [aug.RandomCrop(48), aug.Flip(enabled=False), aug.Contrast(0.2, 1.8), aug.Brightness(0.5), aug.Clip()]
    )
    assert panel.recipe == expected == wb.Recipe.load("recipe.json") and Path("grid.png").exists()
    images = next(iter(wb.train_batches(records, expected, batch_size=16, seed=1)))[0].numpy()
    np.testing.assert_array_equal(repeat(panel)["shown"].images, images)
    assert np.abs(np.array(images_in(panel)) - 255 * images).max() <= 0.501
    assert use(panel, "Train with this recipe")._trainer.recipe == expected


@pytest.mark.slow
def test_an_own_step_gets_its_controls(records):
    @dataclass(frozen=True)
    class Levels(aug.Step):
        count: int = 4
        upwards: bool = False

        def apply(self, image, params):
            return (np.ceil if self.upwards else np.floor)(image * self.count) / self.count

    panel = wb.AugmentPanel(records, wb.Recipe.resize_only(16), custom=[Levels])
    use(panel, (panel._editor.adder, "Levels"), ("count", 2), ("upwards", True))
    assert set(np.unique(panel.shown.images)) <= {0, 0.5, 1} and panel.recipe[1] == Levels(2, True)


@pytest.mark.slow
def test_every_preset_view_and_step_draws_and_leaves_no_widgets_behind(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe.light(16)))

    def tour():
        for options, menu in (
            (panel._preset.options[1:], panel._preset),
            (panel._editor.adder.options[1:], panel._editor.adder),
        ):
            for option in options:
                menu.value = option
                assert panel.error is None, option
        for _, view in control(panel, "View").options:
            use(panel, ("View", view))
        return len(_instances)

    assert tour() == tour()
    before = len(_instances)
    use(wb.Workbench()).close()
    assert len(_instances) - before < 3


def test_a_random_function_with_a_fixed_part_keeps_its_own_evaluation(records):
    def darken(image):
        return image**2

    def darken_with_noise(image):
        return darken(image) + np.random.normal(0, 0.01, image.shape).astype(np.float32)

    resize = aug.Resize(16)
    recipe = wb.Recipe([resize, aug.Apply(darken_with_noise)], evaluation=[resize, aug.Apply(darken)])
    assert use(wb.AugmentPanel(records, recipe)).recipe == recipe
