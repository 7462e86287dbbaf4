"""Tables as Parquet folders: `<output>/<table>/slot=<slot>/*.parquet`."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession

from sparkcm import columnar
from sparkcm.errors import InputError, SparkcmError, redact
from sparkcm.runtime import parcels
from sparkcm.sources.storage import Storage, qualify
from sparkcm.store.base import SLOT, Store, slot, slots
from sparkcm.tables.access import Computed, spark_schema
from sparkcm.tables.run import Record, Run
from sparkcm.tables.schemas import RUNS, TABLES

STAGING = "_staging"  # beside the tables, where no reader of a table looks
FILE_BYTES = 128 << 20

Staged = dict[tuple[str, str], list[str]]  # file names by table and slot


class FolderStore(Store):
    def __init__(self, spark: SparkSession, location: str) -> None:
        self.spark, self.uri = spark, qualify(spark, location)
        self.name, self.storage = redact(self.uri), Storage.of(spark, self.uri)
        self.files, self.root = self.storage.open(self.uri)

    def check_apart(self, input_location: str) -> None:
        source = input_location.rstrip("/") + "/"
        ours = [f"{self.uri}/{name}/" for name in (*TABLES, STAGING)]
        if f"{self.uri}/".startswith(source) or source.startswith(tuple(ours)):
            raise InputError(f"The output {self.name} overlaps the input {input_location}. Choose a separate folder.")

    def _list(self, folder: str) -> list[str]:
        selector = fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True)
        return [info.base_name for info in self.files.get_file_info(selector)]

    def _parquet_in(self, table: str, slot: str) -> list[str]:
        return [name for name in self._list(f"{table}/{SLOT}={slot}") if name.endswith(".parquet")]

    def _slots_in(self, table: str) -> set[str]:
        return {name.removeprefix(f"{SLOT}=") for name in self._list(table) if name.startswith(f"{SLOT}=")}

    def records(self, only: Collection[str] | None = None, prefix: str = "") -> list[Record]:
        found = [
            each for each in self._slots_in(RUNS.name) if each.startswith(prefix) and (only is None or each in only)
        ]
        paths = [
            f"{self.root}/runs/{SLOT}={each}/{name}" for each in found for name in self._parquet_in(RUNS.name, each)
        ]
        return [row for path in paths for row in pq.ParquetFile(path, filesystem=self.files).read().to_pylist()]

    def read(self, table: str, only: Collection[str]) -> DataFrame:
        schema = spark_schema(table)
        if not (found := self._slots_in(table) & set(only)):
            return self.spark.createDataFrame([], schema)
        frame = self.spark.read.schema(schema).option("ignoreCorruptFiles", "false").parquet(f"{self.uri}/{table}")
        return frame.where(frame[SLOT].isin(sorted(found))).drop(SLOT)

    def commit(self, tables: Computed, replaced: Sequence[str], opening: list[Record], closing: list[Record]) -> bool:
        staging, ours = f"{STAGING}/{uuid.uuid4().hex}", list(slots(tables.run).values())
        try:
            self.files.create_dir(f"{self.root}/{staging}")
            staged = self._stage(tables, staging, replaced)
            self._put_records(opening, staging)
            for table in replaced:
                for each in self._slots_in(table) & set(ours) | {s for t, s in staged if t == table}:
                    self._swap(table, each, staged.get((table, each), []), staging)
            self._put_records(closing, staging)
            whole = all(set(self._parquet_in(t, s)) == set(staged.get((t, s), ())) for t in replaced for s in ours)
            return whole and sorted(r["run_id"] for r in self.records(ours)) == sorted(r["run_id"] for r in closing)
        except OSError as error:
            raise SparkcmError(f"Cannot write to {self.name}: {error}") from None
        finally:
            with suppress(OSError):
                self.files.delete_dir(f"{self.root}/{staging}")

    def _stage(self, tables: Computed, staging: str, replaced: Sequence[str]) -> Staged:
        """Tasks write the files. Only those that Spark reports back are used, so a retried task adds nothing."""
        staged: Staged = defaultdict(list)
        write = partial(_write_files, tables.run, self.storage, f"{self.uri}/{staging}")
        for files in parcels.gather(parcels.of_kind(tables.parcels, *replaced), write):
            for table, each, name in files:
                staged[table, each].append(name)
        first = next(iter(slots(tables.run).values()))
        for table in set(tables.names) & set(replaced) - {table for table, _ in staged}:  # so that it can be queried
            staged[table, first] = [_write(TABLES[table].arrow.empty_table(), self.files, f"{self.root}/{staging}")]
        return staged

    def _swap(self, table: str, slot: str, names: list[str], staging: str) -> None:
        """Old files go first: a reader may briefly miss rows, but never counts them twice."""
        folder = f"{self.root}/{table}/{SLOT}={slot}"
        for name in self._parquet_in(table, slot):
            with suppress(FileNotFoundError):
                self.files.delete_file(f"{folder}/{name}")
        self.files.create_dir(folder)
        for name in names:
            self.files.move(f"{self.root}/{staging}/{name}", f"{folder}/{name}")

    def _put_records(self, rows: list[Record], staging: str) -> None:
        for row in rows:
            folder = f"{self.root}/runs/{SLOT}={slot(row['evaluation'], row['grain'], row['period'])}"
            name = _write(pa.Table.from_pylist([row], RUNS.arrow), self.files, f"{self.root}/{staging}")
            self.files.create_dir(folder)
            self.files.move(f"{self.root}/{staging}/{name}", f"{folder}/run.parquet")  # one name, replaced in one step


def _write_files(run: Run, storage: Storage, staging: str, batches: parcels.Batches) -> list[tuple[str, str, str]]:
    files, folder = storage.open(staging)
    held: dict[tuple[str, str], list[parcels.Parcel]] = defaultdict(list)

    def flush() -> Iterator[tuple[str, str, str]]:
        while held:
            (table, period), some = held.popitem()
            rows = columnar.concat(run.complete(parcel) for parcel in some)
            yield table, slot(run.job.name, run.grain, period), _write(rows, files, folder)

    written: list[tuple[str, str, str]] = []
    size = 0
    for parcel in parcels.unpack(batches):
        held[parcel.kind, parcel.key].append(parcel)
        if (size := size + parcel.table.nbytes) > FILE_BYTES:
            written += flush()
            size = 0
    return [*written, *flush()]


def _write(rows: pa.Table, files: fs.FileSystem, folder: str) -> str:
    name = f"part-{uuid.uuid4().hex}.parquet"
    repeated = [field.name for field in rows.schema if not pa.types.is_floating(field.type)]
    # Without Arrow's own schema, so that pandas reads text and not categories.
    pq.write_table(rows, f"{folder}/{name}", filesystem=files, use_dictionary=repeated, store_schema=False)
    return name
