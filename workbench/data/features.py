"""An example's features, in the form that `tf.train.Example` gives them."""

from typing import Any

# Each feature is a list of bytes, of floats or of ints. A SequenceExample's have a list for each step.
Features = dict[str, list[Any]]


def as_text(value: object) -> str | None:
    """A feature's value as text, if it is short readable text."""
    if isinstance(value, bytes) and len(value) <= 1024:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return None
        return text if min(text, default=" ") >= "\t" else None
    return None


def describe(values: list[Any], most: int = 6) -> str:
    """A feature in a few words, for a table."""

    def one(value: Any) -> str:
        if isinstance(value, list):
            return f"[{describe(value, 3)}]"
        if not isinstance(value, bytes):
            return f"{value:.5g}" if isinstance(value, float) else str(value)
        if (text := as_text(value)) is None:
            return f"{len(value):,} bytes"
        return text if len(text) <= 200 else f"{text[:200]}…"

    rest = f", … ({len(values):,} values)" if len(values) > most else ""
    return ", ".join(map(one, values[:most])) + rest
