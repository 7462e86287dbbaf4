"""Session settings for Delta Lake, Iceberg and S3, on the versions of Spark that have those connectors."""

from pathlib import Path

import pyspark

SPARK = ".".join(pyspark.__version__.split(".")[:2])
PACKAGES = {
    "4.1": ("io.delta:delta-spark_4.1_2.13:4.4.1", "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"),
    "3.5": ("io.delta:delta-spark_2.12:3.3.2", "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.10.0"),
}
ICEBERG = "ice"  # the Iceberg catalog's name


def settings(folder, s3=False):
    """Delta in the session's catalog and an Iceberg catalog, both under the folder. Spark fetches the jars."""
    packages = list(PACKAGES[SPARK])
    if s3:
        (client,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
        packages.append(f"org.apache.hadoop:hadoop-aws:{client.stem.rpartition('-')[2]}")
    return {
        "spark.jars.packages": ",".join(packages),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        f"spark.sql.catalog.{ICEBERG}": "org.apache.iceberg.spark.SparkCatalog",
        f"spark.sql.catalog.{ICEBERG}.type": "hadoop",
        f"spark.sql.catalog.{ICEBERG}.warehouse": f"{folder}/iceberg",
        # The default, 50 tasks to replay a log, is meant for a cluster.
        "spark.databricks.delta.snapshotPartitions": "1",
    }
