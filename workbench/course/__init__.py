"""What the lessons call: checks for their exercises, figures, and a folder to work in."""

from workbench.course.checking import check
from workbench.course.figures import figure
from workbench.course.surroundings import has_weights, own_photo, start

__all__ = ["check", "figure", "has_weights", "own_photo", "start"]
