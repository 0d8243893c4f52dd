"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """No cell turns into a formula, or into the start of another row."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer quotes just those line breaks that its own line end holds, so that has both.
        csv.writer(line, lineterminator="\r\n").writerow(
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell for cell in row
        )
        lines.append(line.getvalue().removesuffix("\r\n"))
    return "\n".join([*lines, ""])
