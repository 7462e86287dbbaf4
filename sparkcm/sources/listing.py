"""The files under a path, as Spark lists them, less the partitions that the job does not need."""

import re
from collections.abc import Callable

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegerType, StringType, StructField, StructType

from sparkcm.errors import InputError
from sparkcm.sources.source import File

# From the partition columns to SQL that keeps the partitions in question, if the job narrows them.
PartitionFilter = Callable[[StructType], str | None]

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def list_files(spark: SparkSession, uri: str, prune: PartitionFilter) -> tuple[list[File], StructType]:
    """The files, and their partition columns. Those are text, so that `store=007` and `store=7` stay apart."""
    try:
        listing = spark.read.format("binaryFile").load(uri)
        names = listing.columns[4:]  # after path, modificationTime, length and content
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        raise InputError(f"The input {uri} does not exist. Check the path, or write table:NAME for a table.") from None
    paths = sorted(row[0] for row in listing.select("path").collect())
    if not paths:
        raise InputError(f"The input {uri} has no data files. Check the path, and that the predictions have landed.")
    partitions = StructType([StructField(name, StringType()) for name in names])
    return pruned(spark, [File(path, _partition(path, names)) for path in paths], partitions, prune), partitions


def pruned(spark: SparkSession, files: list[File], partitions: StructType, prune: PartitionFilter) -> list[File]:
    """The files whose partition passes the filter. Spark evaluates it, so it means what it means in SQL."""
    condition = prune(partitions)
    if not condition:
        return files
    keys = [tuple(file.partition[name] for name in partitions.names) for file in files]
    distinct = list(dict.fromkeys(keys))
    schema = StructType([StructField("_sparkcm_partition", IntegerType()), *partitions])
    frame = spark.createDataFrame([(i, *key) for i, key in enumerate(distinct)], schema)
    wanted = {distinct[row[0]] for row in frame.where(F.expr(condition)).select("_sparkcm_partition").collect()}
    if not wanted:
        raise InputError("No partition of the input matches the dates and the filter. Check them against the folders.")
    return [file for file, key in zip(files, keys, strict=True) if key in wanted]


def _partition(path: str, names: list[str]) -> dict[str, object]:
    if not names:
        return {}
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    found = {_unescape(name).lower(): value for name, equals, value in folders if equals}
    values = (found.get(name.lower(), NULL_PARTITION) for name in names)
    return {name: None if v == NULL_PARTITION else _unescape(v) for name, v in zip(names, values, strict=True)}


def _unescape(text: str) -> str:
    # As Spark reads it: one character per escape.
    return re.sub(r"%([0-9A-Fa-f]{2})", lambda match: chr(int(match[1], 16)), text)
