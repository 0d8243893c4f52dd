"""The manual's examples, which the tests run and the pictures show."""

import ast
import re
from pathlib import Path
from typing import Any, NamedTuple

_BLOCK = re.compile(r"(?s)```(python|py)\n(.*?)```(?:\n\n!\[[^\]]*\]\(images/([^)]+)\))?")


class Example(NamedTuple):
    code: str
    is_tested: bool  # a block is marked `py` if it trains for long, or needs a name from another page
    picture: str | None  # the file that stands right below it, and shows its last line

    def run(self, variables: dict[str, Any]) -> object:
        """Run the code as a notebook's cell, and return the value of its last line."""
        cell = ast.parse(self.code)
        last = cell.body.pop() if isinstance(cell.body[-1], ast.Expr) else None
        exec(compile(cell, "<example>", "exec"), variables)
        return eval(ast.unparse(last), variables) if last else None


def examples_of(page: Path) -> list[Example]:
    blocks = _BLOCK.findall(page.read_text("utf-8"))
    return [Example(code, language == "python", picture or None) for language, code, picture in blocks]


def example_that_loads(export: str) -> Example:
    """Find the example that runs an exported model, such as "model.onnx"."""
    examples = examples_of(Path(__file__).with_name("exporting.md"))
    (example,) = [
        example for example in examples if f'("{export}")' in example.code and "run.export" not in example.code
    ]
    return example
