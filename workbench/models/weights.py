"""Pretrained weights that are on this machine already, for working without a network."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from workbench._util.cache import data_folder
from workbench._util.folders import new_folder
from workbench.errors import WorkbenchError

PRESET = "hf://timm/resnet18.a1_in1k"
_FILES = ("config.json", "model.safetensors")


def local_preset(preset: str) -> Path | None:
    """The folder that `preset` names, its copy in the data folder, or its earlier download."""
    if os.path.isdir(own := os.path.expanduser(preset)):
        return Path(own)
    if not preset.startswith("hf://"):
        return None
    folders = [data_folder() / preset.rsplit("/", 1)[-1]]
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(preset.removeprefix("hf://"), _FILES[-1]), str):
            folders.append(Path(cached).parent)
    return next((folder for folder in folders if all(os.path.isfile(folder / name) for name in _FILES)), None)


def download_weights() -> Path:
    """Fetch ResNet-18's weights (47 MB) into the data folder, where training looks first."""
    folder = data_folder() / PRESET.rsplit("/", 1)[-1]
    if local_preset(PRESET) == folder:
        return folder
    try:
        from huggingface_hub import hf_hub_download

        fetched = [hf_hub_download(PRESET.removeprefix("hf://"), name) for name in _FILES]
    except Exception as error:  # the hub's client has errors of its own
        raise WorkbenchError(
            f'Could not download {PRESET}: {error}. It needs a network, and pip install ".[pretrained]".'
        ) from error
    with new_folder(folder) as draft:
        for name, path in zip(_FILES, fetched, strict=True):
            shutil.copyfile(path, draft / name)
    return folder
