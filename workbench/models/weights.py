"""Pretrained weights: where they are on this machine, what input their own files ask for, and loading them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench._util.cache import data_folder
from workbench._util.folders import new_folder
from workbench.errors import WorkbenchError, import_extra

PRESET = "hf://timm/resnet18.a1_in1k"
_FILES = ("config.json", "model.safetensors")
_PROCESSOR = "preprocessor_config.json"  # of a model for Hugging Face's transformers


class BackboneInput(NamedTuple):
    """The input that a backbone was trained on."""

    side: int | None  # pixels
    scale: Any  # for values from 0 to 1: one number, or one for each channel
    offset: Any
    patch: int | None  # pixels, for a transformer


def local_preset(preset: str) -> Path | None:
    """Find the folder that `preset` names, its copy in the data folder, or its earlier download."""
    expanded = os.path.expanduser(preset)
    if os.path.isdir(expanded):
        return Path(expanded)
    if not preset.startswith("hf://"):
        return None
    folders = [data_folder() / preset.rsplit("/", 1)[-1]]
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(preset.removeprefix("hf://"), _FILES[-1])
        if isinstance(cached, str):
            folders.append(Path(cached).parent)
    return next((folder for folder in folders if all(os.path.isfile(folder / name) for name in _FILES)), None)


def download_weights() -> Path:
    """Download ResNet-18's weights (47 MB) into the data folder, so that pretrained models work without a network.

    The environment variable `WORKBENCH_DATA` names the data folder. Weights that are there already are kept.

    Returns:
        The folder that holds the weights.

    Example:
        >>> samples.download_weights().name  # doctest: +SKIP
        'resnet18.a1_in1k'
    """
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


def backbone_input(preset: str) -> BackboneInput:
    """Read the size and the scaling that a preset asks for, without loading its weights."""
    with _hub(preset) as (keras_hub, location):
        from keras_hub.src.utils.preset_utils import check_file_exists, load_json

        config = load_json(location, "config.json")
        patch = config.get("config", config).get("patch_size")
        if isinstance(patch, list):
            patch = patch[0]
        if "model_type" in config:  # keras-hub does not read the processors of these
            processor_location = location if check_file_exists(location, _PROCESSOR) else preset
            return _from_processor(load_json(processor_location, _PROCESSOR), patch)
        converter = keras_hub.layers.ImageConverter.from_preset(location)
    if converter is None:
        raise WorkbenchError(
            f"{preset} does not say how its images are scaled, so the model would get wrong values.",
            advice="Give a {preset=} with all of its files.",
        )
    scale = 255 * np.array(1.0 if converter.scale is None else converter.scale)
    offset = np.array(0.0 if converter.offset is None else converter.offset)
    side = min(converter.image_size) if converter.image_size else None
    return BackboneInput(side, scale.tolist(), offset.tolist(), patch)


def load_backbone(preset: str, size: tuple[int, int], expected: BackboneInput) -> Any:
    """Load a keras-hub backbone, or refuse an image size that it cannot take."""
    with _hub(preset) as (keras_hub, location):
        from keras_hub.src.utils.preset_utils import get_preset_loader

        # DINOv2 is stored for 518 pixels, and stretches its position embeddings to any other square of whole patches.
        stretches = "dino" in get_preset_loader(location).check_backbone_class().__name__.lower()
        if stretches and expected.patch and (size[0] != size[1] or size[0] % expected.patch):
            squares = f"squares whose side is a multiple of {expected.patch}, such as {expected.side}"
            raise _wrong_size(preset, squares, size)
        options = {"image_shape": (*size, 3)} if stretches else {}
        loaded = keras_hub.models.Backbone.from_preset(location, **options)
    needed = loaded.inputs[0].shape[1:3]
    if None not in needed and tuple(needed) != size:
        raise _wrong_size(preset, f"images of {needed[0]} × {needed[1]}", size)
    return loaded


def _from_processor(config: dict[str, Any], patch: int | None) -> BackboneInput:
    """Read the settings of an image processor of Hugging Face's transformers."""
    size = config.get("crop_size" if config.get("do_center_crop") else "size")
    factor = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    normalizes = config.get("do_normalize", True)
    mean = config["image_mean"] if normalizes else 0
    std = config["image_std"] if normalizes else 1
    side = min(size.values()) if isinstance(size, dict) else size
    return BackboneInput(side, np.divide(factor, std).tolist(), (-np.divide(mean, std)).tolist(), patch)


def _wrong_size(preset: str, takes: str, size: tuple[int, int]) -> WorkbenchError:
    return WorkbenchError(
        f"{preset} takes {takes}, and the recipe gives {size[0]} × {size[1]}. "
        "Give a recipe of such a size, or keep the default one."
    )


@contextmanager
def _hub(preset: str) -> Iterator[tuple[Any, str]]:
    """Yield keras-hub and the location of the preset, which is a local folder if there is one."""
    keras_hub = import_extra("keras_hub", "pretrained", "A pretrained model")
    try:
        yield keras_hub, str(local_preset(preset) or preset)
    except WorkbenchError:
        raise
    except Exception as error:  # each hub and file format has errors of its own
        # keras-hub reports a failed download as a missing config.json.
        is_download = isinstance(error, FileNotFoundError) and "://" in preset and local_preset(preset) is None
        cause = "they are not on this machine, and the download failed." if is_download else str(error).strip()[:300]
        raise WorkbenchError(
            f"Could not load the pretrained weights {preset!r}: {cause}\n",
            advice="To work without a network, run samples.download_weights() beforehand, or give a folder of weights "
            'as {preset=}, or use {model="small"}.',
        ) from error
