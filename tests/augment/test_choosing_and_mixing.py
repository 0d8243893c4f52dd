import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import workbench as wb
from tests.helpers import distance, photo
from workbench import augment as aug
from workbench.augment.loader import Batches

STEPS = [
    aug.OneOf([aug.Rotate(40), aug.OneOf([aug.Blur(2), aug.Greyscale()])], p=0.9),
    aug.RandAugment(3, 20),
    aug.TrivialAugment(),
    aug.MixUp(2),
    aug.CutMix(),
    aug.OneOf([aug.MixUp(), aug.CutMix()]),
]


def plain(shade):
    return np.full((20, 30, 3), shade, np.uint8)


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_each_saves_shows_in_every_view_and_previews_its_batch(step, records):
    recipe = wb.Recipe([aug.RandomResizedCrop(24), step])
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json") == eval(repr(recipe)) == recipe
    assert recipe.for_evaluation() == recipe[:1].for_evaluation()
    shown = wb.preview(records, recipe, seed=3, epoch=2)
    for size, threads in ((16, 1), (5, 2)):
        batches = list(Batches(records.splits["train"], recipe, batch_size=size, seed=3, threads=threads).epoch(2))
        np.testing.assert_array_equal(np.concatenate([batch.images for batch in batches])[:16], shown.images)
        np.testing.assert_array_equal(np.concatenate([batch.labels for batch in batches])[:16], shown.labels)
    for view in ("draws", "steps", "extremes", "evaluation"):
        assert len({image.tobytes() for image in wb.preview(records, recipe, view=view).images}) > 2
    assert "no-effect" not in {finding.kind for finding in wb.lint(records, recipe)}


def test_one_of_takes_each_chance_for_a_weight():
    step = aug.OneOf([aug.Flip(p=0.25), aug.Hue(enabled=False), aug.Flip("vertical", p=0.75)])
    shown = wb.preview(photo(), wb.Recipe([step]), view="draws", count=400)
    counts = Counter(caption.split("\n")[1] for caption in shown.captions)
    assert counts.keys() == {"flipped", "upside down"} and 70 < counts["flipped"] < 130
    for image, caption in zip(shown.images, shown.captions, strict=True):
        assert distance(255 * image, np.flip(photo(), 1 if "flipped" in caption else 0)).max() < 0.01


def test_one_of_several_crops_keeps_its_size_in_evaluation():
    recipe = wb.Recipe([aug.OneOf([aug.RandomCrop(16), aug.RandomResizedCrop(16)])])
    assert recipe.for_evaluation() == wb.Recipe([aug.CenterCrop(16)])
    nested = wb.Recipe([aug.OneOf([aug.OneOf(recipe.steps, p=0.5), aug.Resize(16)])])
    assert nested.for_evaluation() == wb.Recipe([aug.CenterCrop(16)])


def test_code_inside_a_one_of_is_supplied_and_its_file_is_checked():
    recipe = wb.Recipe([aug.OneOf([aug.Apply(np.sqrt), aug.Blur()]), aug.Apply(np.square)])
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json", custom=[np.square, np.sqrt]) == recipe
    document = json.loads(Path("recipe.json").read_text())
    for broken in (3, [], [{"step": "Blur", "settings": {}}], [None]):
        document["steps"][0]["settings"]["steps"] = broken
        Path("recipe.json").write_text(json.dumps(document))
        with pytest.raises(wb.WorkbenchError, match=r"recipe\.json"):
            wb.Recipe.load("recipe.json", custom=recipe)


@pytest.mark.parametrize(
    ("name", "amount", "pillows"),
    [
        ("brightness", 0.5, lambda image: ImageEnhance.Brightness(image).enhance(1.5)),
        ("saturation", -0.6, lambda image: ImageEnhance.Color(image).enhance(0.4)),
        ("contrast", 0.7, lambda image: ImageEnhance.Contrast(image).enhance(1.7)),
        ("sharpness", 0.9, lambda image: ImageEnhance.Sharpness(image).enhance(1.9)),
        ("posterize", 5, lambda image: ImageOps.posterize(image, 3)),
        ("solarize", 0.5, lambda image: ImageOps.solarize(image, 128)),
        ("autocontrast", 0, ImageOps.autocontrast),
        ("equalize", 0, ImageOps.equalize),
        ("rotate", 30, lambda image: image.rotate(30, Image.Resampling.BILINEAR)),
    ],
)
def test_the_operations_are_pillows(name, amount, pillows):
    pixels = photo(0, 200, 300)
    ours = aug.RandAugment().apply(pixels / np.float32(255), {"operations": [(name, amount)]})
    assert distance(255 * ours, pillows(Image.fromarray(pixels))).mean() < 1.5  # Pillow rounds down


def test_rand_augment_draws_all_operations_at_one_magnitude():
    drawn = [one for seed in range(300) for one in aug.RandAugment(2, 15).draw(seed, (9, 9, 3))["operations"]]
    assert len(drawn) == 600 and len(dict(drawn)) == 14
    assert {amount for name, amount in drawn if name == "rotate"} == {-15, 15}


@pytest.mark.parametrize("steps", [[aug.MixUp(1)], [aug.CutMix()], [aug.CutMix(p=0.5), aug.MixUp(1), aug.Flip()]])
def test_a_label_is_the_share_of_each_class_in_its_image(steps):
    shades = [0, 100, 250]
    data = wb.Arrays([plain(shade) for shade in shades * 6], [0, 1, 2] * 6, ["black", "gray", "white"])
    shown = wb.preview(data, wb.Recipe(steps))
    np.testing.assert_allclose(shown.labels.sum(axis=1), 1, atol=1e-6)
    assert (shown.labels.max(axis=1) < 0.95).sum() > 4
    if len(steps) == 1:
        np.testing.assert_allclose(255 * shown.images.mean(axis=(1, 2, 3)), shown.labels @ shades, atol=0.01)
        for (params,), caption, index in zip(shown.params, shown.captions, shown.indices, strict=True):
            partner = data[params["partner"]]
            assert partner.index != index and f"{params['share']:.0%} {partner.class_name}" in caption


def test_no_held_out_example_is_mixed_in(records):
    shown = wb.preview(records, wb.Recipe([aug.Resize(8), aug.MixUp()]), view="draws", count=300)
    partners = {params[1]["partner"] for params in shown.params}
    assert len(partners) > 45 and partners < set(records.splits["train"].indices)


def test_mixing_says_what_it_needs():
    with pytest.raises(wb.WorkbenchError, match="second example"):
        wb.Recipe([aug.MixUp()])(photo())
    data = wb.Arrays([photo(0), photo(1, 40, 20)], [0, 1])
    with pytest.raises(wb.WorkbenchError, match="one size"):
        wb.preview(data, wb.Recipe([aug.CutMix(), aug.Resize(8)]))
    late = wb.Recipe([aug.Resize(16), aug.CutMix(), aug.RandomCrop(12)])
    assert "label-share" in {finding.kind for finding in wb.lint(data, late)}


@pytest.mark.framework
def test_a_resumed_run_with_all_of_them_equals_an_unbroken_one(records):
    recipe = wb.Recipe([aug.Resize(16), *STEPS[:3], STEPS[-1]])
    labels = [next(iter(batches(records, recipe)))[1] for batches in (wb.train_batches, wb.eval_batches)]
    assert all(one.shape[1] == 5 and one.dtype == "float32" for one in labels)

    def stop(progress):
        if progress.detail.get("epoch") == 2 and "loss" in progress.detail:
            raise KeyboardInterrupt

    options = {"recipe": recipe, "epochs": 3, "balance_classes": True}
    whole = wb.train(records, "whole", progress=False, **options)
    with suppress(KeyboardInterrupt):
        wb.train(records, "stopped", progress=stop, **options)
    assert 0 < len(wb.open_run("stopped").history["loss"]) < 3  # or there would be nothing left to resume
    resumed = wb.train(records, "stopped", resume=True, progress=False)
    assert resumed.history["loss"] == whole.history["loss"]
    assert resumed.evaluate(records, progress=False).accuracy == pytest.approx(whole.accuracy)
