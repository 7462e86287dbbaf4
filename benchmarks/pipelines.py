"""Backfills, rollups and findings, each beside the plainer run that it should cost little more than."""

import itertools
import shutil
from functools import partial

import duckdb
import numpy as np

import sparkcm
from benchmarks import data
from benchmarks.harness import COUNTS, OURS, SCORES, ours, report, spark, timed

JANUARY = np.arange("2027-01-01", "2027-01-31", dtype="datetime64[D]")


def totals(grain: str = "%") -> list[tuple]:
    query = (
        f"SELECT segment_key, actual, predicted, sum(n) FROM '{OURS}/confusion/*/*.parquet' WHERE grain LIKE '{grain}'"
    )
    return duckdb.sql(f"{query} GROUP BY ALL ORDER BY ALL").fetchall()


def backfill() -> None:
    path = data.repeated(data.daily(JANUARY, 1_666_667, "january"), 4)
    whole, expected = timed(partial(ours, path, **COUNTS)), totals()
    days = timed(partial(ours, path, time="day", **COUNTS))
    assert totals() == expected
    report("30 days of counts, 200M rows", days, "sparkcm, as one period", whole)


def rollup() -> None:
    small = data.daily(JANUARY, 166_667, "january")
    for name, keys in {"counts": COUNTS, "counts and histograms": SCORES | {"curves": ["country", "channel"]}}.items():
        seconds = []
        for path in (small, data.daily(JANUARY, 1_666_667, "january")):
            ours(path, time="day", **keys)
            seconds.append(timed(lambda: sparkcm.rollup(OURS, grain="month", spark=spark()).close()))
            assert totals("month") == totals("day")
            shutil.rmtree(OURS)
        report(f"a month's rollup of {name}, 5M rows", seconds[0], "sparkcm, from 50M rows", seconds[1])


def findings() -> None:
    path, columns = data.repeated(data.dataset("wide", 20_000_000, data.wide), 3), list(data.WIDE)[:20]
    pairs = [",".join(pair) for pair in itertools.combinations(columns, 2)]
    plain = timed(partial(ours, path, **COUNTS | {"segments": columns + pairs}))
    search = timed(partial(ours, path, **COUNTS | {"segments": [], "findings": {"columns": columns}}))
    report("findings in 20 columns, 60M rows", search, "sparkcm, those columns and pairs", plain)
