"""A score is on images that neither trained the model nor chose its epoch."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import workbench as wb
from tests.data.test_families import versions, with_mirror_images
from tests.helpers import encoded, keras, make_tree, photo, write_records
from workbench.models import head
from workbench.training import state

framework = pytest.mark.framework


def linear(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])


def train(data, out="run", **options):
    options = {"recipe": wb.Recipe([wb.augment.Resize(8)]), "model": linear, "epochs": 1, "progress": False} | options
    return wb.train(data, out, **options)


def photos(root, numbers, version="fine.jpg", names="01"):
    return make_tree(root, {f"{names[n % len(names)]}/{n}.jpg": versions(n)[version] for n in numbers})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Forty photos with no splits, whose classes 0 and 1 mean nothing."""
    return photos(tmp_path_factory.mktemp("noise") / "photos", range(40))


@pytest.fixture(scope="module")
def lucky(folder):
    """Many epochs at a high rate, so that some epoch does well by chance."""
    return train(folder, folder.parent / "run", epochs=25, learning_rate=0.3)


def scored_photos(evaluation, data):
    return {int(Path(example.filename).stem) for example in wb.open_dataset(data).select(evaluation.indices)}


def test_choosing_among_epochs_that_guess_gives_no_better_than_chance():
    random = np.random.default_rng(0)
    honest = []
    best = []
    for right in random.binomial(5, 0.5, (400, 30, 2)).tolist():
        history = [tuple(state.HalfScore(5, count, random.random()) for count in epoch) for epoch in right]
        raw = [sum(epoch) / 10 for epoch in right]
        honest.append(state.unbiased_accuracy(history, raw))
        best.append(max(raw))
    assert np.mean(best) > 0.75
    assert np.mean(honest) == pytest.approx(0.5, abs=0.025)


@framework
def test_the_accuracy_is_below_that_of_the_luckiest_epoch(lucky):
    assert lucky.accuracy < max(lucky.history["val_accuracy"])
    assert wb.open_run(lucky.path).accuracy == lucky.accuracy


@framework
def test_evaluating_the_training_folder_scores_what_was_held_out(lucky, folder):
    scores = lucky.evaluate(folder)
    assert scores.count == 8
    assert scores.accuracy == lucky.accuracy
    assert lucky.evaluate(folder, split="validation").indices.tolist() == scores.indices.tolist()


@framework
def test_all_images_are_scored_on_request_and_the_headline_says_so(lucky, folder):
    scores = lucky.evaluate(folder, split="all")
    assert "on 40 images, of which the model trained on 32" in repr(scores)
    assert scores.probabilities[:, 0] == pytest.approx([answer.probabilities["0"] for answer in lucky.predict(folder)])


@framework
def test_held_out_images_cannot_be_dropped_for_being_mistakes(lucky, folder):
    decisions = wb.Decisions("decisions.json")
    scores = lucky.evaluate(folder, split="all")
    is_held_out = np.isin(scores.worst.indices, lucky.evaluate(folder).indices)
    held_out = scores.worst.select(is_held_out)
    for examples in (scores.worst, held_out[0], list(held_out)):
        with pytest.raises(wb.WorkbenchError, match="later score too high"):
            decisions.drop(examples)
    assert len(decisions) == 0
    decisions.drop(scores.worst.select(~is_held_out))
    decisions.drop(wb.open_dataset(folder)[held_out[0].index])
    assert len(decisions) == len(scores.worst) - len(held_out) + 1


@framework
@pytest.mark.parametrize("how", ["split anew", "cropped", "saved again"])
def test_training_images_are_known_again_in_another_dataset(lucky, folder, how):
    held_out = scored_photos(lucky.evaluate(folder), folder)
    if how == "saved again":
        other = photos("other", range(46), "small.jpg")
    else:
        new = photos("new", range(40, 46))
        other = wb.convert([folder, new], "other", train_size=1, size=24 if how == "cropped" else None)
    assert scored_photos(lucky.evaluate(other), other) == held_out | set(range(40, 46))


@framework
def test_mirror_images_of_training_images_are_not_scored(lucky, folder):
    held_out = scored_photos(lucky.evaluate(folder), folder)
    mirrored = photos("mirrored", range(46))
    for path in mirrored.glob("*/*.jpg"):
        ImageOps.mirror(Image.open(path)).save(path, quality=95)
    assert scored_photos(lucky.evaluate(mirrored), mirrored) == held_out | set(range(40, 46))


@framework
def test_a_held_out_image_is_scored_although_its_mirror_image_has_another_class():
    run = train(with_mirror_images("left", "right"))
    saved_again = wb.convert("d", "saved again", encoding="png", train_size=1)
    assert run.evaluate(saved_again).count == run.evaluate("d").count


@framework
def test_new_images_with_the_names_of_training_images_are_scored(lucky):
    namesakes = make_tree("new", {f"{n % 2}/{n}.jpg": versions(100 + n)["fine.jpg"] for n in range(10)})
    assert lucky.evaluate(wb.convert(namesakes, "records", size=32, train_size=1)).count == 10


@framework
def test_padded_images_cannot_be_told_from_training_images(lucky, folder):
    padded = wb.convert(folder, "padded", size=32, fit="pad")
    with pytest.raises(wb.WorkbenchError, match="not possible to tell whether the model trained on some"):
        lucky.evaluate(padded)
    assert lucky.evaluate(padded, split="all").count == 40


@framework
def test_images_that_were_all_trained_on_are_refused(lucky, folder):
    data = wb.open_dataset(folder)
    trained = data.select(~np.isin(data.indices, lucky.evaluate(folder).indices))
    with pytest.raises(wb.WorkbenchError, match='trained on all of these images.*split="all"'):
        lucky.evaluate(trained)


@framework
def test_numbered_folders_are_matched_by_name(lucky):
    scores = lucky.evaluate(photos("shifted", range(50, 60), names="12"))
    assert scores.confusion.sum(axis=1).tolist() == [0, 5]
    assert "not counting 5 more whose classes the model does not know" in repr(scores)


@framework
def test_other_names_are_asked_about_and_can_be_given(lucky):
    colors = photos("colors", range(50, 56), names=["red", "green", "green"])
    with pytest.raises(wb.WorkbenchError, match="The model knows '0', '1'.*class_names="):
        lucky.evaluate(colors)
    assert lucky.evaluate(colors, class_names=["red", "green"]).confusion.sum(axis=1).tolist() == [2, 4]
    assert lucky.evaluate(colors, class_names={"red": 1, "green": 0}).confusion.sum(axis=1).tolist() == [4, 2]
    assert lucky.evaluate(colors, class_names={"1": "red", "0": "green"}).confusion.sum(axis=1).tolist() == [4, 2]
    assert lucky.evaluate(colors, class_names={"1": "red"}).confusion.sum(axis=1).tolist() == [0, 2]


@framework
def test_numbers_that_could_be_names_or_labels_are_asked_about():
    run = train(photos("photos", range(10), names="12"))
    nameless = write_records("nameless", [{"image": encoded(photo(n)), "label": n % 2} for n in range(50, 54)])
    with pytest.raises(wb.WorkbenchError, match="class_names="):
        run.evaluate(nameless)
    assert run.evaluate(nameless, class_names=["0", "1"]).count == 4


@framework
@pytest.mark.parametrize("held", ["val", "test", "validation="])
def test_copies_of_held_out_images_are_not_trained_on(held):
    photos("data/train", range(20))
    copies = photos(f"data/{held}" if held != "validation=" else "other", range(14, 24), "coarse.jpg")
    data = "data/train" if held == "validation=" else "data"
    run = train(data, validation=copies if held == "validation=" else None)
    assert any("Left out 6 of the 20 training images" in note for note in run.notes)
    assert run.evaluate(copies).count == 10
    assert run.evaluate("data/train", split="all").trained == (12 if held == "test" else 14)


@framework
def test_a_split_column_that_cuts_through_a_group_does_not_leak():
    make_tree(".", [f"{n}.jpg" for n in range(24)])
    rows = [f"{n}.jpg,{'ab'[n // 12]},p{n // 3},{'val' if n % 12 < 4 else 'train'}" for n in range(24)]
    Path("scans.csv").write_text("\n".join(["file,label,patient_id,split", *rows]))
    run = train("scans.csv")
    assert any("Left out 4 of the 16 training images" in note for note in run.notes)
    assert run.evaluate("scans.csv").count == 8


@framework
def test_a_validation_split_of_nothing_but_copies_is_refused():
    shutil.copytree(photos("data/train", range(10)), "data/val")
    with pytest.raises(wb.WorkbenchError, match="10 of its 10 training images are copies"):
        train("data")


@framework
def test_a_resumed_run_ends_with_the_accuracy_of_an_unbroken_one(folder):
    constant = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.3)]
    train(folder, epochs=2, callbacks=constant)
    resumed = train(folder, epochs=4, resume=True, callbacks=constant)
    unbroken = train(folder, "unbroken", epochs=4, callbacks=constant)
    assert resumed.accuracy == unbroken.accuracy == resumed.evaluate(folder).accuracy


@framework
def test_a_damaged_record_of_the_images_is_named(lucky, folder):
    copy = Path(shutil.copytree(lucky.path, "copy"))
    (copy / "images.npy").write_bytes((copy / "images.npy").read_bytes()[:-9])
    with pytest.raises(wb.WorkbenchError, match="images.npy is not a valid file"):
        wb.open_run(copy).evaluate(folder)


def simulated_model(random, count, sharpness, temperature=1.0):
    """Probabilities and labels of a model that is calibrated once its logits are divided by `temperature`."""
    logits = random.normal(0, sharpness, (count, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    exponents = np.exp(temperature * (logits - logits.max(axis=1, keepdims=True)))
    return (exponents / exponents.sum(axis=1, keepdims=True)).astype(np.float32), labels


@pytest.mark.parametrize("count", [10, 40, 250])
@pytest.mark.parametrize("sharpness", [2, 12])
def test_a_calibrated_model_is_left_alone(count, sharpness):
    random = np.random.default_rng(0)
    temperatures = [head.helpful_temperature(*simulated_model(random, count, sharpness)) for _ in range(60)]
    assert np.count_nonzero(np.array(temperatures) != 1) <= 2


@pytest.mark.parametrize("temperature", [0.5, 2.5])
def test_a_model_that_is_too_sure_or_too_unsure_is_calibrated(temperature):
    model = simulated_model(np.random.default_rng(0), 250, 3, temperature)
    assert head.helpful_temperature(*model) == pytest.approx(temperature, rel=0.2)


@framework
def test_records_that_lack_a_shard_are_not_trained_on():
    for number in (0, 1, 3):
        write_records(f"d/train-0000{number}-of-00004", [{"image": encoded(photo(number)), "label": number % 2}])
    with pytest.warns(wb.WorkbenchWarning):
        records = wb.open_records("d")
    with pytest.raises(wb.WorkbenchError, match="lacks 1 shard"):
        train(records)
