"""What a session can do: how wide it is, whether it caches, and whether its workers have sparkcm."""

import atexit
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcm.runtime.session import is_classic

_widths: WeakKeyDictionary[SparkSession, int] = WeakKeyDictionary()
_shipped: set[str] = set()


def width(spark: SparkSession) -> int:
    """How many tasks can run at once."""
    if is_classic(spark):
        return spark.sparkContext.defaultParallelism
    if spark not in _widths:
        numbers = spark.range(100_000).select(F.spark_partition_id().alias("number"))
        _widths[spark] = numbers.agg(F.max("number")).collect()[0][0] + 1
    return _widths[spark]


def keep(frame: DataFrame) -> DataFrame:
    """Compute the frame once, on the executors' disks. A session that refuses computes it for each use."""
    with suppress(PySparkException):
        return frame.persist(StorageLevel.DISK_ONLY)
    return frame


def release(frame: DataFrame) -> None:
    with suppress(PySparkException):
        frame.unpersist()


@contextmanager
def kept(frame: DataFrame) -> Iterator[DataFrame]:
    # Spark would answer an equal plan from the cache of a result still open, though the files may have changed.
    frame = frame.where(F.lit(uuid.uuid4().hex).isNotNull())
    try:
        yield keep(frame)
    finally:
        release(frame)


def ship_package(spark: SparkSession) -> None:
    """Send sparkcm's source to the workers, once, so that it need only be installed on the driver."""
    package = Path(__file__).parents[1]
    classic = is_classic(spark)
    identity = spark.sparkContext.applicationId if classic else spark.client._session_id
    if identity in _shipped or (classic and not package.is_dir()):  # not a folder: it came by --py-files
        return
    archive = package.parent
    if package.is_dir():
        folder = tempfile.mkdtemp(prefix="sparkcm-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        archive = Path(shutil.make_archive(f"{folder}/{Path(folder).name}", "zip", package.parent, package.name))
    if classic:
        spark.sparkContext.addPyFile(str(archive))
    else:
        spark.addArtifacts(str(archive), pyfile=True)
    _shipped.add(identity)
