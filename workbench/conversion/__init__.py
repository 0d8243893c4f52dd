"""A dataset to TFRecords: check the options, plan the task, prepare every image, and write the shards."""
