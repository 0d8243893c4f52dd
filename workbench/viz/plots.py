"""Curves, histograms, the confusion matrix and the reliability plot, as PNG. Safe in threads: no pyplot.

They have no background, and gray ink, so one image suits a light and a dark page.
"""

import base64
import io
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench._util import files
from workbench.errors import WorkbenchError, listed
from workbench.viz import markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = {
    ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".pdf": "PDF", ".bmp": "BMP", ".gif": "GIF",
    ".tif": "TIFF", ".tiff": "TIFF",
}  # fmt: skip
_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"lossless": True}}
COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#a8705f", "#e377c2", "#bcbd22", "#17becf", "#5c9e8f")
INK = "#808080"  # as far from white as from JupyterLab's black
_INKED = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color")
# Without parse_math, a class named "$5" is text and not a formula.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "legend.framealpha": 0}
_MOST_CELLS = 250  # along a side of the confusion matrix. Further classes share one with their neighbors
_DRAWING = threading.Lock()  # matplotlib's settings and font cache are shared


@dataclass(frozen=True, repr=False)
class Plot:
    """A PNG that shows itself in a notebook."""

    png: bytes

    def save(self, path: files.PathLike) -> None:
        """Save on a white background, in the format that the name says, or as PNG if it has no suffix."""
        suffix = files.any_path(path).suffix.lower() or ".png"
        if suffix not in _FORMATS:
            raise WorkbenchError(f"An image cannot be saved as {path}. End its name in one of {listed(_FORMATS, 9)}.")
        drawn = Image.open(io.BytesIO(self.png)).convert("RGBA")
        saved = io.BytesIO()
        on_white = Image.alpha_composite(Image.new("RGBA", drawn.size, "white"), drawn).convert("RGB")
        on_white.save(saved, _FORMATS[suffix], **_OPTIONS.get(_FORMATS[suffix], {}))
        files.write_bytes(path, saved.getvalue())

    def _repr_png_(self) -> bytes:
        return self.png

    def _repr_html_(self) -> str:
        return markup.image(self.png)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        # Only the image: an export would prefer the HTML, and then escape it.
        display({"image/png": base64.b64encode(self.png).decode()}, raw=True)


def side_by_side(plots: Sequence[Plot]) -> Plot:
    if len(plots) == 1:
        return plots[0]
    images = [Image.open(io.BytesIO(plot.png)) for plot in plots]
    gap = 24
    sheet = Image.new("RGBA", (sum(image.width + gap for image in images) - gap, max(image.height for image in images)))
    left = 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width + gap
    return as_plot(sheet)


def as_plot(sheet: Image.Image) -> Plot:
    png = io.BytesIO()
    sheet.save(png, "PNG", compress_level=3)
    return Plot(png.getvalue())


def curves(histories: Mapping[str, Mapping[str, Sequence[float]]]) -> Plot:
    """Plot loss and accuracy by epoch, in one color for each run."""

    def draw(figure: "Figure") -> None:
        for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
            lines = []
            for i, history in enumerate(histories.values()):
                epochs = range(1, len(history.get(metric, [])) + 1)
                axes.plot(epochs, history.get(metric, []), ".--", color=f"C{i}", linewidth=1, markersize=3)
                lines += axes.plot(epochs, history.get(f"val_{metric}", []), ".-", color=f"C{i}")
            axes.set(xlabel="epoch", title=f"{metric.capitalize()} (dashed: training, solid: validation)")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
        axes.legend(lines, list(histories))

    return plotted(draw, 9, 3)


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

    return plotted(draw, 6, 1.7)


def confusion(matrix: NDArray, class_names: Sequence[str]) -> Plot:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        starts = np.arange(0, len(matrix), -(-len(matrix) // _MOST_CELLS))
        end = len(matrix) - 0.5
        blocks = np.add.reduceat(np.add.reduceat(matrix, starts, axis=1), starts, axis=0)
        shares = blocks / np.maximum(1, blocks.sum(axis=1, keepdims=True))
        colors = np.dstack([np.full((*shares.shape, 3), (0.1, 0.4, 0.75)), shares])
        axes.imshow(colors, extent=(-0.5, end, end, -0.5))
        axes.set(xlabel="predicted", ylabel="true")
        if len(class_names) <= 30:
            names = [name if len(name) <= 24 else f"{name[:23]}…" for name in class_names]
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
            axes.set_yticks(range(len(names)), names)
            for (y, x), count in np.ndenumerate(matrix):
                color = "white" if shares[y, x] > 0.6 else INK
                axes.text(x, y, str(count or ""), ha="center", va="center", color=color, weight="bold")

    side = min(9, 2 + 0.26 * len(class_names))
    return plotted(draw, side, side)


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

    return plotted(draw, 3.3, 3.3)


def scatter(points: NDArray, groups: NDArray, names: Sequence[str]) -> Plot:
    """Plot points in the colors of their groups. `groups` has an index into `names` for each point."""

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        size = float(np.clip(12_000 / len(points), 1, 30))
        axes.scatter(points[:, 0], points[:, 1], s=size, c=np.take(COLORS, groups, mode="wrap"), linewidths=0)
        marks = [axes.scatter([], [], color=color) for color in COLORS[: len(names)]]
        figure.legend(marks, [name[:24] for name in names[: len(marks)]], loc="outside right upper")
        axes.set_axis_off()
        axes.invert_yaxis()  # as on the browser's map

    return plotted(draw, 7, 5)


def plotted(draw: Callable[["Figure"], None], width: float, height: float) -> Plot:
    """Render what `draw` puts on a figure of that many inches."""
    import matplotlib
    from matplotlib.figure import Figure

    png = io.BytesIO()
    with _DRAWING, matplotlib.rc_context(_STYLE | dict.fromkeys(_INKED, INK)):
        figure = Figure((width, height), dpi=100, layout="constrained")
        draw(figure)
        figure.savefig(png, format="png", transparent=True)
    return Plot(png.getvalue())
