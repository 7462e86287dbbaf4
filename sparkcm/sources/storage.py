"""Reaching, with pyarrow, the storage that Spark reads."""

import os
import re
from dataclasses import dataclass

from pyarrow import fs
from pyspark.sql import SparkSession

from sparkcm.runtime.session import is_classic


def qualify(spark: SparkSession, location: str) -> str:
    """The absolute URI that Spark would read a path as."""
    if is_classic(spark):
        path = spark._jvm.org.apache.hadoop.fs.Path(location)  # type: ignore[union-attr]
        return path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()).makeQualified(path).toString()
    return location.rstrip("/") if re.match(r"\w+:/", location) else f"file:{os.path.abspath(location)}"


def is_local(uri: str) -> bool:
    return uri.startswith("file:")


@dataclass(frozen=True)
class Storage:
    """What a worker needs in order to open URIs."""

    @classmethod
    def of(cls, spark: SparkSession, uri: str) -> "Storage":
        return cls()

    def open(self, uri: str) -> tuple[fs.FileSystem, str]:
        """The file system and the path within it. Raises Unreachable where pyarrow cannot serve."""
        if is_local(uri):
            return fs.LocalFileSystem(), re.sub(r"^file:(//)?", "", uri)
        raise Unreachable(f"the workers do not open {uri.partition(':')[0]} storage")


class Unreachable(Exception):
    """Storage that Spark may reach but pyarrow does not."""
