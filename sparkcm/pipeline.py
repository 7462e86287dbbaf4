"""The whole flow: source, scan, tally, tables, store."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from sparkcm.errors import InputError
from sparkcm.result import Result
from sparkcm.runtime import cluster, parcels
from sparkcm.runtime.failures import explained
from sparkcm.scan import arrow_scan, merge
from sparkcm.scan.plan import Plan
from sparkcm.scan.planner import make_plan
from sparkcm.sources.inputs import Input, open_input
from sparkcm.sources.labels import join_labels
from sparkcm.sources.pruning import partition_filter
from sparkcm.sources.source import Source
from sparkcm.spec.job import Job
from sparkcm.store.stores import open_store
from sparkcm.tables import records
from sparkcm.tables.access import Computed
from sparkcm.tables.counts import count_tables
from sparkcm.tables.outcomes import decide
from sparkcm.tables.schemas import COUNT_TABLES
from sparkcm.tables.task import resolve_task

log = logging.getLogger("sparkcm")


@dataclass(frozen=True)
class Prepared:
    """A job that fits its input."""

    job: Job
    source: Source
    plan: Plan
    no_arrow: str  # why the Spark scan is needed, if it is
    inputs: list[str]  # where the predictions and labels lie


@explained()
def prepare(spark: SparkSession, job: Job, predictions: Input | None = None, labels: Input | None = None) -> Prepared:
    """Open the inputs and check the job against them, without scanning."""
    if (predictions := job.input if predictions is None else predictions) is None:
        raise InputError("Name the predictions with --input.")
    log.info("Opening the input")
    job = job.pinned()
    cluster.ship_package(spark)
    source = open_input(spark, predictions, job.format, job.options, partial(partition_filter, spark, job))
    inputs = [source]
    if job.labels.input:
        inputs.append(open_input(spark, job.labels.input if labels is None else labels))
        source = join_labels(source, inputs[-1], job)
    plan, locations = make_plan(source, job), [each.location for each in inputs if each.location]
    for location in locations if job.output else ():
        open_store(spark, job.output or "", job.output_format).check_apart(location)
    no_arrow = "the job asks for it" if job.scan == "spark" else arrow_scan.obstacle(source, plan)
    return Prepared(job, source, plan, no_arrow, locations)


@explained()
def evaluate(prepared: Prepared) -> Result:
    job, source, plan, started = prepared.job, prepared.source, prepared.plan, records.now()
    cached: list[DataFrame] = []
    with ExitStack() as on_failure:

        def keep(frame: DataFrame) -> DataFrame:
            cached.append(on_failure.enter_context(cluster.kept(frame)))
            return frame

        log.info("Counting")
        tally = keep(merge.count(source, plan, use_arrow=not prepared.no_arrow))
        facts = merge.facts(tally, plan)
        task = resolve_task(job, plan, facts)
        run = records.of_scan(
            job,
            plan,
            task,
            facts,
            started,
            input=source.name,
            scan="spark" if prepared.no_arrow else "arrow",
            scan_reason=prepared.no_arrow or None,
            spark_version=source.spark.version,
            tables=",".join(table.name for table in COUNT_TABLES),
        )
        counts = parcels.transform(
            parcels.of_kind(tally, merge.CELLS),
            lambda parcel: (made for cells in decide(parcel.table, plan, run) for made in count_tables(cells, run)),
        )
        result = Result(Computed(run, keep(counts)), cached, prepared.inputs)
        if job.output:
            log.info("Writing the tables")
            result.write(job.output)
        on_failure.pop_all()
    return result
