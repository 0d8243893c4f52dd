from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.augment.scenes import scenes
from tests.panels.driving import (
    WIDGETS,
    control,
    controls,
    grid_of,
    images_in,
    page,
    refused,
    repeat,
    row,
    rows_in,
    select,
    text_of,
    tiles_in,
    use,
)
from workbench import augment as aug
from workbench.panels.augment.model import AugmentModel

RESIZE = aug.Resize(16)


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("workbench.panels.augment.model._CHECK_DELAY", 0)


@pytest.fixture(autouse=True)
def no_earlier_edits(monkeypatch):
    monkeypatch.setattr(AugmentModel, "_unsaved", None)


@pytest.fixture(scope="module")
def small(flowers, tmp_path_factory):
    return wb.convert(
        wb.open_dataset(flowers)[::3], tmp_path_factory.mktemp("small") / "records", size=40, progress=False
    )


@dataclass(frozen=True)
class Gain(aug.Step):
    factor: float

    def apply(self, image, params):
        return image * self.factor


def test_a_file_is_replaced_only_when_asked_and_loads_again(small):
    first = wb.Recipe.cifar(16)
    panel = use(wb.AugmentPanel(small, first), "Save recipe")
    panel.recipe = wb.Recipe.light(16)
    assert "exists" in text_of(use(panel, "Save recipe"))
    assert use(panel, "Load recipe").recipe == first
    assert "Replace it" not in controls(panel)  # which would now save something else than was asked


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "JPEG"), ("a.PNG", "PNG")])
def test_the_grid_is_saved_as_its_name_says(small, name, kind):
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE])), ("Image file", name), "Save grid")
    with Image.open(name) as saved:
        assert saved.format == kind
    assert ".png" in refused(panel, ("Image file", "a.doc"), "Save grid")
    assert not Path("a.doc").exists()


def test_only_the_chosen_step_has_controls_and_they_stay_while_it_is_edited(small):
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE, aug.Rotate(10), aug.Flip()])), row("Rotate"))
    assert "Size (pixels)" not in controls(panel)
    assert rows_in(panel)["Flip"] == "horizontal, 50%"
    slider = control(panel, "Degrees")
    assert control(use(panel, ("Degrees", 20), ("Fill", "reflect")), "Degrees") is slider
    assert panel.recipe[1] == aug.Rotate(20, fill="reflect")


def test_moving_one_handle_leaves_the_other_exact(small):
    panel = wb.AugmentPanel(small, wb.Recipe([RESIZE, aug.Contrast(1 / 3, 1.234)]))
    assert use(panel, row("Contrast"), ("Range (times)", (0.33, 1.5))).recipe[1] == aug.Contrast(1 / 3, 1.5)


def test_custom_steps_and_functions_are_added_saved_and_loaded(small):
    panel = wb.AugmentPanel(small, wb.Recipe([RESIZE]), custom=[Gain(0.5), np.square])
    use(panel, ("Add a step", "Gain"), ("Factor", 0.25), ("Add a step", "square"), "Save recipe")
    use(panel, row("Gain"), row("Gain", "Remove"), "Load recipe")
    assert panel.recipe == wb.Recipe([RESIZE, Gain(0.25), aug.Apply(np.square)])


@pytest.mark.framework
def test_a_keras_layer_from_the_menu_gets_the_values_that_it_expects(small):
    from workbench.backend import keras

    layer = keras.layers.RandomBrightness(0.1)
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE]), custom=layer), ("Add a step", "RandomBrightness"))
    assert panel.recipe[1:] == wb.Recipe.of(layer)
    assert 0.2 < np.mean(panel.shown.images) < 0.7


def test_the_options_of_a_one_of_have_their_own_controls(small):
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE])), ("Add a step", "OneOf"), ("Add an option", "MixUp"))
    use(panel, row("Noise"), row("Noise", "Remove"), row("Blur"), ("Sigma (pixels)", 3.0))
    assert panel.recipe[1] == aug.OneOf([aug.Blur(3), aug.MixUp()])
    np.testing.assert_array_equal(repeat(panel)["shown"].images, panel.shown.images)


def test_a_clicked_tile_is_shown_large_and_follows_the_sliders(small):
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE, aug.Rotate(10)])), row("Rotate"), select(2, large=True))
    for degrees in (10, 90):
        large = grid_of(use(panel, ("Degrees", degrees))).large["html"]
        assert f"degrees {panel.shown.params[2][1]['degrees']:.3g}" in large
    assert panel.shown.filenames[2] in large
    assert large.count("<img") == 2


def test_boxes_and_masks_have_switches():
    panel = use(wb.AugmentPanel(scenes(), wb.Recipe([aug.Resize(64), aug.Rotate(40)])))
    changes = ("A rotated box follows its", "ellipse"), ("Boxes", False), ("Masks", False), ("Boxes", True)
    assert len({images_in(use(panel, change))[0].tobytes() for change in changes}) == 4
    assert "draw_masks=False, box_method='ellipse'" in panel.code


def test_a_held_recipe_stands_beside_the_edited_one(small):
    first = wb.Recipe([RESIZE, aug.Flip(p=1)])
    panel = use(wb.AugmentPanel(small, first), ("Hold to compare", True), row("Flip", "switch"))
    held, new = tiles_in(panel)[:2]
    np.testing.assert_array_equal(held.pixels, new.pixels[:, ::-1])
    np.testing.assert_array_equal(repeat(panel)["shown"].images, panel.shown.images)


def test_the_code_is_shown_as_tensorflow_or_the_reason_why_not(small):
    panel = use(wb.AugmentPanel(small, wb.Recipe([RESIZE]), custom=[Gain(0.5)]), "TensorFlow code")
    assert panel.recipe.tensorflow_code() in text_of(panel)
    assert "Gain is not one of the workbench's own steps" in text_of(use(panel, ("Add a step", "Gain")))


@pytest.mark.parametrize(
    ("steps", "kind", "label"),
    [
        ([RESIZE, aug.Brightness(0.4)], "out-of-range", "Add a Clip"),
        ([RESIZE, aug.Brightness(0.3), aug.Standardize()], "no-effect", "Add a Clip"),
        ([RESIZE, aug.Rotate(0)], "no-effect", "Switch Rotate off"),
        ([RESIZE, aug.Brightness(1), aug.Clip()], "washed-out", "Soften the color steps"),
        ([aug.CenterCrop(64)], "crop-too-large", "Resize first"),
        ([aug.RandomCrop(40)], "crop-cannot-move", "Resize first"),
        ([aug.Flip()], "no-fixed-size", "Add a Resize"),
        ([RESIZE, aug.CutMix(), aug.Shift()], "label-share", "Reorder the steps"),
        ([RESIZE, aug.Standardize(), aug.RandAugment()], "range-mismatch", "Reorder the steps"),
    ],
)
def test_a_warning_has_the_edit_that_ends_it(small, records, steps, kind, label):
    data = records[:12] if kind == "no-fixed-size" else small
    model = AugmentModel()
    model.act(model.use, data, wb.Recipe(steps))
    model.wait(60)
    position = [finding.kind for finding in model.checkup.findings].index(kind)
    fix = model.problems()[position].fixes[-1]
    assert fix.label == label
    model.act(fix.apply)
    model.wait(60)
    assert kind not in [finding.kind for finding in model.checkup.findings]


@pytest.mark.framework
def test_the_lab_edits_a_recipe_and_shows_its_tensors(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe.classic(48)))
    assert "Brightness (step 3) has no effect" in text_of(panel)
    use(panel, "Add a Clip")
    assert panel.recipe.evaluation is not None
    use(panel, row("Standardize"), row("Standardize", "Remove"), row("Contrast"), row("Contrast", "Move up"))
    use(panel, row("Flip", "switch"), row("Brightness"), ("Delta", 0.5), "Re-roll", "Values")
    steps = [aug.RandomCrop(48), aug.Flip(enabled=False), aug.Contrast(0.2, 1.8), aug.Brightness(0.5), aug.Clip()]
    assert panel.recipe == wb.Recipe(steps)
    assert "Values run from 0.00 to 1.00" in text_of(panel)
    images = next(iter(wb.train_batches(records, panel.recipe, batch_size=16, seed=1)))[0].numpy()
    np.testing.assert_array_equal(repeat(panel)["shown"].images, images)
    assert np.abs(np.array(images_in(panel)) - 255 * images).max() <= 0.501


def test_an_own_step_gets_its_controls(small):
    @dataclass(frozen=True)
    class Levels(aug.Step):
        count: int = 4
        upwards: bool = False

        def apply(self, image, params):
            return (np.ceil if self.upwards else np.floor)(image * self.count) / self.count

    panel = wb.AugmentPanel(small, wb.Recipe([RESIZE]), custom=[Levels])
    use(panel, ("Add a step", "Levels"), ("Count", 2), ("Upwards", True))
    assert panel.recipe[1] == Levels(2, True)
    assert set(np.unique(panel.shown.images)) <= {0, 0.5, 1}


@pytest.mark.slow
def test_every_preset_view_and_step_draws_and_leaves_no_widgets_behind(small, monkeypatch):
    monkeypatch.setattr(AugmentModel, "_lint", lambda *arguments, **options: [])
    panel = use(wb.AugmentPanel(small, wb.Recipe.light(16)))

    def tour():
        for title in control(panel, "Add a step").options[1:]:
            panel.recipe = wb.Recipe([RESIZE])
            use(panel, ("Add a step", title))
        for preset in control(panel, "Presets").options[1:]:
            use(panel, ("Presets", preset))
        use(panel, *map(page, ("One image", "Step by step", "Extremes", "Evaluation", "Batch")))
        return len(WIDGETS)

    assert tour() == tour()


def test_a_random_function_with_a_fixed_part_keeps_its_own_evaluation(small):
    def darken(image):
        return image**2

    def darken_with_noise(image):
        return darken(image) + np.random.normal(0, 0.01, image.shape).astype(np.float32)

    recipe = wb.Recipe([RESIZE, aug.Apply(darken_with_noise)], evaluation=[RESIZE, aug.Apply(darken)])
    assert use(wb.AugmentPanel(small, recipe), ("Add a step", "Flip")).recipe.evaluation == recipe.evaluation


def test_running_the_cell_again_offers_the_edited_recipe_until_it_is_saved(small):
    def run_cell():
        panel = wb.AugmentPanel(small)
        panel.recipe = wb.Recipe([RESIZE])
        return use(panel)

    edited = use(run_cell(), ("Add a step", "Flip"), ("Add a step", "Hue"), "Undo").recipe
    run_cell()
    third = run_cell()
    assert third.recipe == wb.Recipe([RESIZE])
    assert use(third, "Restore it").recipe == edited
    use(third, "Save recipe")
    assert "Restore it" not in controls(run_cell())


def test_undo_takes_back_a_preset_and_a_sliders_whole_move(records):
    recipe = wb.Recipe([aug.Rotate(10), aug.Resize(16)])
    panel = use(wb.AugmentPanel(records, recipe), ("Degrees", 20), ("Degrees", 30), ("Presets", "strong"), "Undo")
    assert panel.recipe[0].degrees == 30
    assert use(panel, "Undo").recipe == recipe
    assert control(panel, "Undo").disabled
