"""Transparent pixels: the gray that replaces them, so that what is drawn stays visible."""

from collections.abc import Iterable

import numpy as np

from workbench.errors import CorruptImage
from workbench.image.pixels import Pixels

WHITE = 255
BACKGROUNDS = {WHITE: "white", 0: "black", 128: "gray"}  # in order of preference
_LEAST_CONTRAST = 32  # gray levels
_FAINT = 8  # gray levels, which an eye does not see


def is_alpha(band: Pixels) -> bool:
    """Tell transparency, which is mostly all or nothing, from a measured band such as infrared."""
    return bool(np.mean((band == 0) | (band == 255)) > 0.5)


def flattened(pixels: Pixels, background: int) -> Pixels:
    """Lay pixels whose last channel is alpha on a gray."""
    color = pixels[..., :-1].astype(np.uint16)
    alpha = pixels[..., -1:].astype(np.uint16)
    return ((color * alpha + background * (255 - alpha) + 127) // 255).astype(np.uint8)


def is_blank(flat: Pixels, background: int) -> bool:
    """Tell whether nothing in an image stands out from the background."""
    return background - _FAINT < int(flat.min()) and int(flat.max()) < background + _FAINT


def check_visible(flat: Pixels, alpha: Pixels, background: int) -> None:
    """Refuse an image whose shapes have all vanished in the background."""
    if is_blank(flat, background) and alpha.min() < 128 <= alpha.max():
        color = BACKGROUNDS.get(background, "gray")
        raise CorruptImage(
            f"it is {color} with a transparent background, so it is invisible on the dataset's {color} background; "
            "save it with a background of another color"
        )


def choose_background(images: Iterable[Pixels]) -> int:
    """Return the first background on which the fewest of these images vanish. Their last channel is alpha."""
    vanished_counts = dict.fromkeys(BACKGROUNDS, 0)
    for pixels in images:
        alpha = pixels[..., -1]
        is_drawn = alpha > alpha.max() // 2
        if not 0 < is_drawn.mean() < 0.98:  # it is empty, or has no background to speak of
            continue
        colors = pixels[is_drawn][:, :-1].astype(np.int16)
        for background in BACKGROUNDS:
            is_lost = (np.abs(colors - background) < _LEAST_CONTRAST).all(axis=1)
            vanished_counts[background] += int(is_lost.mean() > 0.9)
    return min(vanished_counts, key=vanished_counts.__getitem__)


def in_words(background: int) -> str:
    return f"Transparent pixels become {BACKGROUNDS[background]}, because some images would be invisible on white."
