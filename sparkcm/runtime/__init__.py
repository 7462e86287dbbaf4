"""Running Python on Spark: sessions, tasks, the data they pass on, and their failures."""
