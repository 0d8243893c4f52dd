import pickle
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import WITHOUT_TENSORFLOW, needs, python
from workbench import augment as aug

RECIPE = wb.Recipe.light(16)


@pytest.mark.parametrize("recipe", [RECIPE, wb.Recipe([*RECIPE, aug.CutMix()])])
def test_its_items_are_the_tiles_of_the_preview_and_a_copy_keeps_its_epoch(records, recipe):
    data = wb.Augmented(records, recipe, seed=4, channels_first=True)
    data.set_epoch(3)
    first = data[0][0]  # a copy of one that is in use carries its chain along
    copy = pickle.loads(pickle.dumps(data))
    np.testing.assert_array_equal(copy[0][0], first)
    data.set_epoch(0)
    shown, positions = wb.preview(records, recipe, seed=4, epoch=3), list(records.splits["train"].indices)
    for image, label, index in zip(shown.images, shown.labels, shown.indices, strict=True):
        found = copy[positions.index(index)]
        np.testing.assert_array_equal(found[0], image.transpose(2, 0, 1))
        np.testing.assert_array_equal(found[1], label)
    assert len(list(data)) == 50 and not np.array_equal(data[0][0], copy[0][0])


LOADERS = {
    "torch": """
    from torch.utils.data import DataLoader
    loader = DataLoader(data, 10, num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
    """,
    "grain": """
    import grain
    from absl import flags
    flags.FLAGS.mark_as_parsed()
    sampler = grain.samplers.SequentialSampler(len(data))
    loader = grain.DataLoader(data_source=data, sampler=sampler, worker_count=2)
    """,
}
SCRIPT = """
import numpy as np, workbench as wb
if __name__ == "__main__":
    data = wb.Augmented({path!r}, wb.Recipe.light(16))
    {loader}
    for epoch in range(2):
        data.set_epoch(epoch)
        images = np.concatenate([np.reshape(np.asarray(batch[0]), (-1, 16, 16, 3)) for batch in loader])
        assert np.array_equal(images, [image for image, _ in data])
        print(hash(images.tobytes()))
    if hasattr(loader, "dataset"):
        assert not wb.lint(loader) and data.epoch == 1
    assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.parametrize("library", LOADERS)
def test_spawned_workers_give_new_draws_each_epoch_without_tensorflow(records, library):
    needs(library)
    Path("job.py").write_text(
        WITHOUT_TENSORFLOW + SCRIPT.format(path=str(records.path), loader=LOADERS[library].strip())
    )
    printed = python("import runpy; runpy.run_path('job.py', run_name='__main__')").stdout
    assert len(set(printed.split())) == 2
