"""The stored periods that checks and comparisons ask for."""

import json
import logging
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from sparkcm.decisions.judge import Earlier
from sparkcm.errors import InputError, listing
from sparkcm.spec import limits, periods
from sparkcm.spec.job import Job, require
from sparkcm.store.base import Store, Stored, differences, slot
from sparkcm.tables import records
from sparkcm.tables.run import Record, Run

log = logging.getLogger("sparkcm")


def earlier(store: Store | None, run: Run) -> Earlier:
    """The period before each of a run's, where its job looks back and the two mean the same."""
    job = run.job
    if not job.looks_back:
        return Earlier()
    before = {period: periods.previous(period, run.grain, job.timezone) or "" for period in run.records}
    outside = [slot(job.name, run.grain, period) for period in before.values() if period not in run.records]
    known = {record["period"]: record for record in (store.records(outside) if store else ())} | dict(run.records)
    usable, unfit = [], {}
    for period, name in before.items():
        if obstacle := _obstacle(known.get(name), run.records[period]):
            unfit[period] = f"the period before, {name}, {obstacle}"
            log.warning("%s is not compared: %s", period, unfit[period])
            continue
        if not known[name]["is_mature"]:
            unfit[period] = f"labels may still arrive for the period before, {name}"
        if name not in run.records:
            usable.append(known[name])
    return Earlier(store.open(usable) if store and usable else None, unfit)


def _obstacle(old: Record | None, new: Record) -> str:
    if old is None:
        return "has no results"
    if old["status"] != "complete":
        return "is not completely written"
    changed = differences(old, new, with_input=False) + [key for key in ("task", "positive") if old[key] != new[key]]
    return f"was evaluated with another {', '.join(dict.fromkeys(changed))}" if changed else ""


def requested(store: Store, job: Job, grain: str | None) -> Stored:
    """The periods that a job's dates name, or else the latest, to be judged by that job's checks."""
    everything = store.evaluation(job.name)
    grains = sorted({record["grain"] for record in everything})
    grain = grain or (job.stored_grain if job.stored_grain in grains else job.grain)
    require(grain != periods.ALL or not job.window, "The grain all has no dates. Drop them, or drop --grain.")
    found = [record for record in everything if record["grain"] == grain]
    if not found:
        raise InputError(f"{store.name} holds {job.name!r} only at the grain {listing(grains)}. Give one in --grain.")
    stored = sorted({record["period"] for record in found}, key=records.in_time_order)
    wanted = _periods(job, grain, stored) if job.window else stored[-1:]
    if missing := sorted(set(wanted) - set(stored)):
        raise InputError(f"{store.name} holds no results of {job.name!r} for {listing(missing)}. Evaluate them first.")
    found = [record for record in found if record["period"] in wanted]
    ours = {"definition": json.dumps(records.definition(job))}
    for record in found:
        if changed := differences(record, ours, with_input=False):
            raise InputError(
                f"{store.name} holds {job.name!r} for {record['period']} with another {', '.join(changed)} "
                f"than this job's. Check with the job that made it, or evaluate this one first."
            )
    run = store.open(found).run
    # Everything else stays as it was when the tables were made. The curves may name groupings of the old checks.
    asked = {"checks": job.checks, "inconclusive": job.inconclusive, "compare": job.compare}
    return Stored(store, replace(run, job=replace(run.job, **asked, fairness=(), curves=True)))  # type: ignore[arg-type]


def _periods(job: Job, grain: str, stored: list[str]) -> list[str]:
    """Every period in the job's window. An open end reaches to the stored period that is furthest out."""
    grain = "day" if grain[0].isdigit() else grain  # a trailing window is named by its last day
    window, second = replace(job, grain=grain).window, timedelta(seconds=1)  # type: ignore[arg-type]
    start = window.start or min(periods.span(stored[0])[0], (window.end or periods.span(stored[-1])[1]) - second)
    end = window.end or max(periods.span(stored[-1])[1], start + second)
    wanted = [periods.period_of((end - second).replace(tzinfo=ZoneInfo(job.timezone), fold=1), grain)]
    while (name := periods.previous(wanted[-1], grain, job.timezone)) and periods.span(name)[1] > start:
        wanted.append(name)
        if len(wanted) > limits.PERIODS:
            raise InputError(f"The dates span more than {limits.PERIODS:,} periods. Narrow them with --from and --to.")
    return wanted
