"""The best threshold for each objective."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.metrics.catalog import compute, find
from sparkcm.metrics.counts import CELLS, Array, Counts
from sparkcm.metrics.ranking import Ranking
from sparkcm.spec.job import DEFAULT_OBJECTIVES, Job, Objective
from sparkcm.tables.counts import outcomes


def objectives(job: Job) -> dict[str, Objective]:
    return DEFAULT_OBJECTIVES | job.objectives


def corners_suffice(objective: Objective) -> bool:
    """Whether one more false positive can neither improve the goal nor satisfy a constraint."""

    def never_helps(column: str, wants_more: bool) -> bool:
        metric, _ = find(column, "binary")
        return metric.monotone and column == metric.name and wants_more == (metric.direction == "higher")

    costs = objective.costs
    goal = costs.fp >= costs.tn if costs else never_helps(objective.column, objective.sign > 0)
    return goal and all(never_helps(each.column, each.operator[0] == ">") for each in objective.constraints)


def _merit(objective: Objective, counts: Counts, job: Job) -> Array:
    """The goal, signed so that more is better; NaN where it is undefined or a constraint fails."""
    constraints = objective.constraints
    columns = compute({"binary": counts}, job.confidence, [objective.column, *(each.column for each in constraints)])
    if costs := objective.costs:
        columns["cost"] = np.asarray(sum(getattr(costs, cell) * getattr(counts, cell) for cell in CELLS))
    merit = objective.sign * columns[objective.column]
    for constraint in constraints:
        merit[~constraint.holds(columns[constraint.column])] = np.nan
    return merit


def _best(group: Array, size: int, merit: Array, counts: Counts, threshold: Array) -> Array:
    """The best row of each group that has one. Of equals: most true positives, then the highest threshold."""
    top = np.full(size, -np.inf)
    np.fmax.at(top, group, merit)
    rows = np.flatnonzero(merit == top[group])
    rows = rows[np.lexsort((-threshold[rows], -counts.tp[rows], group[rows]))]
    return rows[columnar.run_starts(group[rows])]


def candidates(ranking: Ranking, job: Job) -> Iterator[pa.Table]:
    """Each objective's best threshold in this ranking, for each `segment` where one is feasible."""
    found = {}
    for name, objective in objectives(job).items():
        if (few := corners_suffice(objective)) not in found:
            steps = ranking.corners if few else np.arange(ranking.starts[-1])
            segment, counts = ranking.at_corners if few else (at := ranking.segment(steps), ranking.counts(steps, at))
            found[few] = segment, replace(counts, beta=job.beta), ranking.score(steps)
        segment, counts, threshold = found[few]
        yield _table(name, objective, segment, ranking.size, counts, threshold, job)
        if objective.costs:  # raising no alert at all may be cheapest
            none, every = np.zeros(ranking.size), np.arange(ranking.size)
            weight, squares = (
                Counts(none, none, ranking.total[f"positive_{sum}"], ranking.total[f"negative_{sum}"])
                for sum in ("weight", "weight_sq")
            )
            yield _table(
                name,
                objective,
                every,
                ranking.size,
                replace(weight, squares=squares, beta=job.beta),
                none + np.inf,
                job,
            )


def _table(
    name: str, objective: Objective, segment: Array, size: int, counts: Counts, threshold: Array, job: Job
) -> pa.Table:
    merit = _merit(objective, counts, job)
    if job.unscored == "negative":
        merit[threshold == -np.inf] = np.nan  # no threshold reaches the unscored rows
    rows = _best(segment, size, merit, counts, threshold)
    best = counts.map(lambda values: values[rows])
    squares = {f"{cell}_sq": best.weight_sq(cell) for cell in CELLS}
    table = pa.table(
        {"segment": segment[rows], "merit": merit[rows], "threshold": threshold[rows]} | outcomes(best) | squares
    )
    return columnar.with_columns(table, objective=name)


def operating_points(keys: pa.Table, found: pa.Table, job: Job, exact: bool) -> Iterator[pa.Table]:
    """One row for each of the keys and each objective, from the candidates of all ranges."""
    by_name = dict(columnar.split_by(found, "objective"))
    for name, objective in objectives(job).items():
        part = by_name.get(name, found.slice(0, 0))
        numbers = {column: columnar.numbers(part[column]) for column in part.column_names if column != "objective"}
        weight, squares = (Counts(*(numbers[cell + suffix] for cell in CELLS)) for suffix in ("", "_sq"))  # type: ignore[arg-type]
        counts = replace(weight, squares=squares, beta=job.beta)
        rows = _best(numbers["segment"], keys.num_rows, numbers["merit"], counts, numbers["threshold"])
        best = counts.map(lambda values, rows=rows: values[rows])
        columns = {"threshold": numbers["threshold"][rows], "value": objective.sign * numbers["merit"][rows] + 0.0}
        columns |= outcomes(best) | compute({"binary": best}, job.confidence)
        position = np.full(keys.num_rows, -1)
        position[numbers["segment"][rows]] = np.arange(len(rows))
        spread = {column: np.append(values, np.nan)[position] for column, values in columns.items()}
        flags = {"is_feasible": position >= 0, "is_exact": np.full(keys.num_rows, exact)}
        yield columnar.with_columns(keys, objective=name, **flags, **spread)
