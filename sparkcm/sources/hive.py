"""Hive-style Parquet tables of a catalog."""

import re
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkcm.sources import snapshot
from sparkcm.sources.catalog import SPARK_ERRORS, Description
from sparkcm.sources.listing import PartitionFilter, pruned
from sparkcm.sources.snapshot import Unsafe
from sparkcm.sources.source import File, Source, quoted


def add_files(source: Source, table: Description, prune: PartitionFilter) -> Source:
    if re.search("(?i)pathGlobFilter|modified(Before|After)", table.details.get("Storage Properties", "")):
        raise Unsafe("the table filters its files")
    partitions = snapshot.partition_schema(source, table.partitions)
    frame, condition = source.frame(None), prune(partitions)
    listed = (frame.where(F.expr(condition)) if condition else frame).inputFiles()
    files = snapshot.in_folders(map(unquote, listed), partitions)  # Spark encodes these, and Delta does not
    if partitions.names:
        files = _registered(source, table, frame, files, partitions, prune)
    return snapshot.with_files(source, files, partitions)


def _registered(
    source: Source,
    table: Description,
    frame: DataFrame,
    files: list[File],
    partitions: StructType,
    prune: PartitionFilter,
) -> list[File]:
    """The files of the wanted partitions. A partition may lie anywhere, so its folder's name is checked."""
    try:
        names = [row[0] for row in source.spark.sql(f"SHOW PARTITIONS {table.sql}").collect()]
    except SPARK_ERRORS:
        raise Unsafe("the catalog does not list the table's partitions") from None
    known = [File(name, snapshot.partition_values(name.split("/"), partitions)) for name in names]
    wanted = {tuple(each.partition.values()) for each in pruned(source.spark, known, partitions, prune)}
    found = {tuple(file.partition.values()) for file in files}
    moved = not found <= {tuple(each.partition.values()) for each in known}
    for values in wanted - found:  # empty, unless it lies in another partition's folder
        part = frame
        for name, value in zip(partitions.names, values, strict=True):
            part = part.where(F.col(quoted(name)).eqNullSafe(F.lit(value)))
        moved = moved or bool(part.inputFiles())
    if moved:
        raise Unsafe("the table's folders do not name their partitions")
    return [file for file in files if tuple(file.partition.values()) in wanted]
