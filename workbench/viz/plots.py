"""Curves, histograms, the confusion matrix and the reliability plot. Safe in threads: no pyplot.

On a page they have no background, and gray ink, so one image suits a light and a dark theme.
In a file they are black on white.
"""

import base64
import io
import textwrap
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench._util import files
from workbench.errors import WorkbenchError, brief, check_number, listed
from workbench.viz import markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Size = int | Sequence[int]  # of a file in pixels: its width, or (width, height)
History = Mapping[str, Sequence[float]]

SLIDE = (1920, 1080)
_VECTOR_SUFFIXES = (".svg", ".pdf")
SUFFIXES = (".png", *_VECTOR_SUFFIXES, ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"lossless": True}}
COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#a8705f", "#e377c2", "#bcbd22", "#17becf", "#5c9e8f")
INK = "#808080"  # as far from white as from JupyterLab's black
_INK_SETTINGS = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color")
# Without parse_math, a class named "$5" is text and not a formula.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "legend.framealpha": 0}
# The words and images in an SVG or a PDF stay objects of their own, which can be searched and moved.
_EDITABLE = {"svg.fonttype": "none", "pdf.fonttype": 42, "image.composite_image": False}
_MOST_CLASSES = 30  # in a confusion matrix. With more, no name or count could be read
_WORST_CLASSES = 16  # a larger confusion matrix shows only this many classes
_LONGEST_NAME = 24  # characters
_TITLE_LINE = 0.22  # inches
_DRAWING = threading.Lock()  # matplotlib's settings and font cache are shared


@dataclass(frozen=True, repr=False, eq=False)
class Plot:
    """A figure that shows itself in a notebook. It is drawn again for each file, at that file's size."""

    draw: Callable[["Figure"], None]
    width: float  # inches
    height: float
    quick_png: Callable[[], bytes] | None = None  # draws for a page, without waiting for matplotlib

    @cached_property
    def png(self) -> bytes:
        if self.quick_png:
            return self.quick_png()
        return _rendered(self.draw, (self.width, self.height), INK, format="png", dpi=100, transparent=True)

    def save(self, path: files.PathLike, *, title: str | None = None, size: Size | None = None) -> None:
        """Save on white, as PNG, SVG, PDF or whichever image format the name ends in.

        Args:
            path: The file to write, such as "curves.svg".
            title: A heading above the figure.
            size: The width in pixels, or (width, height). By default it fills as much of 1920 × 1080 as it can.
        """
        suffix = files.any_path(path).suffix.lower() or ".png"
        if suffix not in SUFFIXES:
            raise WorkbenchError(f"An image cannot be saved as {path}. End its name in one of {listed(SUFFIXES)}.")
        least_width = max(self.width, 5 if title else 0)
        lines = [line for text in str(title or "").splitlines() for line in textwrap.wrap(text, int(9.5 * least_width))]
        title_height = _TITLE_LINE * len(lines) + 0.15 if lines else 0  # inches
        pixels = file_size(size, least_width, self.height + title_height)
        dpi = min(pixels[0] / least_width, pixels[1] / (self.height + title_height))
        width, height = ((side + 0.01) / dpi for side in pixels)  # matplotlib rounds down

        def draw(figure: "Figure") -> None:
            self.draw(figure)
            figure.text(0.5, 1 - 0.1 / height, "\n".join(lines), ha="center", va="top", size=11, weight="bold")
            drawing_share = 1 - title_height / height
            if figure.get_constrained_layout():
                figure.set_layout_engine("constrained", rect=(0, 0, 1, drawing_share))
            else:  # a drawing on one pair of axes, which keeps its proportions
                figure.axes[0].set(position=(0, 0, 1, drawing_share), aspect="equal")

        is_vector = suffix in _VECTOR_SUFFIXES
        content = _rendered(draw, (width, height), "black", format=suffix[1:] if is_vector else "png", dpi=dpi)
        if not is_vector:
            format = Image.registered_extensions()[suffix]
            saved = io.BytesIO()
            Image.open(io.BytesIO(content)).convert("RGB").save(saved, format, **_SAVE_OPTIONS.get(format, {}))
            content = saved.getvalue()
        files.write_bytes(path, content)

    def _repr_png_(self) -> bytes:
        return self.png

    def _repr_html_(self) -> str:
        return markup.image(self.png)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        # Only the image: an export would prefer the HTML, and then escape it.
        display({"image/png": base64.b64encode(self.png).decode()}, raw=True)


def file_size(size: Size | None, width: float, height: float) -> tuple[int, int]:
    """Return the width and height in pixels of the file for a figure of that many inches."""
    if size is None:
        dpi = max(100, min(SLIDE[0] / width, SLIDE[1] / height))  # a large figure outgrows a slide, and stays legible
        return round(width * dpi), round(height * dpi)
    sides: list[Any] = list(size) if isinstance(size, tuple | list) else [size]
    if len(sides) not in (1, 2):
        raise WorkbenchError(f"size is {brief(size)}, but it must be a width in pixels, or (width, height).")
    for side in sides:
        check_number("A side of size, in pixels,", side, 200, 10_000, whole=True)
    if len(sides) == 1:
        sides.append(round(sides[0] * height / width))
    return sides[0], sides[1]


def blank_axes(figure: "Figure") -> Any:
    """Fill a figure with axes that do not show, for a drawing that is laid out by hand."""
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    return axes


def side_by_side(pngs: Sequence[bytes]) -> bytes:
    if len(pngs) == 1:
        return pngs[0]
    images = [Image.open(io.BytesIO(png)) for png in pngs]
    gap = 24
    sheet = Image.new("RGBA", (sum(image.width + gap for image in images) - gap, max(image.height for image in images)))
    left = 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width + gap
    return as_png(sheet)


def as_png(sheet: Image.Image) -> bytes:
    png = io.BytesIO()
    sheet.save(png, "PNG", compress_level=3)
    return png.getvalue()


def curves(groups: Mapping[str, Sequence[History]]) -> Plot:
    """Plot loss and accuracy by epoch. Each group gets a color, a line for its mean, and a band around its runs."""

    def by_epoch(histories: Sequence[History], metric: str) -> NDArray:
        """Return a row for each epoch. A run that has stopped has NaN there."""
        rows = zip_longest(*(history[metric] for history in histories), fillvalue=np.nan)
        return np.array(list(rows)).reshape(-1, len(histories))

    def draw(figure: "Figure") -> None:
        for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
            lines = []
            for number, histories in enumerate(groups.values()):
                color = f"C{number}"
                training = by_epoch(histories, metric)
                validation = by_epoch(histories, f"val_{metric}")
                epochs = range(1, len(training) + 1)
                axes.plot(epochs, np.nanmean(training, axis=1), ".--", color=color, linewidth=1, markersize=3)
                lines += axes.plot(epochs, np.nanmean(validation, axis=1), ".-", color=color)
                if len(histories) > 1:
                    band = np.nanmin(validation, axis=1), np.nanmax(validation, axis=1)
                    axes.fill_between(epochs, *band, color=color, alpha=0.2, linewidth=2)
            axes.set(xlabel="epoch", title=f"{metric.capitalize()} (dashed: training, solid: validation)")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
        axes.legend(lines, list(groups))

    return Plot(draw, 9, 3)


def histograms(values: Mapping[str, NDArray]) -> Plot:
    """Plot, for each title, the spread of values in an array whose last axis is the channel."""

    def draw(figure: "Figure") -> None:
        for axes, (title, array) in zip(figure.subplots(1, len(values)), values.items(), strict=True):
            array = np.nan_to_num(array, posinf=0, neginf=0).reshape(-1, array.shape[-1])
            colors = ["tab:red", "tab:green", "tab:blue"] if array.shape[1] == 3 else ["gray"]
            for channel, color in zip(array.T, colors, strict=False):
                counts, edges = np.histogram(channel, 51, (min(0, array.min()), max(1, array.max())))
                axes.stairs(counts, edges, color=color)
            axes.set(title=f"{title}: {array.min():.2f} to {array.max():.2f}", yticks=[])

    return Plot(draw, 6, 1.7)


def confusion(matrix: NDArray, class_names: Sequence[str]) -> Plot:
    """Plot counts, shaded by their share of the true class. Of many classes, show those that are confused the most."""
    shown = _most_confused(matrix) if len(matrix) > _MOST_CLASSES else list(range(len(matrix)))
    counts = matrix[np.ix_(shown, shown)]
    shares = counts / np.maximum(1, matrix[shown].sum(axis=1, keepdims=True))
    names = [_shortened(class_names[index]) for index in shown]

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        # The square root keeps a few mistakes visible beside a full diagonal.
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set(xlabel="predicted", ylabel="true")
        if len(shown) < len(matrix):
            axes.set_title(f"The {len(shown)} most confused of {len(matrix):,} classes")
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        for y, x in zip(*np.nonzero(counts), strict=True):
            color = "white" if shares[y, x] > 0.4 else "black"
            axes.text(x, y, str(counts[y, x]), ha="center", va="center", color=color)

    cell = max(0.24, 0.08 * len(str(counts.max())) + 0.08)  # inches, with room for the largest count
    side = max(2.2, cell * len(shown)) + 0.6
    name_width = 0.07 * max(map(len, names))
    return Plot(draw, side + name_width, side + 0.7 * name_width)


def _most_confused(matrix: NDArray) -> list[int]:
    """List the classes in the largest off-diagonal cells: each true class, and the class that it is taken for."""
    mistakes = matrix.copy()
    np.fill_diagonal(mistakes, 0)
    classes = []
    for row in np.argsort(-mistakes.max(axis=1), kind="stable"):
        classes += [row, mistakes[row].argmax()]
    return sorted(list(dict.fromkeys(classes))[:_WORST_CLASSES])


def reliability(bins: Sequence[tuple[int, float, float]], title: str) -> Plot:
    """Plot accuracy against confidence. Each bin has a count of answers, their mean confidence and their accuracy."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        counts, confidence, accuracy = np.transpose(bins)
        axes.plot([0, 1], [0, 1], "--", color=INK, linewidth=1)
        axes.plot(confidence, accuracy, color="C0", linewidth=1)
        axes.scatter(confidence, accuracy, 10 + 200 * counts / counts.sum(), color="C0", clip_on=False)
        axes.set(xlabel="confidence (a larger dot is more images)", ylabel="accuracy", title=title)
        axes.set(xlim=(0, 1.03), ylim=(0, 1.03))
        axes.grid(alpha=0.3)

    return Plot(draw, 3.3, 3.3)


def scatter(points: NDArray, groups: NDArray, names: Sequence[str]) -> Plot:
    """Plot points in the colors of their groups. `groups` has an index into `names` for each point."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        size = float(np.clip(12_000 / len(points), 1, 30))
        axes.scatter(points[:, 0], points[:, 1], s=size, c=np.take(COLORS, groups, mode="wrap"), linewidths=0)
        marks = [axes.scatter([], [], color=color) for color in COLORS[: len(names)]]
        figure.legend(marks, list(map(_shortened, names[: len(marks)])), loc="outside right upper")
        axes.set_axis_off()
        axes.invert_yaxis()  # as on the browser's map

    return Plot(draw, 7, 5)


def _shortened(name: str) -> str:
    """Leave out the middle of a long name, since names often share their start."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _rendered(draw: Callable[["Figure"], None], inches: tuple[float, float], ink: str, **options: Any) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    content = io.BytesIO()
    with _DRAWING, matplotlib.rc_context(_STYLE | _EDITABLE | dict.fromkeys(_INK_SETTINGS, ink)):
        figure = Figure(inches, dpi=options["dpi"], layout="constrained", facecolor="white")
        draw(figure)
        figure.savefig(content, **options)
    return content.getvalue()
