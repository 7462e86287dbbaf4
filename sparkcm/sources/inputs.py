"""Opening an input of any kind."""

import os
import re
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from sparkcm.errors import InputError, redact
from sparkcm.sources import parquet, text
from sparkcm.sources.listing import PartitionFilter, list_files
from sparkcm.sources.source import Source
from sparkcm.sources.storage import qualify

Input = str | os.PathLike[str] | DataFrame

TABLE = "table:"
SUFFIXES = {"csv": "csv", "tsv": "csv", "txt": "csv", "json": "json", "jsonl": "json", "ndjson": "json", "orc": "orc"}


def open_input(
    spark: SparkSession,
    given: Input,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
    prune: PartitionFilter = lambda _: None,
) -> Source:
    if not isinstance(given, str | os.PathLike):
        return Source.of(given, "dataframe", "the input is a DataFrame")
    location = os.fspath(given)
    if location.startswith(TABLE):
        return Source.of(spark.table(location.removeprefix(TABLE)), location.lower(), "the input is a catalog table")
    uri = qualify(spark, location)
    files, partitions = list_files(spark, uri, prune)
    format = format or _format_of(files[0].uri)
    if format == "parquet":
        return parquet.open_files(spark, uri, files, partitions)
    if format in ("csv", "json"):
        frame = text.read(spark, uri, files, partitions, format, options or {})
    elif format == "orc":
        reader = spark.read.format("orc").options(ignoreCorruptFiles="false", mergeSchema="true", **options or {})
        inferred = reader.load(uri).drop(*partitions.names).schema
        frame = reader.schema(type(inferred)([*inferred, *partitions])).load(uri)
    else:
        raise InputError(f"Cannot read {format} from a path.")
    return Source.of(frame, redact(uri), f"the input is {format.upper()}", uri)


def _format_of(file: str) -> str:
    name = re.sub(r"\.(gz|bz2|zst|deflate|snappy|lz4)$", "", file.lower())
    return SUFFIXES.get(name.rpartition(".")[2], "parquet")
