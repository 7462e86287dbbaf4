"""CSV and JSON lines."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkcm.sources.source import File


def read(
    spark: SparkSession, uri: str, files: list[File], partitions: StructType, format: str, options: Mapping[str, str]
) -> DataFrame:
    return spark.read.format(format).options(header="true", inferSchema="true", mode="FAILFAST", **options).load(uri)
