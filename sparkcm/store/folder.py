"""Tables as Parquet folders: `<output>/<table>/slot=<slot>/*.parquet`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkcm.errors import InputError, SparkcmError, redact
from sparkcm.runtime import cluster, parcels
from sparkcm.runtime.session import is_classic
from sparkcm.sources import snapshot
from sparkcm.sources.dialect import pattern
from sparkcm.sources.source import File, Source
from sparkcm.sources.storage import Storage, Unreachable
from sparkcm.store import staging
from sparkcm.store.base import Store, slots
from sparkcm.store.files import ArrowFiles, Files, HadoopFiles
from sparkcm.store.staging import STAGING, Staged
from sparkcm.store.swap import Folders
from sparkcm.tables.access import Computed, spark_schema
from sparkcm.tables.run import Record
from sparkcm.tables.schemas import RUNS, TABLES

T = TypeVar("T")

BAD_PLACE = (PermissionError, NotADirectoryError, FileExistsError)


class FolderStore(Store):
    def __init__(self, spark: SparkSession, uri: str, places: Mapping[str, str] | None = None) -> None:
        """`places` has each table's folder, where a catalog decides them."""
        self.spark, self.uri, self.name = spark, uri, redact(uri)
        self.storage = Storage.of(spark, uri, writing=True)
        self.places = {name: f"{uri}/{name}" for name in TABLES} if places is None else places
        if not is_classic(spark):
            cluster.ship_package(spark)

    @cached_property
    def _files(self) -> Files:
        if is_classic(self.spark):
            try:
                self.storage.open(self.uri)
            except Unreachable:
                return HadoopFiles(self.spark, self.uri)
        return ArrowFiles(self.storage)

    def _do(self, step: Callable[[Folders], T]) -> T:
        """Work on the files where Spark sees them. A Spark Connect client's disk and network are not the server's."""
        folders = Folders(self._files, self.places)
        try:
            if is_classic(self.spark):
                return step(folders)
            (outcome,) = parcels.on_workers(self.spark, partial(_in_task, step), [folders])
            if isinstance(outcome, Exception):
                raise outcome
        except BAD_PLACE as error:
            raise InputError(f"Cannot use {self.name}: {error.strerror}. Choose another output.") from None
        except OSError as error:
            raise SparkcmError(f"Cannot use {self.name}: {error}") from None
        except Unreachable as reason:
            raise InputError(
                f"Over Spark Connect, only pyarrow can manage the Parquet files in {self.name}, and {reason}. "
                f'Set output_format to "delta" or "iceberg", or submit the job to the cluster.'
            ) from None
        return outcome

    def locations(self) -> list[str]:
        return [*self.places.values(), f"{self.uri}/{STAGING}"]

    def records(self, only: Collection[str] | None = None, prefix: str = "") -> list[Record]:
        return self._do(lambda folders: folders.records(only, prefix))

    def read(self, table: str, only: Collection[str]) -> DataFrame:
        return self._rows(table, self._do(lambda folders: folders.existing(table, only)))

    def source(self, table: str, only: Collection[str]) -> Source:
        listed = self._do(
            lambda folders: {at: staging.parquet_files(folders.files, at) for at in folders.existing(table, only)}
        )
        rows = Source.of(self._rows(table, listed), table, "")
        files = [File(f"{at}/{name}", {}) for at, names in listed.items() for name in names]
        return snapshot.with_arrow(rows, partial(snapshot.with_files, rows, files, StructType()))

    def _rows(self, table: str, paths: Collection[str]) -> DataFrame:
        if not paths:
            return self.spark.createDataFrame([], spark_schema(table))
        reader = self.spark.read.schema(spark_schema(table)).options(
            ignoreCorruptFiles="false", ignoreMissingFiles="false"
        )
        return reader.parquet(*map(pattern, paths))

    def commit(
        self,
        tables: Computed,
        replaced: Sequence[str],
        opening: list[Record],
        closing: list[Record],
        announce: Callable[[Staged], None] = lambda _: None,
    ) -> bool:
        """`announce` hears of the new files before any is put in place."""
        folder, first = staging.new_folder(self.uri), next(iter(slots(tables.run).values()))
        filled = [name for name in tables.names if name in replaced]
        self._do(lambda folders: folders.begin(folder, [*filled, RUNS.name]))
        try:
            written = self._stage(tables, filled, folder)
            staged = self._do(lambda folders: folders.complete(folder, written, filled, first))
            announce(staged)
            return self._do(lambda folders: folders.install(folder, staged, replaced, opening, closing))
        finally:
            with suppress(SparkcmError):
                self._do(lambda folders: staging.clean(folder, folders.files))

    def _stage(self, tables: Computed, filled: Sequence[str], folder: str) -> Staged:
        if isinstance(self._files, ArrowFiles):
            with suppress(Unreachable):
                return staging.by_workers(tables, filled, self.storage, folder)
        if not is_classic(self.spark):
            raise SparkcmError(f"Not every worker can reach {self.name}. Run the job again.")
        return self._do(lambda folders: staging.by_spark(tables, filled, folders.files, folder))


def _in_task(step: Callable[[Folders], T], folders: Folders) -> T | Exception:
    try:
        return step(folders)
    except (InputError, Unreachable, *BAD_PLACE) as error:
        return error  # raised on the client, so that Spark neither retries nor logs it
