"""Each exercise's check, on blank, wrong and right answers. The lessons' own tests try the printed solutions.

A check that looks at flowers is tried on the drawn ones, and on the real photos where there are some.
"""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import tf
from workbench import augment as aug
from workbench import samples
from workbench.course import check
from workbench.course.checking import EXERCISES
from workbench.tfrecord import proto
from workbench.training.evaluation import Evaluation

RELEASED = (
    "baseline mean_colour three_splits own_example record_bytes planes filter leak mended own_step best_epoch "
    "recall gap noise"
)
FUNCTIONS = ("count_records", "to_planes", "flip_box", "margin")
# In this run, both losses are lowest in the same epoch, and the gap is 0 either way round.
RUN = SimpleNamespace(history={"loss": [2, 1], "val_loss": [2, 1], "accuracy": [0.5, 0.7], "val_accuracy": [0.5, 0.7]})


@pytest.fixture(scope="module", params=["drawn", "real"])
def records(request, flowers, tmp_path_factory):
    """60 flowers: 50 for training and 10 for validation."""
    if request.param == "real":
        flowers = wb.open_dataset(request.getfixturevalue("real_data") / "flower_photos").sample(60)
    return wb.convert(flowers, tmp_path_factory.mktemp(request.param) / "records", progress=False)


def assert_right(exercise, answers, *given):
    for answer in answers:
        verdict = check(exercise, answer, *given)
        assert verdict, (answer, verdict)


def assert_replies(exercise, replies, *given):
    """`replies` pairs each wrong answer with words of the reply that is about it."""
    for answer, words in replies:
        verdict = check(exercise, answer, *given)
        assert not verdict and words in verdict.text, (answer, verdict)


def test_released_exercises_keep_their_names():
    assert set(RELEASED.split()) <= EXERCISES.keys()


def test_an_unknown_exercise_is_the_callers_mistake():
    with pytest.raises(wb.WorkbenchError, match="must be one of"):
        check("recal", 1)


@pytest.mark.parametrize("exercise", EXERCISES)
def test_a_blank_gets_a_nudge_with_no_code_in_it(exercise):
    verdict = check(exercise, ...)
    assert not verdict and verdict.text.startswith("Not answered yet")
    assert not set("=[(") & set(verdict.text)


@pytest.mark.parametrize("exercise", FUNCTIONS)
def test_a_function_may_be_blank_or_broken(exercise):
    replies = [(lambda *_: ..., "Not answered yet"), (lambda *_: None, "`return`"), (3, "the function itself")]
    assert_replies(exercise, [*replies, (lambda *_: 1 / 0, "ZeroDivisionError")])


def test_a_long_error_is_cut_short_and_gets_no_hint():
    def fails(*_):
        raise ValueError("internals " * 100)

    text = check("margin", fails).text
    assert len(text) < 250 and "Hint" not in text


def test_mean_colour(records):
    image = records[0].image
    means = image.reshape(-1, 3).mean(axis=0)
    assert_right("mean_colour", [means, [round(mean) for mean in means], means[None, None]], image)
    replies = [
        (image.mean(), "one number"),
        (image.mean(axis=2), "gray image"),
        (image.mean(axis=0), "each column"),
        (image.mean(axis=1), "each row"),
        (image.mean(axis=(1, 2)), "Name the two axes"),
        (means / 255, "from 0 to 1"),
        (means[::-1], "blue, green, red"),
        ([1, 2, 3], "your answer is 1, 2, 3"),
    ]
    assert_replies("mean_colour", replies, image)


def test_baseline(records):
    garden = wb.open_dataset([records.filter("daisy")[:5], records.filter("roses")[:12], records.filter("tulips")[:3]])
    assert_right("baseline", [12 / 20, 0.604, np.float32(0.6), np.array([0.6])], garden)
    replies = [
        (3 / 20, "least common"),
        (1 / 5, "random guessing"),
        (1 / 3, "random guessing"),
        (12, "number of images"),
        (60, "percentage"),
        ("0.6", "is text"),
        (True, "not a number"),
        (float("nan"), "not right"),
    ]
    assert_replies("baseline", replies, garden)


@pytest.mark.slow
def test_three_splits_and_own_records(records):
    def converted(name, **settings):
        return wb.convert(records.sample(50), name, progress=False, **settings)

    right = converted("right", size=(64, 64), encoding="png", train_size=0.6, test_size=0.2, seed=4)
    too_small = converted("too_small", size=32, train_size=0.6, test_size=0.2)
    other_shares = converted("other_shares", train_size=0.7, test_size=0.2)
    without_a_split = [
        (converted("no_test", train_size=0.6), "and 0% for testing"),
        (converted("no_validation", train_size=0.8, test_size=0.2), "80% for training, 0% for validation"),
    ]
    assert_right("three_splits", [right])
    replies = [(other_shares, "70% for training"), (too_small, "32 × 32"), ("right", "the type str")]
    assert_replies("three_splits", replies + without_a_split)
    assert_right("own_records", [right, too_small, other_shares])
    starved = converted("starved", train_size=0.2, test_size=0.4)
    assert_replies("own_records", [(starved, "at least half"), *without_a_split])


@pytest.mark.framework
def test_own_example():
    def example(**features):
        return tf.train.Example(features=tf.train.Features(feature=features))

    name = tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"roses"]))
    label = tf.train.Feature(int64_list=tf.train.Int64List(value=[2]))
    assert_right("own_example", [example(name=name, label=label).SerializeToString()], "roses")
    replies = [
        (example(name=name), "serialized to bytes"),
        (b"roses", "not an Example"),
        ("roses", "the type str"),
        (example(text=name).SerializeToString(), "must be called"),
        (example(name=label).SerializeToString(), "holds [2]"),
    ]
    assert_replies("own_example", replies, "roses")


@pytest.mark.framework
def test_read_label(records):
    def parsed(record, key="image/class/label", kind="int64"):
        return tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], kind)})

    def with_no_description(record):
        return tf.train.Example.FromString(record).features.feature["image/class/label"].int64_list.value[0]

    assert_right("read_label", [with_no_description, lambda record: parsed(record)["image/class/label"]], records)
    replies = [
        (parsed, "dictionary of all parsed"),
        (lambda record: parsed(record, "label")["label"], "no feature of that name"),
        (lambda record: parsed(record, kind="string")["image/class/label"], "another type"),
        (lambda record: parsed(record, kind="int32")["image/class/label"], "tf.float32 or tf.int64"),
        (lambda record: parsed(record, "image/class/text", "string")["image/class/text"], "holds text"),
        (lambda record: proto.parse(record)["image/height"][0], "for a record with the label"),
        (lambda record: ..., "Not answered yet"),
    ]
    assert_replies("read_label", replies, records)


def test_count_records():
    def counter(checksums):
        def count(path):
            found = 0
            with open(path, "rb") as file:
                while head := file.read(8):
                    file.seek(min(10**6, int.from_bytes(head, "little")) + checksums, 1)
                    found += 1
            return found

        return count

    assert_right("count_records", [counter(8)])
    assert_replies(
        "count_records", [(counter(4), "not right"), (lambda path: len(Path(path).read_bytes()), "not right")]
    )


def test_record_bytes():
    assert_right("record_bytes", [27650, 27650.0, np.int32(27650)])
    replies = [
        (27648, "only the pixels"),
        (27649, "one label byte"),
        (9218, "gray"),
        ((96 * 96 + 2) * 3, "labels three times"),
        (27650 + 16, "TFRecord"),
        ("27650", "is text"),
        (5, "answer is 5."),
    ]
    assert_replies("record_bytes", replies)


def test_planes(records):
    image = np.asarray(Image.fromarray(records[0].image).resize((32, 32)))
    values = np.concatenate([image[..., channel].ravel() for channel in range(3)])
    assert_right("planes", [image, image / 255, image.tolist()], values)
    replies = [
        (values.reshape(3, 32, 32), "reshape is right"),
        (values.reshape(3, 32, 32).transpose(2, 0, 1), "reshape is right"),
        (values.reshape(3, 32, 32).T, "swapped"),
        (values.reshape(32, 32, 3), "mixes up the colors"),
        (values.reshape(32, 32, 3).transpose(2, 0, 1), "mixes up the colors"),
        (values.reshape(32, 32, 3).transpose(1, 2, 0), "mixes up the colors"),
        (image[..., ::-1], "not in the right order"),
        (values, "its shape is (3072,)"),
    ]
    assert_replies("planes", replies, values)
    mixed_up = values.reshape(32, 32, 3)
    assert np.array_equal(check("planes", mixed_up.transpose(2, 0, 1), values)._image, mixed_up)


def test_to_planes():
    def planes(image):
        return np.concatenate([image[..., channel].ravel() for channel in range(3)])

    assert_right("to_planes", [lambda image, label: np.insert(planes(image), 0, label)])
    assert_right("to_planes", [lambda image, label: bytearray([label, *planes(image)])])
    replies = [
        (lambda image, label: bytes([label]) + image.tobytes(), "rows of pixels"),
        (lambda image, label: planes(image), "label is missing"),
        (lambda image, label: bytes(label) + planes(image).tobytes(), "63 bytes"),
        (lambda image, label: bytes([label]) + image.T.tobytes(), "order of the bytes"),
        (lambda image, label: bytes([7]) + planes(image).tobytes(), "first byte is 7"),
    ]
    assert_replies("to_planes", replies)


def test_filter(records):
    validation = records.splits["validation"]
    listed = [one for one in validation if one.class_name == "roses"]
    answers = [listed, iter(listed), [one.index for one in listed], records.filter("roses").splits["validation"]]
    assert_right("filter", answers, records)
    replies = [
        (records.filter("roses"), "training split"),
        (validation, "other classes"),
        ([], "empty"),
        (listed[:1], "1 of the 2"),
        (2, "the examples themselves"),
    ]
    assert_replies("filter", replies, records)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["drawn", "real"])
def test_leak_and_poor_images(kind, request, monkeypatch):
    if kind == "real":
        monkeypatch.setenv("WORKBENCH_DATA", str(request.getfixturevalue("real_data")))
    faulty = wb.open_records(samples.faulty_flowers("faulty"))
    findings = wb.audit(faulty, progress=False)

    def of_kind(kind):
        return [index for finding in findings if finding.kind == kind for index in finding.records]

    original, copy = of_kind("split-leak")[-2:]
    assert_right("leak", [copy, np.int64(copy), [copy], faulty[copy]], faulty, findings)
    replies = [
        (original, "training split"),
        (copy - len(faulty.splits["train"]), "position in the validation"),
        ((original, copy), "2 numbers"),
        (0, "not part of a leak"),
    ]
    assert_replies("leak", replies, faulty, findings)

    poor = of_kind("low-quality") + of_kind("undecodable")
    assert_right("poor_images", [lambda _: set(poor), lambda _: np.array(poor)], findings)
    replies = [
        (lambda findings: findings[1:], "those are findings"),
        (lambda _: [of_kind("low-quality"), of_kind("undecodable")], "list of lists"),
        (lambda _: of_kind("low-quality"), "undecodable examples are missing"),
        (lambda _: [0, *poor], "example 0 is not"),
        (lambda _: ..., "Not answered yet"),
    ]
    assert_replies("poor_images", replies, findings)


@pytest.mark.slow
def test_mended(records):
    ending = [aug.Brightness(0.2), aug.Clip(), aug.Standardize()]
    answers = [
        [aug.Resize(160, "crop"), aug.RandomCrop(144), *ending],
        wb.Recipe([aug.RandomResizedCrop(128), *ending]),
    ]
    assert_right("mended", answers, records)
    replies = [
        (wb.Recipe.classic(227), "lint still finds"),
        ([aug.Resize(256, "crop"), aug.RandomCrop(16), *ending], "at least 128"),
        ([aug.RandomCrop(16), aug.Resize(128), *ending], "at least 128"),
        ([aug.RandomResizedCrop(128), aug.Standardize()], "keep the Brightness"),
        ([aug.Resize(128), *ending], "keep the random crop"),
        ([..., aug.RandomCrop(227), *ending], "Not answered yet"),
    ]
    assert_replies("mended", replies, records)


def test_own_step():
    def applying(function):
        @dataclass(frozen=True)
        class Own(aug.Step):
            def apply(self, image, params):
                return function(image)

        return Own

    @dataclass(frozen=True)
    class WithItsOwnCoin(aug.Step):
        def draw(self, seed, shape):
            return {"heads": bool(np.random.default_rng(seed).integers(2))}

        def apply(self, image, params):
            return 1 - image if params["heads"] else image

    negative = applying(lambda image: 1 - image)
    assert_right("own_step", [negative(p=0.5), WithItsOwnCoin()])
    replies = [
        (negative, "that is the class"),
        (negative(), "200 of 200"),
        (WithItsOwnCoin(p=0.5), "about half"),
        (applying(lambda image: 255 - image)(p=0.5), "white is 1"),
        (applying(lambda image: -image)(p=0.5), "negative numbers"),
        (applying(lambda image: image.max() - image)(p=0.5), "brightest value"),
        (applying(np.flip)(p=0.5), "not right"),
        (applying(lambda image: image)(), "does not change"),
        (applying(lambda image: ...)(p=0.5), "Not answered yet"),
    ]
    assert_replies("own_step", replies)


def test_flip_box():
    assert_right("flip_box", [lambda x0, y0, x1, y1: [1 - x1, y0, 1 - x1 + (x1 - x0), y1]])
    replies = [
        (lambda x0, y0, x1, y1: (1 - x0, y0, 1 - x1, y1), "larger than xmax"),
        (lambda x0, y0, x1, y1: (x0, 1 - y1, x1, 1 - y0), "upside down"),
        (lambda x0, y0, x1, y1: (x1, y0, x0, y1), "has not moved"),
        (lambda x0, y0, x1, y1: (-x1, y0, -x0, y1), "outside the image"),
        (lambda x0, y0, x1, y1: (1 - x1, 1 - x0), "answer is 0.6, 0.9."),
        (lambda x0, y0, x1, y1: (x0 + 0.5, y0, x1 + 0.5, y1), "answer is 1, 0.1, 1.45, 0.3"),
    ]
    assert_replies("flip_box", replies)


@pytest.mark.framework
def test_own_pipeline(records):
    def augment(image, label):
        return tf.image.random_flip_left_right(image), label

    images = np.stack([tf.image.resize(example.image, (32, 32)) / 255 for example in records])
    decoded = tf.data.Dataset.from_tensor_slices((images, [example.class_index for example in records]))
    assert_right("own_pipeline", [decoded.map(augment).shuffle(60, seed=0).batch(10).prefetch(1)])
    replies = [
        (decoded.map(augment).cache().shuffle(60, seed=0).batch(10), "identical-epochs"),
        (decoded.cache().shuffle(60, seed=0).batch(10), "augment"),
        (decoded.shuffle(60, seed=0).cache().map(augment).batch(10), "Shuffle after cache"),
        (decoded.cache().map(augment).batch(10).shuffle(60, seed=0), "before batch"),
        (decoded.cache().map(augment).batch(10), "share a batch"),
        (tf.data.Dataset.from_tensor_slices([b"a record"]).batch(10), "stage that decodes"),
        (decoded.map(augment), "Call batch"),
        ([], "tf.data dataset"),
    ]
    assert_replies("own_pipeline", replies)


def test_any_way_up():
    assert_right("any_way_up", [[aug.Resize(48), aug.Rotate(180)], [aug.QuarterTurns(), aug.RandomResizedCrop(48)]])
    replies = [
        ([aug.Resize(48), aug.Flip(), aug.Rotate(20)], "never moves to the bottom"),
        ([aug.Resize(128), aug.RandomCrop(48), aug.Noise()], "never moves to the bottom"),
        ([aug.QuarterTurns()], "48 × 48"),
        (aug.QuarterTurns(), "list of steps"),
    ]
    assert_replies("any_way_up", replies)


@pytest.mark.slow
def test_own_recipe(records):
    assert_right("own_recipe", [[aug.Resize(32, "pad"), aug.QuarterTurns()]], records)
    replies = [([aug.Resize(32)], "same image every time"), (wb.Recipe.classic(227), "lint still finds")]
    assert_replies("own_recipe", replies, records)


def test_conv_weights():
    assert_right("conv_weights", [4608])
    assert_replies("conv_weights", [(288, "one input channel"), (144, "one filter"), (512, "1 × 1"), (4640, "bias")])


def test_best_epoch():
    def by_sorting(history):
        return min(enumerate(history["val_loss"], 1), key=lambda pair: pair[1])[0]

    assert_right("best_epoch", [by_sorting], RUN)
    replies = [
        (lambda history: np.argmin(history["val_loss"]), "starts at 0"),
        (lambda history: min(history["val_loss"]), "the lowest loss"),
        (lambda history: np.argmax(history["val_loss"]) + 1, "highest loss"),
        (lambda history: np.argmax(history["val_accuracy"]) + 1, "validation accuracy"),
        (lambda history: np.argmin(history["loss"]) + 1, "training loss"),
        (lambda history: np.argmax(history["accuracy"]) + 1, "training curve"),
        (lambda history: np.argmax(history["val_accuracy"]), "whose best epoch is 3"),
        (lambda history: np.argmin(history["loss"]), "training curve"),
        (lambda history: 3, "for your run"),
    ]
    assert_replies("best_epoch", replies, RUN)


def test_recall_is_told_from_the_precision_even_where_the_model_has_them_equal():
    nothing = np.zeros(0)
    symmetric = np.array([[9, 1], [1, 9]])
    evaluation = Evaluation(["roses", "tulips"], symmetric, [], None, [], nothing, nothing, nothing, 0, 0)
    assert_right("recall", [lambda matrix, label: round(matrix[label][label] / sum(matrix[label]), 2)], evaluation)
    replies = [
        (lambda matrix, label: matrix[label, label] / matrix[:, label].sum(), "precision"),
        (lambda matrix, label: matrix[label, label] / matrix.sum(), "divides by all images"),
        (lambda matrix, label: 100 * matrix[label, label] / matrix[label].sum(), "percentage"),
        (lambda matrix, label: matrix.trace() / matrix.sum(), "accuracy"),
        (lambda matrix, label: matrix[label, label], "number of images found"),
        (lambda matrix, label: 3 / 8, "for roses"),
    ]
    assert_replies("recall", replies, evaluation)


def test_gap():
    assert_right("gap", [lambda history: np.subtract(history["accuracy"], history["val_accuracy"])[-1]], RUN)
    replies = [
        (lambda history: history["val_accuracy"][-1] - history["accuracy"][-1], "sign"),
        (lambda history: 100 * (history["accuracy"][-1] - history["val_accuracy"][-1]), "percentage"),
        (lambda history: history["val_loss"][-1] - history["loss"][-1], "losses"),
        (lambda history: max(history["accuracy"]) - max(history["val_accuracy"]), "best accuracies"),
        (lambda history: 0.28, "for your run"),
    ]
    assert_replies("gap", replies, RUN)


def test_margin():
    assert_right("margin", [lambda p, n: 2 * (p * (1 - p)) ** 0.5 / n**0.5])
    replies = [
        (lambda p, n: 1.96 * p * (1 - p) / n, "square root is missing"),
        (lambda p, n: (p * (1 - p) / n) ** 0.5, "standard error"),
        (lambda p, n: 1.96 * (p * (1 - p)) ** 0.5 / n, "under the square root"),
        (lambda p, n: 196 * (p * (1 - p) / n) ** 0.5, "percentage points"),
        (lambda p, n: 0.111, "for 0.3 on 400"),
    ]
    assert_replies("margin", replies)


def test_noise():
    assert_right("noise", [6146.56, 6400, 6000])
    assert_replies("noise", [(3136, "square the 1.96"), (0, "number of images"), (1000, "±0.0248")])
