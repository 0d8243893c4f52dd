"""How a dataset's images become 8-bit pixels: one range for all deep values, and one background for transparency."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from workbench._util.threads import map_all
from workbench.data.catalog import Catalog
from workbench.errors import CorruptImage
from workbench.image import deep, transparency
from workbench.image.pixels import Pixels
from workbench.image.preparation import with_reading
from workbench.image.stored import StoredImage

SAMPLES = 200  # images that are sampled to find out whether any are deep or transparent
_MOST_PIXELS = 4_000_000  # choosing a background stops after decoding this many pixels,
_LEAST_DECODED = 4  # but not before this many images
_SCALES_APART = 16  # images whose values differ by over this factor are on different scales
_SMALL = 1 << 16  # an array with fewer values is measured faster without threads


def settle(catalog: Catalog, candidates: Sequence[int]) -> None:
    """Put the range and the background into a new catalog's schema. Only `candidates` may be deep or transparent."""
    if has_deep_images(catalog, candidates):
        set_range(catalog, extents(catalog, candidates))
    set_background(catalog, candidates)


def has_deep_images(catalog: Catalog, candidates: Sequence[int]) -> bool:
    """Tell from a sample whether any image has more than 8 bits, and note any bands that are left out."""
    bands = 0
    is_deep = False
    for image in _sample(catalog, candidates):
        with suppress(CorruptImage):
            values = image.deep_values()
            if values is None:
                continue
            bands = max(bands, values.shape[2])
            is_deep = values.dtype != np.uint8
            if is_deep:
                break
    catalog.note("info", *deep.bands_in_words(bands))
    return is_deep


def extents(catalog: Catalog, indices: Sequence[int]) -> dict[int, deep.Extent]:
    """Measure every deep image among these examples."""

    def measure(index: int) -> deep.Extent | None:
        with suppress(CorruptImage):
            return catalog.image(index).extent()
        return None

    first = next(_sample(catalog, indices[:1]), None)
    is_small = first is None or (not isinstance(first.content, bytes) and first.content.size < _SMALL)
    measured = map(measure, indices) if is_small else map_all(measure, indices, at_a_time=16)
    return {index: extent for index, extent in zip(indices, measured, strict=True) if extent}


def set_range(catalog: Catalog, measured: Mapping[int, deep.Extent]) -> None:
    """Give all deep images one range. If they are on two scales, decoding them asks for a range instead."""
    if not measured:
        return
    value_range = deep.find_range(deep.joined(measured.values()))
    question = ""
    pair = _two_scales(measured, value_range)
    if pair is None:
        catalog.note("range", deep.in_words(value_range))
    else:
        dim, bright = (described(catalog, index, measured) for index in pair)
        question = f"The images are on different scales: {dim}, and {bright}."
        catalog.note("info", question)
    history = with_reading(catalog.schema.history, value_range=value_range)
    catalog.schema = replace(catalog.schema, history=history, mixed_scales=question)


def set_background(catalog: Catalog, candidates: Sequence[int]) -> None:
    """Choose another background than white if some images of a sample would vanish on white."""
    background = transparency.choose_background(_transparent(catalog, candidates))
    if background != transparency.WHITE:
        catalog.note("background", transparency.in_words(background))
        catalog.schema = replace(catalog.schema, history=with_reading(catalog.schema.history, background=background))


def described(catalog: Catalog, index: int, measured: Mapping[int, deep.Extent]) -> str:
    return f"{catalog.name(index)} runs from {measured[index].low:g} to {measured[index].high:g}"


def _sample(catalog: Catalog, candidates: Sequence[int]) -> Iterator[StoredImage]:
    count = len(candidates)
    for position in np.random.default_rng(0).choice(count, min(count, SAMPLES), replace=False).tolist():
        with suppress(CorruptImage):
            yield catalog.image(candidates[position])


def _transparent(catalog: Catalog, candidates: Sequence[int]) -> Iterator[Pixels]:
    """Yield small versions of a sample's transparent images, until enough pixels have been decoded."""
    pixel_count = 0
    image_count = 0
    for image in _sample(catalog, candidates):
        with suppress(CorruptImage):
            pixels = image.with_alpha()
            if pixels is None:
                continue
            step = 1 + max(pixels.shape) // 256
            yield pixels[::step, ::step]
            pixel_count += pixels.shape[0] * pixels.shape[1]
            image_count += 1
        if pixel_count > _MOST_PIXELS and image_count >= _LEAST_DECODED:
            return


def _two_scales(measured: Mapping[int, deep.Extent], value_range: deep.Range) -> tuple[int, int] | None:
    """Return an image that the range would leave blank and one on a much larger scale, if there are such."""
    blank = [index for index, extent in measured.items() if deep.is_blank(extent, value_range)]
    shown = [index for index, extent in measured.items() if extent.span and not deep.is_blank(extent, value_range)]
    if not blank or not shown:
        return None
    dim = max(blank, key=lambda index: measured[index].span)
    bright = max(shown, key=lambda index: measured[index].span)
    if len(blank) > 9 * len(shown):  # a few outliers would darken all the rest
        return dim, bright
    # Dark frames beside frames with small bright spots differ in their peaks, but hardly in their means.
    has_gap = min(measured[index].span for index in shown) > _SCALES_APART * measured[dim].span
    is_brighter = abs(measured[bright].mean) > _SCALES_APART * abs(measured[dim].mean)
    if has_gap and is_brighter and deep.fills_usual_range(measured[dim]):
        return dim, bright
    return None
