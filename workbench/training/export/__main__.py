"""The second process of an export."""

import sys
from pathlib import Path

from workbench.training.export.job import Job

Job.finish_in(Path(sys.argv[1]))
