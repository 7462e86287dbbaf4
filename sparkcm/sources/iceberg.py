"""Iceberg tables, at one snapshot."""

import gzip
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkcm.errors import SparkcmError
from sparkcm.sources import expressions, snapshot
from sparkcm.sources.catalog import SPARK_ERRORS
from sparkcm.sources.dialect import pattern
from sparkcm.sources.listing import PartitionFilter, pruned
from sparkcm.sources.snapshot import Unsafe
from sparkcm.sources.source import File, Source, quoted
from sparkcm.sources.storage import qualify, split

TIME_TRAVEL = {"versionasof", "timestampasof", "snapshot-id", "as-of-timestamp", "branch", "tag"}
# The bounds of a file's values that must pass each comparison for any of its rows to.
BOUNDS = {"GT": "upper_bound", "GTE": "upper_bound", "LT": "lower_bound", "LTE": "lower_bound"}


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    name: str  # in SQL, or a path
    by_path: bool

    def read(self, part: str = "", **options: str) -> DataFrame:
        """The table, or one of its metadata tables."""
        reader = self.spark.read.options(**options)
        if self.by_path:
            return reader.format("iceberg").load(self.name + f"#{part}" * bool(part))
        return reader.table(self.name + f".{part}" * bool(part))

    def snapshot(self) -> int | None:
        """The current one, unless the table is empty."""
        return next((row["snapshot_id"] for row in self.read("refs").collect() if row["name"] == "main"), None)


def open_table(
    table: Table,
    source_of: Callable[[DataFrame], Source],
    options: Mapping[str, str],
    prune: PartitionFilter,
) -> Source:
    """`source_of` says why the Arrow scan cannot serve, if that is known already."""
    current = table.read(**options)
    if TIME_TRAVEL & set(map(str.lower, options)):
        return source_of(current)
    at, metadata = table.snapshot(), _metadata(table)
    pinned = table.read(versionAsOf=str(at), **options) if at else None
    # A snapshot is read with the columns that it was made with, which may since have been altered.
    made_with = {each.get("schema-id") for each in metadata.get("snapshots", ()) if each["snapshot-id"] == at}
    if pinned is None or pinned.dtypes != current.dtypes or made_with - {None, metadata.get("current-schema-id")}:
        source = source_of(current)
        reason = source.no_arrow or "the table's columns are newer than its rows"
        return replace(source, frame=partial(_unless_changed, table, at, source), no_arrow=reason)
    source = source_of(pinned)
    if source.no_arrow:
        return source
    return snapshot.with_arrow(source, partial(_add_files, source, table, metadata, str(at), prune))


def _unless_changed(table: Table, at: int | None, source: Source, columns: Collection[str] | None) -> DataFrame:
    if table.snapshot() != at:
        raise SparkcmError(f"{source.name} changed during the run. Run the job again.")
    return source.frame(columns)


def _add_files(source: Source, table: Table, metadata: Mapping[str, Any], at: str, prune: PartitionFilter) -> Source:
    if "schemas" not in metadata:
        raise Unsafe("only Iceberg reads the table's metadata")
    ids = steady_columns(metadata)
    specs = [
        {
            ids[f["source-id"]]: f["name"]
            for f in spec["fields"]
            if f["transform"] == "identity" and f["source-id"] in ids
        }
        for spec in metadata.get("partition-specs", ())
    ] or [{}]
    # Files hold their partition columns too, so those that are left out here are read like any other.
    usable = [f.name for f in source.schema if f.dataType.simpleString() in snapshot.PARSERS]
    partitions = snapshot.partition_schema(
        source, [name for name in usable if all(spec.get((name,)) == name for spec in specs)]
    )
    known = ", ".join(str(number) for schema in metadata["schemas"] for number, _, _ in _fields(schema))
    listing = table.read("files", versionAsOf=at)
    if skip := may_match(prune(StructType(snapshot.time_columns(source)))):
        listing = listing.where(F.expr(f"content != 0 OR {skip}"))
    rows = listing.selectExpr(
        "file_path",
        "content != 0",
        "upper(file_format) != 'PARQUET' OR key_metadata IS NOT NULL",
        f"size(array_except(map_keys(value_counts), array({known}))) > 0",
        *(quoted("partition", name) for name in partitions.names),
    ).collect()
    for flag, reason in enumerate(("delete files", "files that are not plain Parquet", "files of unknown columns"), 1):
        if any(row[flag] for row in rows):
            raise Unsafe(f"the table has {reason}")
    home = split(qualify(source.spark, "/"))[0]
    files = [
        File(row[0] if split(row[0])[0] else home + row[0], dict(zip(partitions.names, row[4:], strict=True)))
        for row in sorted(rows, key=lambda row: row[0])
    ]
    source = snapshot.with_files(source, files and pruned(source.spark, files, partitions, prune), partitions)
    names = {path[0] for schema in metadata["schemas"] for _, path, _ in _fields(schema)}
    needed = {path[0] for spec in specs for path in spec} - set(partitions.names)
    for stored in source.layouts.schemas if source.layouts else ():
        if not needed <= set(stored.names) <= names:  # as in files that were imported, or that predate a renaming
            raise Unsafe("the table's files name their columns differently")
    return source


def _metadata(table: Table) -> dict[str, Any]:
    """Nothing where the file is encrypted, or on storage that Iceberg opens with credentials of its own."""
    file = table.read("metadata_log_entries").select("file").collect()[-1][0]
    try:
        content = bytes(table.spark.read.format("binaryFile").load(pattern(file)).select("content").collect()[0][0])
        return json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)
    except (*SPARK_ERRORS, ValueError):
        return {}


def steady_columns(metadata: Mapping[str, Any]) -> dict[int, tuple[str, ...]]:
    """The columns' paths by id. Iceberg matches columns by id, so names serve only while each has kept its id."""
    (current,) = (schema for schema in metadata["schemas"] if schema["schema-id"] == metadata["current-schema-id"])
    paths = {number: path for number, path, _ in _fields(current)}
    numbers = {repr(path).lower(): number for number, path in paths.items()}
    for schema in metadata["schemas"]:
        for number, path, field in _fields(schema):
            if paths.get(number, path) != path or numbers.get(repr(path).lower(), number) != number:
                raise Unsafe(f"the column {'.'.join(path)!r} was renamed, or dropped and added again")
            if len(path) > 1 and not path[-1].isidentifier():  # Iceberg stores it under another spelling
                raise Unsafe(f"the files spell {'.'.join(path)!r} differently")
            if field.get("initial-default") is not None:
                raise Unsafe(f"the column {'.'.join(path)!r} has a default")
    return paths


def _fields(kind: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[int, tuple[str, ...], Mapping[str, Any]]]:
    if isinstance(kind, str):
        return
    inner = [{"id": kind[f"{n}-id"], "name": n, "type": kind[n]} for n in ("element", "key", "value") if n in kind]
    for field in kind.get("fields", inner):
        yield field["id"], (*path, field["name"]), field
        yield from _fields(field["type"], (*path, field["name"]))


def may_match(condition: str | None) -> str:
    """From a condition on rows, one on the `files` table that holds for every file with such a row."""
    if not condition or (tree := expressions.parse(condition)) is None:
        return ""
    tests = []
    for term in expressions.conjuncts(tree):
        kind = type(term).__name__
        if kind == "Between" and not term.args.get("symmetric"):
            limits = [("upper_bound", ">=", term.args["low"]), ("lower_bound", "<=", term.args["high"])]
        else:
            limits = [(BOUNDS[kind], ">=" if kind[0] == "G" else "<=", term.right)] if kind in BOUNDS else []
        for bound, sign, limit in limits:
            if type(term.this).__name__ == "Column" and expressions.columns_in(limit) == []:
                column = quoted("readable_metrics", term.this.name, bound)
                tests.append(f"coalesce({column} {sign} {limit.sql('spark')}, true)")
    return " AND ".join(tests)
