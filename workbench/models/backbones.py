"""Pretrained backbones, with the size and the scaling that their own files state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.models.weights import local_preset

_PROCESSOR = "preprocessor_config.json"  # of a model for Hugging Face's transformers


class Intake(NamedTuple):
    """What a backbone was trained to take."""

    side: int | None  # pixels
    scale: Any  # for values from 0 to 1: one number, or one for each channel
    offset: Any
    patch: int | None  # pixels, for a transformer


def intake_of(preset: str) -> Intake:
    """Reads no weights."""
    with _hub(preset) as (keras_hub, source):
        from keras_hub.src.utils.preset_utils import check_file_exists, load_json

        config = load_json(source, "config.json")
        patch = config.get("config", config).get("patch_size")
        patch = patch[0] if isinstance(patch, list) else patch
        if "model_type" in config:  # keras-hub does not read the processors of these
            home = source if check_file_exists(source, _PROCESSOR) else preset
            return _from_processor(load_json(home, _PROCESSOR), patch)
        converter = keras_hub.layers.ImageConverter.from_preset(source)
    if converter is None:
        raise WorkbenchError(
            f"{preset} does not say how its images are scaled, so it would be fed wrongly.",
            advice="Give a {preset=} with all of its files.",
        )
    scale = 255 * np.array(1.0 if converter.scale is None else converter.scale)
    offset = np.array(0.0 if converter.offset is None else converter.offset)
    return Intake(converter.image_size and min(converter.image_size), scale.tolist(), offset.tolist(), patch)


def load(preset: str, size: tuple[int, int], intake: Intake) -> keras.Model:
    """Frozen. It gives a transformer's tokens, or a convolutional network's last three stages."""
    with _hub(preset) as (keras_hub, source):
        from keras_hub.src.utils.preset_utils import get_preset_loader

        # DINOv2 is stored for 518 pixels, and stretches its position embeddings to any other square of whole patches.
        stretches = "dino" in get_preset_loader(source).check_backbone_class().__name__.lower()
        if stretches and intake.patch and (size[0] != size[1] or size[0] % intake.patch):
            squares = f"squares whose side is a multiple of {intake.patch}, such as {intake.side}"
            raise _wrong_size(preset, squares, size)
        loaded = keras_hub.models.Backbone.from_preset(source, **({"image_shape": (*size, 3)} if stretches else {}))
    needed = loaded.inputs[0].shape[1:3]
    if None not in needed and tuple(needed) != size:
        raise _wrong_size(preset, f"images of {needed[0]} × {needed[1]}", size)
    # The last stage knows ImageNet's classes, and the earlier ones the colours and textures that tell others apart.
    stages = [stage for stage in getattr(loaded, "pyramid_outputs", {}).values() if len(stage.shape) == 4]
    # Rewrapped as a plain model, so that loading it needs keras-hub only if its layers do.
    backbone = keras.Model(loaded.inputs[0], stages[-3:] or loaded.outputs[:1], name="backbone")
    backbone.trainable = False
    return backbone


def _from_processor(config: dict[str, Any], patch: int | None) -> Intake:
    size = config.get("crop_size" if config.get("do_center_crop") else "size")
    factor = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize", True) else (0, 1)
    side = min(size.values()) if isinstance(size, dict) else size
    return Intake(side, np.divide(factor, std).tolist(), (-np.divide(mean, std)).tolist(), patch)


def _wrong_size(preset: str, takes: str, size: tuple[int, int]) -> WorkbenchError:
    return WorkbenchError(
        f"{preset} takes {takes}, and the recipe gives {size[0]} × {size[1]}. "
        "Give a recipe of such a size, or keep the default one."
    )


@contextmanager
def _hub(preset: str) -> Iterator[tuple[Any, str]]:
    """keras-hub, and where it finds the preset with the least network."""
    try:
        import keras_hub
    except ImportError as error:
        raise WorkbenchError(
            f'Pretrained models need the pretrained extra ({error}). Run pip install ".[pretrained]" '
            'in the workbench folder, or use model="small".'
        ) from error
    try:
        yield keras_hub, str(local_preset(preset) or preset)
    except WorkbenchError:
        raise
    except Exception as error:  # each hub and file format has errors of its own
        raise WorkbenchError(
            f"Could not load the pretrained weights {preset!r}: {str(error).strip()[:300]}\n",
            advice="Without a network, copy the weights to this machine and give their folder as {preset=}, "
            'or use {model="small"}.',
        ) from error
