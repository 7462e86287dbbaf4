"""The few file operations that a folder of tables needs, through pyarrow or through Hadoop."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from py4j.protocol import Py4JError
from pyarrow import fs
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkcm.runtime.failures import cause
from sparkcm.sources.storage import Storage, hadoop


class Files(Protocol):
    """Each takes URIs and raises OSError."""

    def names(self, folder: str) -> list[str]:
        """What is in a folder; nothing if there is none."""

    def read(self, file: str) -> bytes: ...

    def write(self, file: str, content: bytes) -> None: ...

    def make_folder(self, folder: str) -> None: ...

    def move(self, source: str, target: str) -> None:
        """Replaces the target."""

    def delete(self, file: str) -> None:
        """Unless it is gone already."""

    def delete_folder(self, folder: str) -> None: ...


@dataclass(frozen=True)
class ArrowFiles:
    storage: Storage

    def names(self, folder: str) -> list[str]:
        system, path = self.storage.open(folder)
        return [info.base_name for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]

    def read(self, file: str) -> bytes:
        system, path = self.storage.open(file)
        with system.open_input_stream(path) as stream:
            return stream.read()

    def write(self, file: str, content: bytes) -> None:
        system, path = self.storage.open(file)
        with system.open_output_stream(path) as stream:
            stream.write(content)

    def make_folder(self, folder: str) -> None:
        system, path = self.storage.open(folder)
        system.create_dir(path)

    def move(self, source: str, target: str) -> None:
        system, path = self.storage.open(source)
        system.move(path, self.storage.open(target)[1])

    def delete(self, file: str) -> None:
        system, path = self.storage.open(file)
        with suppress(FileNotFoundError):
            system.delete_file(path)

    def delete_folder(self, folder: str) -> None:
        system, path = self.storage.open(folder)
        system.delete_dir(path)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise (FileNotFoundError if "FileNotFoundException" in str(error) else OSError)(cause(error)) from None


class HadoopFiles:
    """On the driver of a classic session, for any storage that Spark reaches."""

    def __init__(self, spark: SparkSession, uri: str) -> None:
        self.system, self.path = hadoop(spark, uri)

    def names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), _as_os_error():
            return [status.getPath().getName() for status in self.system.listStatus(self.path(folder))]
        return []

    @_as_os_error()
    def read(self, file: str) -> bytes:
        stream = self.system.open(self.path(file))
        try:
            return bytes(stream.readAllBytes())
        finally:
            stream.close()

    @_as_os_error()
    def write(self, file: str, content: bytes) -> None:
        stream = self.system.create(self.path(file), True)
        try:
            stream.write(bytearray(content))
        finally:
            stream.close()

    @_as_os_error()
    def make_folder(self, folder: str) -> None:
        self.system.mkdirs(self.path(folder))

    @_as_os_error()
    def move(self, source: str, target: str) -> None:
        self.delete(target)
        if not self.system.rename(self.path(source), self.path(target)):
            raise OSError(f"{source} could not be renamed.")

    @_as_os_error()
    def delete(self, file: str) -> None:
        if not self.system.delete(self.path(file), False) and self.system.exists(self.path(file)):
            raise OSError(f"{file} could not be deleted.")

    @_as_os_error()
    def delete_folder(self, folder: str) -> None:
        self.system.delete(self.path(folder), True)
