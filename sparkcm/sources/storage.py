"""Naming, and reaching with pyarrow, the storage that Spark reads."""

import os
import posixpath
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkcm.runtime.session import is_classic
from sparkcm.sources import s3
from sparkcm.sources.s3 import Unreachable

_working_folders: WeakKeyDictionary[SparkSession, str] = WeakKeyDictionary()


def hadoop(spark: SparkSession, location: str) -> tuple[Any, Callable[[str], Any]]:
    """Hadoop's FileSystem for a location, and its Path class. Only a classic session has them."""
    path = spark._jvm.org.apache.hadoop.fs.Path  # type: ignore[union-attr]
    return path(location).getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()), path


def qualify(spark: SparkSession, location: str) -> str:
    """The absolute URI that Spark would read a path as."""
    if is_classic(spark):
        system, to_path = hadoop(spark, location)
        if system.getUri().getScheme() == "file" and not split(location)[0]:
            location = os.path.abspath(location)  # Java's working directory does not follow Python's
        return system.makeQualified(to_path(location)).toString()
    root, path = split(location)
    if not root:
        root, folder = split(_working_folder(spark))
        path = posixpath.join(folder, path)
    return root + posixpath.normpath("/" + path.lstrip("/"))


def split(uri: str) -> tuple[str, str]:
    """The scheme with any host or bucket, and the path."""
    found = re.match(r"([A-Za-z][\w+.-]*:)(?=/)(//[^/]+)?", uri)
    return (found[0], re.sub("^/+", "/", uri[found.end() :])) if found else ("", uri)


def _working_folder(spark: SparkSession) -> str:
    """A Spark Connect server's, which it names only in the error for a path that does not exist."""
    if spark not in _working_folders:
        absent = uuid.uuid4().hex
        try:
            _ = spark.read.format("binaryFile").load(absent).columns
        except AnalysisException as error:
            if not (found := re.search(rf"(\w+:/.*)/{absent}", str(error))):
                raise
            _working_folders[spark] = found[1]
    return _working_folders[spark]


def is_local(uri: str) -> bool:
    return uri.startswith("file:")


@dataclass(frozen=True)
class Storage:
    """What a worker needs in order to open URIs."""

    root: str = "file:"
    bucket: s3.Bucket | None = None
    obstacle: str = ""
    answered: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def of(cls, spark: SparkSession, uri: str, writing: bool = False) -> "Storage":
        root, _ = split(uri)
        scheme, _, name = root.partition("://")
        if not scheme.startswith("s3"):
            return cls()
        setting = _hadoop_settings(spark)
        # Under s3://, EMR and Databricks put file systems with identities of their own.
        if not (setting(f"fs.{scheme}.impl") or scheme.upper() + "FileSystem").endswith("S3AFileSystem"):
            return cls(root, obstacle=f"Spark does not open {scheme}:// with S3A")
        try:
            bucket = s3.Bucket.of(
                name, lambda key: setting(f"fs.s3a.bucket.{name}.{key}") or setting(f"fs.s3a.{key}"), writing
            )
        except Unreachable as reason:
            return cls(root, obstacle=str(reason))
        if not (is_classic(spark) or bucket.keys):  # the server's core-site.xml may name any identity
            return cls(root, obstacle="the Spark Connect server does not share its S3 identity")
        return cls(root, bucket)

    def open(self, uri: str) -> tuple[fs.FileSystem, str]:
        """The file system and the path within it. Raises Unreachable where pyarrow cannot serve."""
        root, path = split(uri)
        if is_local(uri):
            return fs.LocalFileSystem(), path
        if not self.bucket or root != self.root:
            raise Unreachable(self.obstacle or f"pyarrow does not open this {uri.partition(':')[0]} storage")
        try:
            system, path = s3.connect(self.bucket), self.bucket.name + path
            if root not in self.answered:
                system.get_file_info(path)
                self.answered.add(root)
        except OSError as error:
            detail = re.search(r"AWS Error (\w+)", str(error))
            raise Unreachable(f"pyarrow cannot open the bucket ({detail[1] if detail else 'no answer'})") from None
        return system, path


def _hadoop_settings(spark: SparkSession) -> Callable[[str], str]:
    if not is_classic(spark):
        return lambda key: (spark.conf.get(key, None) or spark.conf.get(f"spark.hadoop.{key}", None) or "").strip()
    settings = spark._jsparkSession.sessionState().newHadoopConf()

    def setting(key: str) -> str:
        if key.endswith((".key", ".token")):  # these may lie in a credential store
            secret = settings.getPassword(key)
            return "" if secret is None else spark._jvm.String.valueOf(secret).strip()  # type: ignore[union-attr]
        return settings.getTrimmed(key) or ""

    return setting
