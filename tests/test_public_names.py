"""Editors can see every public name."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import ROOT, encoded, photo, tf, tf_feature, write_records


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mypy"), reason="needs the dev extra")
def test_a_type_checker_sees_every_name():
    Path("use.py").write_text("import workbench as wb\n" + "".join(f"reveal_type(wb.{name})\n" for name in wb.__all__))
    command = [sys.executable, "-m", "mypy", f"--config-file={ROOT / 'pyproject.toml'}", Path("use.py").absolute()]
    seen = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False).stdout
    assert seen.count("Revealed type") == len(wb.__all__) and 'is "Any"' not in seen and "train_size: float" in seen


@pytest.mark.framework
def test_the_tests_own_writer_gives_tensorflows_bytes():
    row = {"image": encoded(photo()), "label": [-1, 300], "name": "é", "weight": 0.5}
    example = tf.train.Example(features={"feature": {key: tf_feature(value) for key, value in row.items()}})
    with tf.io.TFRecordWriter("theirs") as writer:
        writer.write(example.SerializeToString(deterministic=True))
    assert write_records("ours", [row]).read_bytes() == Path("theirs").read_bytes()
