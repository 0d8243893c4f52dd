"""Images to start with: real flower photos on request, and drawn flowers otherwise."""

from workbench.models.weights import download_weights
from workbench.samples.lesson_data import boxed_flowers, faulty_flowers, flowers_bin
from workbench.samples.photos import download_flowers, drawn_flowers, flowers

__all__ = [
    "boxed_flowers",
    "download_flowers",
    "download_weights",
    "drawn_flowers",
    "faulty_flowers",
    "flowers",
    "flowers_bin",
]
