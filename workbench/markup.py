"""HTML for results and panels. Everything that comes in as text is escaped here."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

from workbench.pictures import Pixels, encode

_MUTED = "color:var(--jp-ui-font-color2,#666)"
# JupyterLab would typeset what stands between two dollar signs in a file name.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def text(value: object) -> str:
    return html.escape(str(value)).replace("$", "<span>$</span>")


def paragraph(value: object, *, bold: bool = False, muted: bool = False) -> str:
    style = "margin:.3em 0;line-height:1.4;white-space:pre-wrap;overflow-wrap:anywhere;"
    style += "font-weight:600" if bold else _MUTED if muted else ""
    return f'<div class="{_NO_MATH}" style="{style}">{text(value)}</div>'


def notice(value: object, level: str = "warn") -> str:
    """A remark with a coloured edge. `level` is info, warn, error or success."""
    edge = f"border-left:4px solid var(--jp-{level}-color1,#888);padding:.1em .7em;margin:.4em 0"
    return f'<div style="{edge};max-height:18em;overflow:auto">{paragraph(value)}</div>'


def code(source: str) -> str:
    style = "white-space:pre-wrap;line-height:1.4;margin:0;user-select:all"
    return f'<pre class="{_NO_MATH}" style="{style}">{text(source)}</pre>'


def table(header: Sequence[object], rows: Iterable[Sequence[object]], most: int = 200) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        style = "padding:.15em 1.2em .15em 0;text-align:left;line-height:1.4;overflow-wrap:anywhere"
        shown = (f"{cell:,}" if type(cell) is int else cell for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="{style}">{text(cell)}</{tag}>' for cell in shown) + "</tr>"

    rows = list(rows)
    body = line("th", header) + "".join(line("td", row) for row in rows[:most])
    rest = paragraph(f"and {len(rows) - most:,} more", muted=True) if len(rows) > most else ""
    return (
        f'<div class="{_NO_MATH}" style="max-height:24em;overflow:auto">'
        f'<table style="margin:0;table-layout:auto">{body}</table>{rest}</div>'
    )


def bars(counts: Mapping[str, int], most: int = 100) -> str:
    """A bar chart that follows the notebook's theme."""
    top = max(counts.values(), default=0) or 1
    fill = "display:inline-block;height:.8em;margin-right:.4em;background:var(--jp-brand-color1,#1976d2)"
    cells = "".join(
        f'<span style="overflow-wrap:anywhere">{text(name)}</span>'
        f'<span><span style="{fill};width:{160 * count / top:.0f}px"></span>{count:,}</span>'
        for name, count in list(counts.items())[:most]
    )
    rest = paragraph(f"and {len(counts) - most:,} more", muted=True) if len(counts) > most else ""
    grid = "display:grid;grid-template-columns:fit-content(14em) 230px;gap:0 .8em;line-height:1.5"
    return f'<div class="{_NO_MATH}" style="{grid};max-height:15em;overflow:auto">{cells}</div>{rest}'


def image(png: bytes, style: str = "max-width:100%") -> str:
    return f'<img alt="" style="{style}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def tiles(pictures: Iterable[tuple[Pixels, str]], side: int = 112) -> str:
    box = f"width:{side}px;height:{side}px;object-fit:contain;margin:0;"
    cells = "".join(
        f'<div style="width:{side}px;font-size:11px">'
        + image(encode(pixels, "png"), box + "image-rendering:pixelated" * (max(pixels.shape) < side))
        + caption(words)
        + "</div>"
        for pixels, words in pictures
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:6px;margin:.4em 0">{cells}</div>'


def caption(words: str, lines: int | None = None) -> str:
    """A first line in bold, and the rest. With `lines`, it has that height and scrolls, so a grid stays still."""
    title, _, rest = words.partition("\n")
    height = f"height:{1.3 * lines:.1f}em;overflow-y:auto;scrollbar-width:thin" if lines else ""
    style = f"line-height:1.3;white-space:pre-wrap;overflow-wrap:anywhere;{height}"
    return f'<div class="{_NO_MATH}" style="{style}"><b>{text(title)}</b>\n{text(rest)}</div>'


def folded(title: str, content: str) -> str:
    return f'<details><summary style="cursor:pointer">{text(title)}</summary>{content}</details>'
