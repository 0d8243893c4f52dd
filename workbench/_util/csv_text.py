# MOVED
from workbench._util.text import csv_text as csv_text
