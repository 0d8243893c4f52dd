"""How large a dataset may be. Each count is checked as soon as it is known, ahead of the work that grows with it."""

from workbench.errors import WorkbenchError

MAX_EXAMPLES = 100_000_000  # a conversion keeps about 200 bytes of each in memory
MAX_ROWS = 10_000_000  # of one table, at about 1 kB each
MAX_CLASSES = 1_000_000
MAX_SHARDS = 99_999  # of one split, as their names have five digits
MAX_RECORD_FILES = 300_000  # three such splits


def check_examples(count: int, holder: object) -> None:
    _check(count, MAX_EXAMPLES, "examples", holder, "Convert it in parts.")


def check_rows(count: int, holder: object) -> None:
    _check(count, MAX_ROWS, "rows", holder, "Split the table, and convert it in parts.")


def check_classes(count: int, holder: object) -> None:
    _check(count, MAX_CLASSES, "classes", holder, "Are its labels IDs or measurements? Choose others, or bin them.")


def check_record_files(count: int, holder: object) -> None:
    _check(count, MAX_RECORD_FILES, "record files", holder, "Open a list of some of them.")


def _check(count: int, limit: int, what: str, holder: object, way_out: str) -> None:
    if count > limit:
        raise WorkbenchError(f"There are {count:,} {what} in {holder}, past the limit of {limit:,}. {way_out}")
