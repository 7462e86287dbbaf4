"""The score tables, from what every range of the score axis adds to some whole segments."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.columnar import SUMS
from sparkcm.metrics.bins import CALIBRATION_EDGES, calibration_bin
from sparkcm.metrics.catalog import compute
from sparkcm.metrics.counts import CELLS, Array, Counts, divide
from sparkcm.metrics.ranking import SIDES
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan.score_rows import CLASS
from sparkcm.scan.score_shuffle import SERIES_KEYS
from sparkcm.tables import objectives
from sparkcm.tables.run import Run, table_parcels
from sparkcm.tables.schemas import CURVE_METRICS
from sparkcm.tables.score_ranges import Partial

PROBABILITY_SUMS = ("positive_log_loss", "negative_log_loss", "score_sum", "brier_sum")
Columns = dict[str, Array]


def score_tables(partial: Partial, run: Run, exact: bool = True) -> Iterator[Parcel]:
    ids, first = columnar.group_ids(partial.curves, SERIES_KEYS)
    keys = partial.curves.select(SERIES_KEYS).take(first)
    points, candidates, bins = (
        columnar.with_columns(table, segment=ids[columnar.numbers(table["segment"])])
        for table in (partial.points, partial.candidates, partial.bins)
    )
    histogram = merged_bins(bins)
    probable = run.task.are_probabilities(keys)
    if not probable.all():
        histogram |= {
            name: np.where(probable[histogram["segment"]], histogram[name], np.nan) for name in PROBABILITY_SUMS
        }

    calibration = _calibration(histogram, run)
    sums = _merged(partial.curves.drop(list(SERIES_KEYS)), ids, keys.num_rows, {"widest_gap": np.maximum})
    tables = {
        "score_metrics": _score_metrics(keys, sums, histogram, calibration, run, exact),
        "curves": [_keyed(keys, _curves(points, probable))],
        "operating_points": objectives.operating_points(keys, candidates, run.job, exact),
        "calibration": [_keyed(keys, calibration).filter(probable[calibration["segment"]])],
        "score_histogram": [_keyed(keys, histogram | {f"n_{side}": histogram[f"{side}_n"] for side in SIDES})],
    }
    for name, parts in tables.items():
        for rows in parts:
            yield from table_parcels(
                name, rows.drop([c for c in ("positive_n", "negative_n") if c in rows.column_names])
            )


def _keyed(keys: pa.Table, columns: Columns) -> pa.Table:
    return columnar.with_columns(keys.take(columns["segment"]), **{k: v for k, v in columns.items() if k != "segment"})


def _merged(table: pa.Table, ids: Array, size: int, extremes: dict[str, np.ufunc]) -> Columns:
    """Each column by group: its sum, or else the named extreme."""
    merged = {}
    for name in table.column_names:
        values = columnar.numbers(table[name])
        if name in extremes:
            merged[name] = np.full(size, np.inf if extremes[name] is np.minimum else -np.inf)
            extremes[name].at(merged[name], ids, values)
        else:
            merged[name] = columnar.add_up(ids, values, size)
    return merged


def merged_bins(bins: pa.Table) -> Columns:
    """One row for each `segment` and `bin`, in that order."""
    segment, number = columnar.numbers(bins["segment"]), columnar.numbers(bins["bin"])
    low, width = int(number.min()), int(np.ptp(number)) + 1
    ids, first = columnar.densify(segment * width + (number - low), (int(segment.max()) + 1) * width)
    merged = _merged(bins.drop(["segment", "bin"]), ids, len(first), {"score_min": np.minimum, "score_max": np.maximum})
    unweighted = {f"{side}_{name}": merged[f"{side}_n"] for side in SIDES for name in SUMS[1:]}
    return {"segment": segment[first], "bin": number[first]} | unweighted | merged


def _calibration(histogram: Columns, run: Run) -> Columns:
    number = calibration_bin(histogram["bin"])
    starts = columnar.run_starts(histogram["segment"], number)
    number = number[starts]

    def total(name: str) -> Array:
        return np.add.reduceat(histogram[name], starts)

    none = np.zeros(len(starts))
    squares = Counts(total("positive_weight_sq"), none, none, total("negative_weight_sq"))
    counts = Counts(total("positive_weight"), none, none, total("negative_weight"), squares)
    rate = compute({"binary": counts}, run.job.confidence, ["prevalence", "prevalence_lower"])
    return {
        "segment": histogram["segment"][starts],
        "bin": number,
        "bin_lower": CALIBRATION_EDGES[number],
        "bin_upper": CALIBRATION_EDGES[number + 1],
        "n": total("positive_n") + total("negative_n"),
        "weight": counts.total,
        "mean_score": divide(total("score_sum"), counts.total),
    } | {name.replace("prevalence", "observed_rate"): values for name, values in rate.items()}


def _curves(points: pa.Table, probable: Array) -> Columns:
    order = np.lexsort((-columnar.numbers(points["threshold"]), columnar.numbers(points["segment"])))
    columns = {name: columnar.numbers(points[name])[order] for name in points.column_names}
    counts, threshold = Counts(*(columns[cell] for cell in CELLS)), columns["threshold"]  # type: ignore[arg-type]
    columns |= compute({"binary": counts}, 0.95, CURVE_METRICS)
    odds = np.where(probable[columns["segment"]] & (threshold < 1), divide(threshold.clip(0), 1 - threshold), np.nan)
    return columns | {"gain": columns["recall"], "net_benefit": divide(counts.tp - counts.fp * odds, counts.total)}


def _score_metrics(
    keys: pa.Table, sums: Columns, histogram: Columns, calibration: Columns, run: Run, exact: bool
) -> Iterator[pa.Table]:
    def per_curve(values: Array) -> Array:
        return columnar.add_up(histogram["segment"], values, keys.num_rows)

    gap = np.where(calibration["weight"] > 0, np.abs(calibration["mean_score"] - calibration["observed_rate"]), 0)
    pairs = sums["positive_weight"] * sums["negative_weight"]
    sums |= {
        "surprise": per_curve(histogram["positive_log_loss"]),
        "brier_sum": per_curve(histogram["brier_sum"]),
        "calibration_gap": columnar.add_up(calibration["segment"], gap * calibration["weight"], keys.num_rows),
        "widest_gap": np.where(pairs > 0, sums["widest_gap"], np.nan),
    }
    sums["log_loss_sum"] = sums["surprise"] + per_curve(histogram["negative_log_loss"])
    columns = compute({"scores": sums}, run.job.confidence)
    # A pair inside one bin counted half, but may be all right or all wrong, unless the bin holds a single score.
    unresolved = (histogram["score_min"] < histogram["score_max"]) & (not exact)
    doubt = divide(per_curve(histogram["positive_weight"] * histogram["negative_weight"] * unresolved), 2 * pairs)
    columns |= {
        "roc_auc_min": (columns["roc_auc"] - doubt).clip(0),
        "roc_auc_max": (columns["roc_auc"] + doubt).clip(max=1),
    }
    columns["roc_auc_lower"] = (columns["roc_auc_lower"] - doubt).clip(0)
    columns["roc_auc_upper"] = (columns["roc_auc_upper"] + doubt).clip(max=1)
    n = sums["positive_n"] + sums["negative_n"]
    counted = {"n": n, "n_positive": sums["positive_n"], "n_negative": sums["negative_n"]}
    yield columnar.with_columns(keys, **counted, **columns, is_exact=np.full(keys.num_rows, exact))
    if run.task.kind != "binary":
        yield from _averages(keys, columns, sums, n, run, exact)


def _averages(keys: pa.Table, columns: Columns, sums: Columns, n: Array, run: Run, exact: bool) -> Iterator[pa.Table]:
    """Averages over the classes for which a metric is defined."""
    ids, first = columnar.group_ids(keys, [key for key in SERIES_KEYS if key != CLASS])
    averaged = [name for name in columns if not name.endswith(("_lower", "_upper"))]

    def total(values: Array) -> Array:
        return columnar.add_up(ids, values, len(first))

    for label, share in (("(macro)", np.ones(len(ids))), ("(weighted)", sums["positive_weight"])):
        means = {
            name: divide(total(share * np.nan_to_num(columns[name])), total(share * ~np.isnan(columns[name])))
            for name in averaged
        }
        if run.task.kind == "multiclass":  # these two have a multiclass form of their own
            weight = total(sums["positive_weight"])
            means |= {
                "log_loss": divide(total(sums["surprise"]), weight),
                "brier": divide(total(sums["brier_sum"]), weight),
            }
        yield columnar.with_columns(
            keys.take(first), class_label=label, n=n[first], **means, is_exact=np.full(len(first), exact)
        )
