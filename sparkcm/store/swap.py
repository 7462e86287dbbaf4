"""Replacing slots file by file. Each step can be repeated, since over Spark Connect they run in a task."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from sparkcm.errors import SparkcmError
from sparkcm.store import staging
from sparkcm.store.base import SLOT, not_ours, slot_of, stamps
from sparkcm.store.files import Files
from sparkcm.store.staging import Staged, parquet_files
from sparkcm.tables.run import Record
from sparkcm.tables.schemas import RUNS, TABLES


@dataclass(frozen=True)
class Folders:
    files: Files
    places: Mapping[str, str]  # each table's folder

    def folder(self, table: str, slot: str) -> str:
        return f"{self.places[table]}/{SLOT}={slot}"

    def slots_in(self, table: str) -> set[str]:
        names = self.files.names(self.places[table]) if table in self.places else ()
        return {name.removeprefix(f"{SLOT}=") for name in names if name.startswith(f"{SLOT}=")}

    def existing(self, table: str, only: Collection[str]) -> list[str]:
        """The folders of those slots that the table has."""
        return [self.folder(table, each) for each in sorted(self.slots_in(table) & set(only))]

    def records(self, only: Collection[str] | None, prefix: str = "") -> list[Record]:
        found: list[Record] = []
        for each in sorted(self.slots_in(RUNS.name) & set(only) if only is not None else self.slots_in(RUNS.name)):
            folder = self.folder(RUNS.name, each)
            for name in parquet_files(self.files, folder) if each.startswith(prefix) else ():
                with suppress(FileNotFoundError):  # another run is replacing it
                    found += pq.ParquetFile(pa.BufferReader(self.files.read(f"{folder}/{name}"))).read().to_pylist()
        return [dict.fromkeys(RUNS.arrow.names) | record for record in found]

    def begin(self, staging_folder: str, tables: Collection[str]) -> None:
        for table in tables:
            names = self.files.names(self.places[table])
            if foreign := [n for n in names if n == "_delta_log" or not n.startswith((f"{SLOT}=", "_", "."))]:
                raise not_ours(self.places[table], f"it holds {foreign[0]!r}")
        self.files.make_folder(staging_folder)

    def complete(self, staging_folder: str, staged: Staged, filled: Collection[str], slot: str) -> Staged:
        """Check that the tasks' files are here, and give a table without rows a file, so that it can be queried."""
        present = set(self.files.names(staging_folder))
        if any(path.partition("/")[0] not in present for paths in staged.values() for path in paths):
            raise SparkcmError(f"The workers and the driver do not share {staging_folder}. Write to shared storage.")
        empty = set(filled) - {table for table, _ in staged}
        return staged | {
            (table, slot): [self._stage(TABLES[table].arrow.empty_table(), staging_folder)] for table in empty
        }

    def install(
        self, staging_folder: str, staged: Staged, replaced: Sequence[str], opening: list[Record], closing: list[Record]
    ) -> bool:
        ours = set(map(slot_of, closing))
        self._put_records(opening, staging_folder)
        for table in replaced:
            for each in sorted(self.slots_in(table) & ours | {s for t, s in staged if t == table}):
                self._swap(self.folder(table, each), staged.get((table, each), []), staging_folder)
        self._put_records(closing, staging_folder)
        if self._holds_only(staged, replaced, ours) and stamps(self.records(ours)) == stamps(closing):
            return True
        self._put_records(opening, staging_folder)
        return False

    def _swap(self, folder: str, paths: list[str], staging_folder: str) -> None:
        """Old files go first: a reader may briefly miss rows, but never counts them twice."""
        present = set(parquet_files(self.files, folder))
        for name in present.difference(map(_name, paths)):
            self.files.delete(f"{folder}/{name}")
        self.files.make_folder(folder)
        for path in paths:
            if _name(path) not in present:
                self.files.move(f"{staging_folder}/{path}", f"{folder}/{_name(path)}")

    def _holds_only(self, staged: Staged, replaced: Sequence[str], ours: set[str]) -> bool:
        return all(
            set(parquet_files(self.files, self.folder(table, each))) == set(map(_name, staged.get((table, each), ())))
            for table in replaced
            for each in self.slots_in(table) & ours
        )

    def _put_records(self, rows: list[Record], staging_folder: str) -> None:
        for row in rows:
            folder = self.folder(RUNS.name, slot_of(row))
            name = self._stage(pa.Table.from_pylist([row], RUNS.arrow), staging_folder)
            self.files.make_folder(folder)
            self.files.move(f"{staging_folder}/{name}", f"{folder}/run.parquet")  # one name, replaced in one step
            for other in set(parquet_files(self.files, folder)) - {"run.parquet"}:  # Spark rewrote the table
                self.files.delete(f"{folder}/{other}")

    def _stage(self, rows: pa.Table, staging_folder: str) -> str:
        content, name = pa.BufferOutputStream(), staging.new_name()
        staging.write_parquet(rows, content)
        self.files.write(f"{staging_folder}/{name}", content.getvalue().to_pybytes())
        return name


def _name(path: str) -> str:
    return path.rpartition("/")[2]
