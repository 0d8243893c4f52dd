import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, encoded, photo, python, tf, write_records
from workbench import augment as aug
from workbench.augment.chain import Chain, Key
from workbench.augment.loader import Batches, Loader

RECIPE = wb.Recipe.strong(24)


def one_pass(dataset):
    return {
        name.decode(): image
        for images, _, names in dataset.as_numpy_iterator()
        for image, name in zip(images, names, strict=True)
    }


@pytest.mark.framework
def test_a_preview_tile_is_the_tensor_that_training_gets(records):
    dataset = wb.train_batches(records, RECIPE, batch_size=7, seed=5, with_filenames=True)
    for epoch in range(3):  # the first fills the cache, and the others use it
        batches, shown = one_pass(dataset), wb.preview(records, RECIPE, seed=5, epoch=epoch)
        assert shown.filenames == list(batches)[:16]
        np.testing.assert_array_equal(shown.images, [batches[name] for name in shown.filenames])


@pytest.mark.framework
def test_each_pass_has_every_example_once_with_new_order_and_draws(records):
    dataset = wb.train_batches(records, RECIPE, batch_size=16, with_filenames=True)
    first, second = one_pass(dataset), one_pass(dataset)
    assert [len(labels) for _, labels, _ in dataset] == [16, 16, 16, 2] and len(dataset) == 4
    assert sorted(first) == sorted(second) == sorted(example.filename for example in records.splits["train"])
    assert list(first) != list(second)
    assert all(distance(first[name], second[name]).max() > 0.01 for name in first)
    later = one_pass(wb.train_batches(records, RECIPE, batch_size=3, epoch=1, with_filenames=True))
    assert all((later[name] == second[name]).all() for name in second)
    repeated = [image for image, _ in wb.train_batches(records, RECIPE, batch_size=50).repeat(2)]
    np.testing.assert_array_equal(repeated, [list(first.values()), list(second.values())])


@pytest.mark.framework
def test_draws_do_not_depend_on_the_other_records_or_the_cache(records):
    whole = one_pass(wb.train_batches(records, RECIPE, with_filenames=True))
    with pytest.warns(wb.WorkbenchWarning, match="Left out 2 of the 12 selected examples, because only the train"):
        roses = one_pass(wb.train_batches(records.filter("roses"), RECIPE, with_filenames=True))
    assert len(roses) == 10 and all((whole[name] == roses[name]).all() for name in roses)
    for room in (0, 50_000):
        loader = Loader(records, cache_bytes=room)
        for example in [*records.splits["train"]] * 2:
            np.testing.assert_array_equal(
                loader.run(Chain(RECIPE), Key(example=example.index)).image, whole[example.filename]
            )
        assert sum(pixels.nbytes for pixels in loader.cache.pixels.values()) <= room


@pytest.mark.framework
def test_memory_is_used_again_only_once_every_view_and_tensor_has_let_go(records):
    batches = Batches(records[:5], RECIPE, batch_size=2, seed=None)
    row = batches.load(0, 0).images[0]
    address, before = row.ctypes.data, row.copy()
    other = batches.load(0, 1).images
    np.testing.assert_array_equal(row, before)
    del row
    assert batches.load(0, 2).images.ctypes.data == address != other.ctypes.data

    dataset = wb.train_batches(records, RECIPE, batch_size=2)
    held = [(images, np.array(images)) for images, _ in dataset]
    assert len(list(dataset)) == 25 and all(np.array_equal(images, copy) for images, copy in held)


@pytest.mark.framework
def test_evaluation_takes_the_validation_split_in_order(records):
    dataset = wb.eval_batches(records, wb.Recipe.classic(20), with_filenames=True)
    assert dataset.element_spec[:2] == (tf.TensorSpec((None, 20, 20, 3)), tf.TensorSpec((None,), tf.int32))
    ((images, labels, names),) = dataset.as_numpy_iterator()
    for image, label, name, example in zip(images, labels, names, records.splits["validation"], strict=True):
        expected = tf.image.per_image_standardization(tf.compat.v1.image.resize(example.image / 255, (20, 20)))
        assert (label, name.decode()) == (example.class_index, example.filename)
        assert distance(image, expected).max() < 1e-3


@pytest.mark.framework
def test_gray_datasets_give_one_channel_and_mixed_ones_three():
    grey, colour = ({"image": encoded(photo(0, 9, 9, channels)), "label": 0} for channels in (1, 3))
    for name, rows, channels in (("gray", [grey], 1), ("mixed", [grey, colour], 3)):
        images, _ = next(iter(wb.train_batches(write_records(name, rows), wb.Recipe.strong(8), split="all")))
        assert images.shape == (len(rows), 8, 8, channels)


@pytest.mark.parametrize(
    "steps", [[aug.Flip()], [aug.Resize((8, 12)), aug.QuarterTurns()], [aug.Resize(8, enabled=False)]]
)
def test_a_recipe_must_fix_its_size(records, steps):
    with pytest.raises(wb.WorkbenchError, match="does not fix its output size"):
        wb.train_batches(records, wb.Recipe(steps))


@pytest.mark.framework
@pytest.mark.slow
def test_a_script_ends_quietly_while_batches_are_still_being_made(records):
    ended = python(f"""
import time
import workbench as wb

def slow(image):
    time.sleep(0.002)
    return image

recipe = wb.Recipe([wb.augment.Resize(8), wb.augment.Apply(slow)])
batches = iter(wb.train_batches({str(records.path)!r}, recipe, batch_size=50).repeat().prefetch(1000))
next(batches)
""")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.framework
def test_the_end_of_a_pass_has_no_tuner_to_wait_for(records):
    assert wb.train_batches(records, RECIPE).prefetch(tf.data.AUTOTUNE).options().autotune.enabled is False


@pytest.mark.framework
def test_batches_carry_their_class_names(records):
    batches = wb.eval_batches(records, wb.Recipe.light(8))
    assert wb.show_batch(batches, count=1).labels == [records.splits["validation"][0].class_name]
