import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

import workbench as wb
from tests.helpers import REAL_DATA, start_frameworks
from workbench import samples

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="the tests that are not slow, with no framework importable")


def pytest_configure(config):
    if config.getoption("--quick"):
        config.option.markexpr = "not framework and not slow"
        sys.modules.update(dict.fromkeys(("tensorflow", "keras", "torch", "jax")))


def pytest_collection_finish(session):
    if any(item.get_closest_marker("framework") for item in session.items):
        start_frameworks()


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Each training ends in a full collection, which would go through the frameworks' millions of objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("WORKBENCH_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not os.path.isdir(REAL_DATA):
        pytest.skip(f"needs real data in {REAL_DATA} (set WORKBENCH_TEST_DATA)")
    return REAL_DATA


@pytest.fixture(scope="session")
def flowers(tmp_path_factory):
    """60 drawn flowers in five class folders."""
    return samples.drawn_flowers(tmp_path_factory.mktemp("drawn") / "flowers", per_class=12, progress=False).path


@pytest.fixture(scope="session")
def records(flowers, tmp_path_factory):
    """Those flowers, converted: 50 for training and 10 for validation."""
    return wb.convert(flowers, tmp_path_factory.mktemp("converted") / "records", progress=False)


@pytest.fixture(scope="session")
def run(records, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    return wb.train(records, out, recipe=wb.Recipe.light(32), epochs=12, progress=False)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """The default pretrained model, downloaded into a data folder of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_DATA", str(tmp_path_factory.getbasetemp() / "stick"))
        try:
            return samples.download_weights()
        except wb.WorkbenchError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))
