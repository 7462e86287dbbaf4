"""The least that a Spark job can do: read, group and write once. Arguments: the input, the output, and SQL if any."""

import sys

from sparkcm.runtime import session

if __name__ == "__main__":
    spark = session.start()  # the same settings as sparkcm's own
    source, output, *sql = sys.argv[1:]
    frame = spark.sql(sql[0]) if sql else spark.read.parquet(source).groupBy("country", "label", "prediction").count()
    frame.write.mode("overwrite").parquet(output)
