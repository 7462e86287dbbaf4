"""A table's Parquet files, for the Arrow scan, where they hold just what Spark would read from the table."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DateType, StructField, StructType, TimestampNTZType, TimestampType

from sparkcm.errors import InputError
from sparkcm.sources import arrow_types
from sparkcm.sources.listing import NULL_PARTITION
from sparkcm.sources.parquet import read_footers
from sparkcm.sources.source import File, Layouts, Source
from sparkcm.sources.storage import Storage, Unreachable

# The partition types whose text means the same in every session.
PARSERS: dict[str, Callable[[str], object]] = {
    "string": str,
    "date": date.fromisoformat,
    "boolean": lambda text: bool(["false", "true"].index(text)),
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), int),
}


class Unsafe(Exception):
    """Why only Spark may read the table."""


def with_arrow(source: Source, add_files: Callable[[], Source]) -> Source:
    """The source with its files, or with the reason why it has none."""
    try:
        return add_files()
    except (Unsafe, Unreachable) as reason:
        return replace(source, no_arrow=str(reason))


def with_files(source: Source, files: list[File], partitions: StructType) -> Source:
    """Raises Unsafe unless every file has the table's columns as the table has them, or lacks them."""
    if not files:
        raise Unsafe("the table has no files to read")
    schema = pa.schema([_arrow_field(field) for field in source.schema])
    storage = Storage.of(source.spark, files[0].uri)
    try:
        files, schemas = read_footers(source.spark, storage, files)
    except InputError:
        raise Unsafe("pyarrow cannot read one of the table's files") from None
    for stored in schemas:
        kinds = {field.name.lower(): field.type for field in stored}
        for field in source.schema:
            kind = kinds.get(field.name.lower())
            if kind is None and "EXISTS_DEFAULT" in field.metadata:
                raise Unsafe(f"the column {field.name!r} has a default")
            if kind and field.name not in partitions.names and not _holds(schema.field(field.name).type, kind):
                raise Unsafe(f"the column {field.name!r} has another type in some files")
    layouts = Layouts(storage, schemas, schema)
    return replace(source, files=files, layouts=layouts, no_arrow="", partition_columns=partitions.names)


def _arrow_field(field: StructField) -> pa.Field:
    padded = re.search(r"\bchar\(", field.metadata.get("__CHAR_VARCHAR_TYPE_STRING", ""))
    if padded or " collate " in field.dataType.simpleString():
        raise Unsafe(f"only Spark compares the text in {field.name!r}")
    try:
        return pa.field(field.name, arrow_types.readable(arrow_types.logical(to_arrow_type(field.dataType))))
    except (PySparkException, TypeError):
        raise Unsafe(f"Arrow has no type for the column {field.name!r}") from None


def _holds(declared: pa.DataType, stored: pa.DataType) -> bool:
    if pa.types.is_struct(declared) and pa.types.is_struct(stored):
        kinds = {field.name.lower(): field.type for field in declared}
        return all(_holds(kinds.get(field.name.lower(), field.type), field.type) for field in stored)
    if pa.types.is_signed_integer(declared) and pa.types.is_signed_integer(stored):
        return declared.bit_width >= stored.bit_width
    return declared == arrow_types.readable(stored)


def partition_schema(source: Source, names: Iterable[str]) -> StructType:
    fields = [field for field in source.schema if field.name in set(names)]
    if len(fields) != len(set(names)) or any(field.dataType.simpleString() not in PARSERS for field in fields):
        raise Unsafe("only Spark reads the table's partition values")
    return StructType([StructField(field.name, field.dataType) for field in fields])


def time_columns(source: Source) -> list[StructField]:
    """The columns whose least and greatest value in each file may rule it out for the job's dates."""
    return [field for field in source.schema if isinstance(field.dataType, DateType | TimestampType | TimestampNTZType)]


def partition_values(folders: list[str], partitions: StructType) -> dict[str, object]:
    """The values in folders named `column=value`, one folder for each partition column."""
    texts = {unquote(name).lower(): text for name, _, text in (folder.partition("=") for folder in folders)}
    try:
        found = [(field, texts[field.name.lower()]) for field in partitions]
        return {
            field.name: None if text in (NULL_PARTITION, "") else PARSERS[field.dataType.simpleString()](unquote(text))
            for field, text in found
        }
    except (KeyError, ValueError):
        raise Unsafe("the table's folders do not name their partitions") from None


def in_folders(uris: Iterable[str], partitions: StructType) -> list[File]:
    """Files, with the partition values of the folders that they lie in."""
    return [File(uri, partition_values(uri.split("/")[-1 - len(partitions) : -1], partitions)) for uri in sorted(uris)]
