"""Choosing the store for an output."""

import os

from pyspark.sql import SparkSession

from sparkcm.store.base import Store
from sparkcm.store.folder import FolderStore


def open_store(spark: SparkSession, output: str | os.PathLike[str], format: str | None = None) -> Store:
    return FolderStore(spark, os.fspath(output))
