import itertools

import numpy as np
import pytest
from pytest import approx
from scipy.stats import fisher_exact

from sparkcm import InputError
from sparkcm.decisions.search import Candidates, error_rate, promising_triples, weak_segments
from sparkcm.decisions.statistics import Proportion, g_score, two_sided
from tests.support import rows

VALUES = 4  # in each simulated column


def candidates(columns, wrong, weight, groupings):
    """What the scans would count."""
    parts = np.array([wrong * weight, ~wrong * weight, wrong * weight**2, ~wrong * weight**2])
    values, sums = [], []
    for grouping in groupings:
        code = np.ravel_multi_index(columns[list(grouping)], [VALUES] * len(grouping))
        sums.append(np.column_stack([np.bincount(code, part, VALUES ** len(grouping)) for part in parts]))
        for each in itertools.product(*(range(c * VALUES, (c + 1) * VALUES) for c in grouping)):
            values.append([*each, -1, -1][:3])
    sums = np.concatenate(sums)
    enough = error_rate(sums).rows >= 30
    return Candidates(np.array(values)[enough], np.arange(len(columns) * VALUES) // VALUES, sums[enough], parts.sum(1))


def search(seed, rates, size=20_000, width=8, heavy="none"):
    """Findings as sets of columns, where `rates` has the error rate of rows that are 0 in some columns."""
    rng = np.random.default_rng(seed)
    columns = rng.integers(VALUES, size=(width, size))
    chance = np.full(size, 0.05)
    for planted, factor in rates.items():
        chance[(columns[list(planted)] == 0).all(axis=0)] *= factor
    wrong, draw = rng.random(size) < chance, rng.random(size)
    weight = np.where({"none": draw < 0, "half": draw < 0.5, "rare hits": ~wrong & (draw < 0.02)}[heavy], 200.0, 1.0)
    groupings = [each for depth in (1, 2) for each in itertools.combinations(range(width), depth)]
    leads = promising_triples(candidates(columns, wrong, weight, groupings))
    found = candidates(columns, wrong, weight, groupings + sorted(leads, key=leads.get)[-4:])  # 4 of 56 triples
    weak = found.values[weak_segments(found, found.hypotheses, 0.95, 1.2)]
    return {tuple(v // VALUES if v % VALUES == 0 else None for v in each if v >= 0) for each in weak.tolist()}


@pytest.mark.parametrize("heavy", ["none", "half", "rare hits"])
def test_noise_gives_no_findings(heavy):
    assert np.mean([not search(seed, {}, 4000, 6, heavy) for seed in range(100)]) >= 0.95


@pytest.mark.parametrize(
    "planted",
    [{(0,): 2}, {(1, 2): 3}, {(3, 4, 5): 6}, {(0,): 2, (1,): 2}, {(0,): 2, (1, 2): 3}, {(0,): 2, (0, 1): 3}],
    ids=str,
)
def test_planted_segments_are_found_without_their_parents_and_children(planted):
    found = [search(seed, planted) for seed in range(10)]
    assert sum(each >= planted.keys() for each in found) >= 9
    assert sum(each == planted.keys() for each in found) >= 8


def test_a_certain_but_slight_difference_is_no_finding():
    sums = np.array([[1.1e6, 8.9e6] * 2, [1e6, 9e6] * 2])
    found = Candidates(np.array([[0, -1, -1], [1, -1, -1]]), np.zeros(2, int), sums, sums.sum(axis=0))
    assert (list(weak_segments(found, 2, 0.95, 1.05)), list(weak_segments(found, 2, 0.95, 1.2))) == ([0], [])


@pytest.mark.parametrize("errors, n", [(6, 30), (12, 30), (25, 400), (300, 10_000)])
def test_the_test_stays_near_fishers_in_the_tail(errors, n):
    inside, rest = Proportion(np.array(errors / n), np.array(n)), Proportion(np.array(0.02), np.array(50_000))
    exact = fisher_exact([[errors, n - errors], [1000, 49_000]], alternative="greater").pvalue
    assert 0.9 * exact < two_sided(g_score(inside, rest)) / 2 < 2.5 * exact


@pytest.mark.parametrize("scan", ["auto", "spark"])
def test_findings_of_a_job(evaluate, parquet, scan):
    rng, size = np.random.default_rng(5), 40_000
    data = {name: rng.choice(["x", "한", "z"], size) for name in "abcde"} | {"amount": rng.uniform(0, 100, size)}
    triple, large = (data["a"] == "한") & (data["c"] == "x") & (data["d"] == "z"), data["amount"] >= 90
    data["y"] = rng.random(size) < 0.5
    wrong = rng.random(size) < np.where(data["y"] & triple, 0.5, np.where(~data["y"] & large, 0.2, 0.05))
    result = evaluate(
        parquet(data | {"p": data["y"] ^ wrong}),
        label="y",
        prediction="p",
        scan=scan,
        derive={"band": {"column": "amount", "edges": [90]}},
        findings={"columns": [*"edcba", "band"], "metrics": ["sensitivity", "fpr"]},
    )
    found = {row["metric"]: row for row in rows(result, "findings")}
    assert sorted((row["metric"], row["segment"]) for row in rows(result, "findings")) == [
        ("fpr", ">=90"),
        ("recall", "한, x, z"),
    ]
    row, inside, rest = found["recall"], wrong[data["y"] & triple], wrong[data["y"] & ~triple]
    assert (row["segment_by"], row["n"], row["errors"], row["rank"]) == ("a,c,d", triple.sum(), inside.sum(), 1)
    assert row["excess_errors"] == approx(inside.sum() - rest.mean() * len(inside))
    assert row["n_candidates"] == 2 * (17 + (10 * 9 + 5 * 6) + (10 * 27 + 10 * 18))
    assert row["description"].startswith("Where a is 한 and c is x and d is z, the model is wrong on")
    assert {row["segment_by"] for row in rows(result, "metrics")} == {"overall"}


def test_confused_classes_and_limits(evaluate, parquet):
    pairs = [("cat", "cat")] * 70 + [("cat", "dog")] * 30 + [("dog", "fox")] * 5 + [("fox", "fox")] * 20
    path = parquet({"y": [y for y, _ in pairs], "p": [p for _, p in pairs], "id": range(125), "k": [1] * 125})
    job = {"label": "y", "prediction": "p"}
    found = rows(evaluate(path, **job, findings={"columns": ["id", "k"]}), "findings")
    assert [
        tuple(row[c] for c in ("kind", "rank", "actual", "predicted", "errors", "error_rate")) for row in found
    ] == [
        ("confused_pair", 1, "cat", "dog", 30, 0.3),
        ("confused_pair", 2, "dog", "fox", 5, 1),
    ]
    with pytest.raises(InputError, match=r"252 segments.*Drop a column"):
        evaluate(path, **job, findings={"columns": ["id", "k"]}, max_segments=200)
    with pytest.raises(InputError, match="Unknown column 'kk'"):
        evaluate(path, **job, findings={"columns": ["kk"]})
    with pytest.raises(InputError, match="Findings count errors"):
        evaluate(path, **job, findings={"metrics": ["mcc"]})
