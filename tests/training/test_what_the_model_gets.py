"""A new image reaches the model as the training images did, whatever its form and its neighbors, or is refused."""

import io
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import encoded, keras, make_tree, photo

pytestmark = pytest.mark.framework


def rows_of(predictions):
    return np.array([list(prediction.probabilities.values()) for prediction in predictions])


def scan(seed, peak=4095):
    return (photo(seed, 32, 32) / 255 * peak).astype(np.uint16)


def drawing(gray):
    pixels = np.full((32, 32, 4), gray, np.uint8)
    pixels[..., 3] = 0
    pixels[4:20, 8:16, 3] = 255
    return pixels


@pytest.fixture(scope="module")
def deep_run(tmp_path_factory):
    """A run on 12-bit scans and on white drawings with transparency, stored at 32 × 32 by padding."""
    folder = tmp_path_factory.mktemp("deep")
    images = [*map(scan, range(8)), drawing(255), drawing(250)]
    records = wb.convert(wb.Arrays(images, [0, 1] * 5), folder / "records", size=32, fit="pad", progress=False)
    return wb.train(records, folder / "run", recipe=wb.Recipe.light(32), epochs=1, progress=False)


def test_one_overshoot_leaves_the_other_answers_as_they_are(run):
    images = np.stack([photo(n) for n in range(4)])
    floats = images / 255
    floats[0] *= 1.02 / floats[0].max()
    predictions = run.predict(floats)
    np.testing.assert_allclose(rows_of(predictions)[1:], rows_of(run.predict(images))[1:], atol=1e-5)
    assert predictions.notes == [
        "The model gets values from 0 to 1 as black to white. Values outside that are clipped, in 1 image."
    ]


@pytest.mark.parametrize(
    ("scales", "cause"),
    [((1, 255), "different scales"), ((1, 1, 3), "not clear.*#2"), ((4,), "not clear"), ((2000,), "not clear")],
)
def test_a_mixed_or_unclear_scale_is_refused(run, scales, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        run.predict([photo(n) / 255 * scale for n, scale in enumerate(scales)])


FORMS = [
    lambda image: image,
    lambda image: image / 255,
    lambda image: image / 240,
    lambda image: image / 2550,
    lambda image: image / 127.5 - 1,
    lambda image: image / 255 - 0.5,
    lambda image: image / 600 + 0.3,
    lambda image: image * 1.0,
    lambda image: image // 50 * 1.0,
    lambda image: image * 0.0,
    lambda image: image.astype(np.int64) // 4,
    lambda image: image.astype(np.uint16) * 16,
    lambda image: image.astype(np.uint16) * 257,
    lambda image: drawing(255),
    lambda image: drawing(0),
]


@pytest.mark.parametrize("name", ["run", "deep_run"])
def test_an_answer_does_not_depend_on_the_other_images(request, name):
    run = request.getfixturevalue(name)
    images = [form(photo(number)) for number, form in enumerate(FORMS)]
    answers = [[] for _ in images]
    random = np.random.default_rng(0)
    groups = [random.choice(len(images), random.integers(2, 4), replace=False) for _ in range(40)]
    for group in [*([number] for number in range(len(images))), *groups]:
        with suppress(wb.WorkbenchError):
            for number, row in zip(group, rows_of(run.predict([images[number] for number in group])), strict=True):
                answers[number].append(row)
    assert sum(len(rows) > 1 for rows in answers) >= 6
    for rows in filter(None, answers):
        np.testing.assert_allclose(rows, [rows[0]] * len(rows), atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_image_with_no_numbers_gets_a_reason_and_no_answer(run, value):
    empty, valid = run.predict([np.full((24, 32, 3), value), photo() / 255], skip_bad=True)
    assert empty.class_name is None
    assert "NaN" in empty.problem
    assert valid.class_name == run.predict(photo())[0].class_name


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_an_exif_orientation_counts_in_a_file_in_bytes_and_in_a_pil_image(run, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(photo(), format, exif=exif)
    make_tree(".", {"photo.png": data})
    upright = np.rot90(photo(), 2 if orientation == 3 else -1)
    for form in ("photo.png", data, Image.open(io.BytesIO(data))):
        np.testing.assert_allclose(rows_of(run.predict(form)), rows_of(run.predict(upright)), atol=1e-5)


def test_new_drawings_are_laid_on_the_background_of_training(deep_run):
    on_black = drawing(255)[..., 3:].repeat(3, axis=2) // 255 * 90
    np.testing.assert_allclose(rows_of(deep_run.predict(drawing(90))), rows_of(deep_run.predict(on_black)), atol=1e-6)


def test_a_drawing_that_the_background_of_training_hides_is_refused(run):
    with pytest.raises(wb.WorkbenchError, match="white with a transparent background"):
        run.predict(drawing(255))


@pytest.mark.parametrize("image", [photo() / 255, scan(0, 65_535)], ids=["0 to 1", "16 bits"])
def test_a_deep_run_refuses_another_scale(deep_run, image):
    with pytest.raises(wb.WorkbenchError, match="0 to 4095.*blank"):
        deep_run.predict([scan(1), image])


def test_records_with_another_range_are_refused_until_they_have_the_run_s(deep_run):
    dim = wb.Arrays([scan(0, 1000), scan(1, 1000)], [0, 1])
    with pytest.raises(wb.WorkbenchError, match=r"value_range=\(0, 4095\)"):
        deep_run.predict(wb.convert(dim, "own"))
    records = wb.convert(dim, "alike", value_range=(0, 4095)).filter("0")
    np.testing.assert_allclose(rows_of(deep_run.predict(records)), rows_of(deep_run.predict(dim))[:1], atol=1e-5)


def test_records_with_another_fit_are_refused(deep_run):
    with pytest.raises(wb.WorkbenchError, match='by crop.*fit="pad"'):
        deep_run.predict(wb.convert(wb.Arrays([photo(0), photo(1)], [0, 1]), "cropped", size=32, fit="crop"))


def test_training_on_mixed_scales_is_refused():
    images = [photo(number) / (255 if number % 3 else 1) for number in range(12)]
    with pytest.raises(wb.WorkbenchError, match="different scales"):
        wb.train(wb.Arrays(images, [0, 1] * 6), "run", recipe=wb.Recipe.light(32), epochs=1, progress=False)


def test_an_export_takes_deep_values_as_predict_does(deep_run):
    images = np.stack([scan(20), scan(21, 1500)])
    model = keras.saving.load_model(deep_run.export("model.keras"))
    exported = model(images.astype(np.float32))["probabilities"]
    np.testing.assert_allclose(exported, rows_of(deep_run.predict(images)), atol=1e-4)
