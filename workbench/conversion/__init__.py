"""Sources to records: prepare every picture, plan the splits, write the shards, publish."""
