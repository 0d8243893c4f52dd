# MOVED
from workbench._util.files import MISSING_SHARD as MISSING  # noqa: F401
from workbench._util.files import missing_shards as missing_shards
