"""HTML for results and panels. Everything that comes in as text is escaped here."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

from workbench.image.codec import encode
from workbench.image.pixels import Pixels

_MUTED = "color:var(--jp-ui-font-color2,#666)"
# JupyterLab would typeset what stands between two dollar signs in a file name.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def text(value: object) -> str:
    """Escape a value for HTML. Each $ gets a tag of its own, so that two of them are not typeset as math."""
    return html.escape(str(value)).replace("$", "<span>$</span>")


def plain(content: str) -> str:
    """Return the text of some HTML, with a line for each paragraph and for each row of a table."""
    parts = re.split("</div>|</tr>", content.replace("</td><td", "</td> | <td"))
    lines = (html.unescape(re.sub("<[^>]*>", "", part)) for part in parts)
    return "\n".join(filter(None, lines))


def paragraph(value: object, *, bold: bool = False, muted: bool = False) -> str:
    style = "margin:.3em 0;line-height:1.4;white-space:pre-wrap;overflow-wrap:anywhere;"
    if bold:
        style += "font-weight:600"
    elif muted:
        style += _MUTED
    return f'<div class="{_NO_MATH}" style="{style}">{text(value)}</div>'


def notice(value: object, level: str = "warn") -> str:
    """Make a remark with a colored edge. `level` is info, warn, error or success."""
    edge = f"border-left:4px solid var(--jp-{level}-color1,#888);padding:.1em .7em;margin:.4em 0"
    return f'<div style="{edge};max-height:18em;overflow:auto">{paragraph(value)}</div>'


def notices(values: Iterable[object], level: str = "warn") -> str:
    return "".join(notice(value, level) for value in values)


def code(source: str) -> str:
    style = "white-space:pre-wrap;line-height:1.4;margin:0;user-select:all"
    return f'<pre class="{_NO_MATH}" style="{style}">{text(source)}</pre>'


def table(header: Sequence[object], rows: Iterable[Sequence[object]], most: int = 200) -> str:
    def cell(value: object, is_header: bool) -> str:
        content = f"{value:,}" if type(value) is int else str(value)
        style = "padding:.15em 1.2em .15em 0;text-align:left;line-height:1.4;"
        style += "overflow-wrap:anywhere;min-width:9em" if len(content) > 20 else "white-space:nowrap"
        if is_header:  # JupyterLab's HTML export would print a th tag as text
            return f'<td role="columnheader" style="{style}"><b>{text(content)}</b></td>'
        return f'<td style="{style}">{text(content)}</td>'

    def line(values: Sequence[object], *, is_header: bool = False) -> str:
        return f"<tr>{''.join(cell(value, is_header) for value in values)}</tr>"

    rows = list(rows)
    body = line(header, is_header=True) + "".join(map(line, rows[:most]))
    rest = paragraph(f"and {len(rows) - most:,} more", muted=True) if len(rows) > most else ""
    return (
        f'<div class="{_NO_MATH}" style="max-height:34em;overflow:auto">'
        f'<table style="margin:0;table-layout:auto">{body}</table>{rest}</div>'
    )


def image(png: bytes, style: str = "max-width:100%") -> str:
    return f'<img alt="" style="{style}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def tiles(captioned: Iterable[tuple[Pixels, str]], side: int = 112, columns: int | None = None) -> str:
    captioned = list(captioned)
    height = "max-height" if len(captioned) == 1 else "height"  # a single image needs no square
    image_style = f"width:{side}px;{height}:{side}px;object-fit:contain;margin:0;"
    image_style += "filter:drop-shadow(0 0 1px #888);"  # without it, a blank image would not show
    cells = ""
    for pixels, caption in captioned:
        tag = image(
            encode(pixels, "png"),
            f"{image_style}image-rendering:pixelated" if max(pixels.shape) < side else image_style,
        )
        cells += f'<div style="width:{side}px;font-size:11px">{tag}{_caption(caption)}</div>'
    layout = f"grid;grid-template-columns:repeat({columns},{side}px)" if columns else "flex;flex-wrap:wrap"
    return f'<div style="display:{layout};gap:6px;margin:.4em 0">{cells}</div>'


def _caption(words: str) -> str:
    """Set the first line in bold. The rest breaks at its commas where it can."""
    title, _, rest = words.partition("\n")
    phrases = " ".join(f'<span style="display:inline-block">{text(part)}</span>' for part in re.split("(?<=,) ", rest))
    style = "line-height:1.3;white-space:pre-wrap;overflow-wrap:anywhere;max-height:20em;overflow-y:auto"
    return f'<div class="{_NO_MATH}" style="{style}"><b>{text(title)}</b>\n{phrases if rest else ""}</div>'


def row(content: str) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">{content}</div>'


def folded(title: str, content: str) -> str:
    return f'<details><summary style="cursor:pointer">{text(title)}</summary>{content}</details>'
