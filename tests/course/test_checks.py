"""Each exercise's check, on blank, wrong and right answers. The lessons' own tests try the printed solutions."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.helpers import photo, tf
from workbench import augment as aug
from workbench.course import check
from workbench.course.checking import EXERCISES
from workbench.tfrecord import proto
from workbench.training.evaluation import Evaluation

RELEASED = (
    "baseline mean_colour three_splits own_example record_bytes planes filter leak mended own_step best_epoch "
    "recall gap noise"
)
FUNCTIONS = ("count_records", "to_planes", "flip_box", "margin")
RUN = SimpleNamespace(
    history={
        "loss": [1.5, 1.0, 0.7, 0.5, 0.3],
        "val_loss": [1.6, 1.3, 0.9, 1.0, 1.1],
        "accuracy": [0.3, 0.5, 0.7, 0.8, 0.9],
        "val_accuracy": [0.3, 0.5, 0.6, 0.7, 0.65],
    },
    accuracy=0.7,
)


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


def test_mean_colour():
    image = photo() * np.array([1, 0.6, 0.3])
    means = image.reshape(-1, 3).mean(axis=0)
    assert_right("mean_colour", [means, [round(one) for one in means], means[None, None]], image)
    replies = [
        (image.mean(), "one number"),
        (image.mean(axis=2), "gray image"),
        (image.mean(axis=0), "an axis besides"),
        (means / 255, "from 0 to 1"),
        (means[::-1], "blue, green, red"),
        ([1, 2, 3], "other ones"),
    ]
    assert_replies("mean_colour", replies, image)


def test_baseline():
    garden = wb.Arrays([photo()] * 8, list("aaabbbcd"))
    assert_right("baseline", [3 / 8, 0.38, np.float32(0.375), np.array([0.375])], garden)
    replies = [
        (1 / 8, "least common"),
        (1 / 4, "at random"),
        (3, "number of images"),
        (37.5, "percentage"),
        ("0.375", "is text"),
        (True, "is a number"),
        (np.array(["daisy"]), "that is an array"),
        (float("nan"), "it is not"),
    ]
    assert_replies("baseline", replies, garden)


@pytest.mark.slow
def test_three_splits_and_own_records():
    source = wb.Arrays([photo(seed) for seed in range(100)], list("ab") * 50)

    def converted(name, **settings):
        return wb.convert(source, name, progress=False, **settings)

    right = converted("right", size=(64, 64), encoding="png", train_size=0.6, test_size=0.2, seed=4)
    of_the_rest = converted("of_the_rest", size=64, train_size=0.64, test_size=0.2)
    unresized, two = converted("unresized", train_size=0.6, test_size=0.2), converted("two")
    assert_right("three_splits", [right])
    replies = [(of_the_rest, "64% for training"), (unresized, "24 × 32"), (two, "no test split"), ("right", "a str")]
    assert_replies("three_splits", replies)
    assert_right("own_records", [right, of_the_rest, unresized])
    starved = converted("starved", train_size=0.2, test_size=0.4)
    assert_replies("own_records", [(two, "no test split"), (starved, "at least half")])


@pytest.mark.framework
def test_own_example():
    def example(**features):
        return tf.train.Example(features=tf.train.Features(feature=features))

    name = tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"roses"]))
    label = tf.train.Feature(int64_list=tf.train.Int64List(value=[2]))
    assert_right("own_example", [example(name=name, label=label).SerializeToString()], "roses")
    replies = [
        (example(name=name), "still an object"),
        (b"roses", "no Example"),
        ("roses", "a record is bytes"),
        (example(text=name).SerializeToString(), "none is called name"),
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
        (parsed, "whole parsed dictionary"),
        (lambda record: parsed(record, "label")["label"], "no feature of that name"),
        (lambda record: parsed(record, kind="string")["image/class/label"], "another type"),
        (lambda record: parsed(record, "image/class/text", "string")["image/class/text"], "holds text"),
        (lambda record: proto.parse(record)["image/height"][0], "your function gives"),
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
    assert_replies("count_records", [(counter(4), "counts"), (lambda path: len(Path(path).read_bytes()), "counts")])


def test_record_bytes():
    assert_right("record_bytes", [27650, 27650.0, np.int32(27650)])
    replies = [(27648, "pixels alone"), (27649, "one label byte"), (9218, "gray"), ("27650", "is text"), (5, "not 5")]
    assert_replies("record_bytes", replies)


def test_planes():
    image = photo(0, 32, 32)
    values = np.concatenate([image[..., channel].ravel() for channel in range(3)])
    assert_right("planes", [image, image / 255, image.tolist()], values)
    replies = [
        (values.reshape(3, 32, 32), "halfway"),
        (values.reshape(32, 32, 3), "ghosts"),
        (values.reshape(3, 32, 32).T, "on its side"),
        (image[..., ::-1], "pixels are not"),
        (values, "its shape is (3072,)"),
    ]
    assert_replies("planes", replies, values)
    assert np.array_equal(check("planes", values.reshape(32, 32, 3), values)._image.ravel(), values)


def test_to_planes():
    def planes(image):
        return np.concatenate([image[..., channel].ravel() for channel in range(3)])

    assert_right("to_planes", [lambda image, label: np.insert(planes(image), 0, label)])
    assert_right("to_planes", [lambda image, label: bytearray([label, *planes(image)])])
    replies = [
        (lambda image, label: bytes([label]) + image.tobytes(), "rows of pixels"),
        (lambda image, label: planes(image), "label is missing"),
        (lambda image, label: bytes(label) + planes(image).tobytes(), "63 bytes"),
        (lambda image, label: bytes([label]) + image.T.tobytes(), "order is not"),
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


def test_leak(records):
    findings = [wb.Finding("duplicate", "", (1, 2)), wb.Finding("split-leak", "", (7, 53))]
    assert_right("leak", [53, np.int64(53), [53], records[53]], records, findings)
    replies = [(7, "training split"), (3, "position within"), ((7, 53), "2 numbers"), (2, "in no leak")]
    assert_replies("leak", replies, records, findings)


def test_poor_images():
    kinds = {"duplicate": (1, 2), "low-quality": (3, 4), "undecodable": (5,)}
    findings = [wb.Finding(kind, "", records) for kind, records in kinds.items()]
    assert_right("poor_images", [lambda _: {5, 4, 3}, lambda _: np.array([3, 4, 5])], findings)
    replies = [
        (lambda found: found[1:], "those are findings"),
        (lambda _: [(3, 4), (5,)], "list of lists"),
        (lambda _: [3, 4], "undecodable are missing"),
        (lambda _: [2, 3, 4, 5], "record 2 is neither"),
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
        (wb.Recipe.classic(227), "lint still says"),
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
        (negative(), "200 images of 200"),
        (WithItsOwnCoin(p=0.5), "about half"),
        (applying(lambda image: 255 - image)(p=0.5), "white is 1"),
        (applying(lambda image: -image)(p=0.5), "negative numbers"),
        (applying(lambda image: image.max() - image)(p=0.5), "brightest value"),
        (applying(np.flip)(p=0.5), "not negatives"),
        (applying(lambda image: image)(), "as it is"),
        (applying(lambda image: ...)(p=0.5), "Not answered yet"),
    ]
    assert_replies("own_step", replies)


def test_flip_box():
    assert_right("flip_box", [lambda x0, y0, x1, y1: [1 - x1, y0, 1 - x1 + (x1 - x0), y1]])
    replies = [
        (lambda x0, y0, x1, y1: (1 - x0, y0, 1 - x1, y1), "larger than xmax"),
        (lambda x0, y0, x1, y1: (x0, 1 - y1, x1, 1 - y0), "upside down"),
        (lambda x0, y0, x1, y1: (x1, y0, x0, y1), "same side"),
        (lambda x0, y0, x1, y1: (1 - x1, 1 - x0), "four numbers"),
        (lambda x0, y0, x1, y1: (x0 + 0.5, y0, x1 + 0.5, y1), "came out as (1.0, 0.1, 1.45, 0.3)"),
    ]
    assert_replies("flip_box", replies)


@pytest.mark.framework
def test_own_pipeline():
    def augment(image, label):
        return tf.image.random_flip_left_right(image), label

    images = np.stack([photo(seed) for seed in range(60)]).astype("float32") / 255
    decoded = tf.data.Dataset.from_tensor_slices((images, np.arange(60) % 3))
    assert_right("own_pipeline", [decoded.map(augment).shuffle(60, seed=0).batch(10).prefetch(1)])
    replies = [
        (decoded.map(augment).cache().shuffle(60, seed=0).batch(10), "identical-epochs"),
        (decoded.cache().shuffle(60, seed=0).batch(10), "augment"),
        (decoded.shuffle(60, seed=0).cache().map(augment).batch(10), "Shuffle after the cache"),
        (decoded.cache().map(augment).batch(10).shuffle(60, seed=0), "before batching"),
        (decoded.cache().map(augment).batch(10), "share a batch"),
        (tf.data.Dataset.from_tensor_slices([b"a record"]).batch(10), "stage that decodes"),
        (decoded.map(augment), "Call batch"),
        ([], "tf.data dataset"),
    ]
    assert_replies("own_pipeline", replies)


def test_any_way_up():
    assert_right("any_way_up", [[aug.Resize(48), aug.Rotate(180)], [aug.QuarterTurns(), aug.RandomResizedCrop(48)]])
    replies = [
        ([aug.Resize(48), aug.Flip(), aug.Rotate(20)], "never ends up at the bottom"),
        ([aug.Resize(128), aug.RandomCrop(48), aug.Noise()], "never ends up at the bottom"),
        ([aug.QuarterTurns()], "48 × 48"),
        (aug.QuarterTurns(), "list of steps"),
    ]
    assert_replies("any_way_up", replies)


@pytest.mark.slow
def test_own_recipe(records):
    assert_right("own_recipe", [[aug.Resize(32, "pad"), aug.QuarterTurns()]], records)
    replies = [([aug.Resize(32)], "augments nothing"), (wb.Recipe.classic(227), "lint still says")]
    assert_replies("own_recipe", replies, records)


def test_conv_weights():
    assert_right("conv_weights", [4608])
    assert_replies("conv_weights", [(288, "one input channel"), (144, "one filter"), (4640, "bias")])


def test_best_epoch():
    assert_right("best_epoch", [3, np.int64(3)], RUN)
    replies = [(2, "counts from 0"), (0.9, "loss itself"), (1, "highest"), (4, "accuracy"), (5, "training loss")]
    assert_replies("best_epoch", replies, RUN)


def evaluation_of(confusion, records):
    nothing = np.zeros(0)
    return Evaluation(["roses", "tulips"], np.array(confusion), [], records, [], nothing, nothing, nothing, 0, 0)


def test_recall(records):
    evaluation = evaluation_of([[11, 1], [5, 3]], records)
    assert_right("recall", [3 / 8, 0.38, 0.37], evaluation)
    replies = [(3 / 4, "precision"), (37.5, "percentage"), (0.7, "accuracy"), (3, "how many"), (0.4, "not 0.4")]
    assert_replies("recall", replies, evaluation)
    none_found = evaluation_of([[11, 1], [5, 0]], records)
    assert_replies("recall", [(0.4, "not 0.4")], none_found)


def test_gap():
    assert_right("gap", [0.25, 0.9 - 0.65], RUN)
    assert_replies("gap", [(-0.25, "sign"), (25, "percentage"), (0.8, "gap in loss"), (0.2, "best epoch")], RUN)


def test_margin():
    assert_right("margin", [lambda p, n: 2 * (p * (1 - p)) ** 0.5 / n**0.5])
    replies = [
        (lambda p, n: 1.96 * p * (1 - p) / n, "square root is missing"),
        (lambda p, n: (p * (1 - p) / n) ** 0.5, "standard error"),
        (lambda p, n: 1.96 * (p * (1 - p)) ** 0.5 / n, "under the square root"),
        (lambda p, n: 0.111, "for 0.3 on 400"),
    ]
    assert_replies("margin", replies)


def test_noise():
    assert_right("noise", [6146.56, 6400, 6000])
    assert_replies("noise", [(3136, "squares the 1.96"), (0, "number of images"), (1000, "±0.0248")])
