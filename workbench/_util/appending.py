# MOVED
from workbench._util.documents import append as append
from workbench._util.documents import remove_repair_note as forget  # noqa: F401
from workbench._util.documents import undo_unfinished as undo_unfinished
