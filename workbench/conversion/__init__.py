"""Sources to records: prepare every image, plan the splits, write the shards, publish."""
