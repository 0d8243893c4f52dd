"""Rewords the package's messages for a panel, which has controls where Python has arguments and calls.

Notes, findings and warnings are plain text, so this goes by what a message says.
"""

import re
from collections.abc import Mapping
from dataclasses import fields

from workbench.conversion.options import ConvertOptions
from workbench.formats.options import ReadOptions
from workbench.training.options import TrainOptions

_OPTIONS = [*fields(ReadOptions), *fields(ConvertOptions), *fields(TrainOptions)]
_NAMES = "|".join(option.name for option in _OPTIONS)
_ARGUMENT = re.compile(rf"""(?<= )({_NAMES})=("[^"]*"|'[^']*'|\([^)]*\)|\w*)""")
_PYTHON = re.compile(rf"\bwb\.\w|`\.|(?<= )({_NAMES}|split|custom|evaluation|validation)=")
_SENTENCE_END = re.compile(r"(?<=\.)(?= )|(?<=\n)")
_CALLS = {
    r"wb\.convert\([^)]*skip_bad=True\)": "“Convert” with “Skip corrupt files”",
    r"wb\.convert(\([^)]*\))?": "“Convert”",
    r"wb\.audit\b": "“Find problems” in the browser",
    r"records\.verify\(\)": "“Verify the checksums” in the browser",
    r"wb\.train\b": "Training",
    r"\baug\.(?=[A-Z])": "",
    r"not built in\.": "not built in. Make the panel again, and give it that code as “custom”.",
    r"\ba p below": "a “Chance” below",
}


def without_python(text: str, labels: Mapping[str, str]) -> str:
    """Name controls in place of arguments and calls, and leave out the later sentences that still speak of Python."""

    def as_control(argument: re.Match[str]) -> str:
        name, value = argument.groups()
        if name not in labels:
            return argument[0]
        value = {"False": "none", "True": ""}.get(value, value).strip("\"'")
        is_plain = value.isidentifier() or value.isdecimal()
        return f"“{labels[name]}: {value}”" if is_plain else f"“{labels[name]}”"

    for call, words in _CALLS.items():
        text = re.sub(call, words, text)
    first, *others = _SENTENCE_END.split(_ARGUMENT.sub(as_control, text))
    return first + "".join(sentence for sentence in others if not _PYTHON.search(sentence))
