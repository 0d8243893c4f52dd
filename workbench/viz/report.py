"""`report`: any results as one HTML page."""

import html
from collections.abc import Iterator
from pathlib import Path

from workbench._util import files
from workbench.errors import WorkbenchError, brief
from workbench.viz import markup
from workbench.viz.display import Displayed

# A page has room for what a notebook puts into a scrolling box, and a printer cannot scroll.
_STYLE = """
:root { --jp-warn-color1: #f57c00; --jp-info-color1: #0097a7; --jp-success-color1: #388e3c; --jp-error-color1: #d32f2f }
body { font: 15px system-ui, sans-serif; color: #222; max-width: 62em; margin: 2em auto; padding: 0 1em }
section { border-top: 1px solid #ddd; margin-top: 1.5em; padding-top: 1em }
h2 { font-size: 1.2em; margin: 0 0 .5em }
div { max-height: none !important }
table { border-collapse: collapse; margin: .5em 0 !important }
tr { border-bottom: 1px solid #eee }
"""


def report(path: files.PathLike, *results: object, title: str | None = None) -> Path:
    """Write results into one HTML page, which holds its images and needs no other file.

    Args:
        path: The file to write, such as "report.html".
        *results: Datasets, findings, recipes, previews, runs, scores, predictions, comparisons, plots or lists of them,
            in the order in which they are to appear. Text becomes a paragraph.
        title: The page's heading. By default the file's name.

    Returns:
        The path of the page.

    Example:
        >>> wb.report("report.html", records, "It is checked.", wb.audit(records), title="Flowers").name
        'report.html'
    """
    if not files.is_path(path) or files.any_path(path).suffix.lower() not in (".html", ".htm"):
        raise WorkbenchError(
            f'{brief(path)} is no name for a report. Give one such as "report.html", then the results.'
        )
    if not results:
        raise WorkbenchError("There is nothing to report. Give some results after the path.")
    heading = files.any_path(path).stem if title is None else title
    page = (
        f'<!doctype html>\n<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{html.escape(str(heading))}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{markup.text(heading)}</h1>\n{''.join(_sections(results))}</body></html>\n"
    )
    return files.write_bytes(path, page.encode(errors="replace"))


def _sections(result: object) -> Iterator[str]:
    if isinstance(result, str):
        yield markup.paragraph(result)
    elif hasattr(result, "_repr_html_"):
        # Records and image folders are all called Dataset.
        kind = next((kind for kind in type(result).__mro__ if Displayed in kind.__bases__), type(result))
        yield f"<section><h2>{markup.text(kind.__name__)}</h2>{result._repr_html_()}</section>\n"
    elif type(result).__module__.startswith("workbench."):  # such as a recipe, which prints as code
        yield f"<section><h2>{markup.text(type(result).__name__)}</h2>{markup.code(repr(result))}</section>\n"
    elif isinstance(result, list | tuple):
        for item in result:
            yield from _sections(item)
    else:
        raise WorkbenchError(
            f"{brief(result)} cannot be shown in a report. Give what the workbench's calls return, or text."
        )
