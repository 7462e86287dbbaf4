import numpy as np
import pytest
from pytest import approx
from scipy.stats import chi2_contingency
from sklearn import metrics as sk
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

from sparkcm import InputError
from sparkcm.decisions.paired import paired
from sparkcm.decisions.statistics import Proportion, difference_interval, mcnemar, unpaired_test, z_among
from sparkcm.metrics import METRICS
from sparkcm.metrics.counts import Matrix
from tests.support import one, rows

Z = z_among(0.95)


def share(hits, total):
    return Proportion(np.array([hits / total]), np.array([float(total)]))


def two_models(rng, size, classes=2):
    """Labels, an old model's predictions, and those of a new one that mostly agrees and is a little better."""
    label, guess = rng.integers(classes, size=(2, size))
    old = np.where(rng.random(size) < 0.65, label, guess)
    change = rng.random(size)
    return label, old, np.select([change < 0.25, change < 0.3], [label, rng.integers(classes, size=size)], old)


def mcnemar_of(label, old, new):
    fixed, broken = ((new == label) & (old != label)).sum(), ((new != label) & (old == label)).sum()
    return fixed, broken, approx(reference_mcnemar([[0, fixed], [broken, 0]]).pvalue)


@pytest.mark.parametrize("gained, lost", [(0, 0), (1, 0), (6, 0), (3, 9), (7, 7), (480, 400), (50_000, 51_000)])
def test_mcnemar_matches_statsmodels(gained, lost):
    assert mcnemar(np.array(gained), np.array(lost)) == approx(reference_mcnemar([[0, gained], [lost, 0]]).pvalue)


@pytest.mark.parametrize("counts", [(56, 70, 48, 80), (900, 1000, 850, 1100), (10, 10, 0, 20), (5, 56, 0, 29)])
def test_two_shares_match_statsmodels(counts):
    a, b = share(*counts[:2]), share(*counts[2:])
    assert np.ravel(difference_interval(a, b, Z)) == approx(confint_proportions_2indep(*counts, method="newcomb"))
    (p_value,), (test,) = unpaired_test(a, b)
    cells = [[counts[0], counts[1] - counts[0]], [counts[2], counts[3] - counts[2]]]
    if counts[1] > 60:
        assert (test, p_value) == ("two_proportion_z", approx(proportions_ztest(counts[::2], counts[1::2])[1]))
    else:
        assert (test, p_value) == ("g_test", approx(chi2_contingency(cells, lambda_="log-likelihood").pvalue))


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    "metric, classes",
    [*((name, 2) for name in ("recall", "precision", "f1", "mcc")), *((name, 3) for name in ("accuracy", "macro_f1"))],
)
def test_paired_intervals_cover_the_true_difference(metric, classes, sampled):
    rng, runs = np.random.default_rng(1), 2000
    label, old, new = two_models(rng, 100_000, classes)
    cells, population = np.unique([label, old, new], axis=1, return_counts=True)
    weight = np.where(sampled & (cells[0] == 0), 5.0, 1.0)  # a fifth of class 0 is kept

    def compare(n):
        group, (actual, theirs, ours), w = np.repeat(np.arange(len(n)), n.shape[1]), np.tile(cells, len(n)), weight
        own, base = (Matrix(len(n), group, actual, p, (n * w).ravel(), (n * w**2).ravel()) for p in (ours, theirs))
        binary = classes == 2
        return paired(METRICS[metric].over["binary" if binary else "matrix"], own, base, n.ravel(), binary or None)

    truth = compare((population / weight)[None])
    found = compare(rng.poisson(population / weight / 50, (runs, len(population))))
    missed = np.abs(found.value - found.baseline_value - (truth.value - truth.baseline_value)) > Z * found.error
    assert 0.025 < missed.mean() < 0.065
    assert found.is_mcnemar.all() == (not sampled and metric in ("recall", "accuracy"))


@pytest.mark.parametrize("scan", ["auto", "spark"])
def test_models_side_by_side_are_paired(evaluate, parquet, scan):
    label, old, new = two_models(np.random.default_rng(2), 3000)
    region = np.array(["shared", "shared", "split"] * 1000)
    split, turn = region == "split", np.arange(3000) % 2 == 0
    data = {
        "y": label,
        "region": region,
        "old": np.where(split & turn, np.nan, 0.2 + 0.6 * old),
        "new": np.where(split & ~turn, np.nan, 0.3 + 0.4 * new),
    }
    models = {"old": {"score": "old", "thresholds": [0.5, 0.9]}, "new": {"score": "new", "thresholds": [0.4, 0.8]}}
    result = evaluate(
        parquet(data),
        label="y",
        models=models,
        segments=["region"],
        compare={"baseline": "old"},
        scan=scan,
        curves=False,
    )

    def row(metric, segment="shared"):
        return one(result, "comparisons", segment=segment, metric=metric, decision="score>=0.4")

    y, before, after = label[~split], old[~split], new[~split]
    for metric, among in (("accuracy", y >= 0), ("recall", y == 1), ("specificity", y == 0)):
        found = row(metric)
        assert (found["n_fixed"], found["n_broken"], found["p_value"]) == mcnemar_of(
            y[among], before[among], after[among]
        )
        assert (found["test"], found["outcome"], found["n_paired"]) == ("mcnemar_exact", "better", 2000)
    for metric, formula in (("f1", sk.f1_score), ("precision", sk.precision_score), ("mcc", sk.matthews_corrcoef)):
        found = row(metric)
        assert (found["value"], found["baseline_value"]) == approx((formula(y, after), formula(y, before)))
        assert found["test"] == "paired_z" and 0 < found["difference_lower"] < found["difference_upper"]

    overall = row("accuracy", "overall")  # on the shared rows only
    assert (overall["n"], overall["n_paired"], overall["value"]) == (2500, 2000, approx((y == after).mean()))
    apart = row("accuracy", "split")
    hits = [(new == label)[split & turn].sum(), (old == label)[split & ~turn].sum()]
    assert (apart["test"], apart["is_paired"], apart["n_paired"], apart["n_fixed"]) == (
        "two_proportion_z",
        False,
        0,
        None,
    )
    assert apart["p_value"] == approx(proportions_ztest(hits, [500, 500])[1])
    pairs = {(each["model"], each["decision"], each["baseline_decision"]) for each in rows(result, "comparisons")}
    assert pairs == {("new", "score>=0.4", "score>=0.5"), ("new", "score>=0.8", "score>=0.9")}


def test_a_model_column_is_paired_by_row_id(evaluate, parquet):
    label, old, new = two_models(np.random.default_rng(3), 900, classes=3)
    ids = [*range(900), *range(800), *[None] * 100]
    data = {"id": ids, "version": ["v1"] * 900 + ["v2"] * 900, "y": np.tile(label, 2), "p": np.append(old, new)}
    job = {"label": "y", "prediction": "p", "model": "version"}
    path = parquet(data)

    result = evaluate(path, **job, compare={"baseline": "v1", "row_id": "id"})
    found, y = one(result, "comparisons", metric="accuracy"), label[:800]
    assert (found["n_fixed"], found["n_broken"], found["p_value"]) == mcnemar_of(y, old[:800], new[:800])
    assert (found["model"], found["n"], found["n_paired"]) == ("v2", 900, 800)
    gain = sk.f1_score(y, new[:800], average="macro") - sk.f1_score(y, old[:800], average="macro")
    assert one(result, "comparisons", metric="macro_f1")["difference"] == approx(gain)

    found = one(evaluate(path, **job, compare={"baseline": "v1"}), "comparisons", metric="accuracy")
    assert (found["test"], found["n_paired"]) == ("two_proportion_z", None)
    with pytest.raises(InputError, match=r"Unknown baseline.*'v11'.*'v1'"):
        evaluate(path, **job, compare={"baseline": "v11"})
    with pytest.raises(InputError, match="several rows with the row_id"):
        evaluate(path, **job, compare={"baseline": "v1", "row_id": "y"})


def test_frequency_weights_count_as_rows_and_sampling_weights_do_not(evaluate, parquet):
    path = parquet({"y": [1, 1, 1, 0], "a": [1, 0, 1, 0], "b": [1, 1, 0, 0], "w": [500, 40, 10, 500]})
    job = {"label": "y", "weight": "w", "models": {m: {"prediction": m} for m in "ab"}, "compare": {"baseline": "a"}}
    found = one(evaluate(path, **job, weight_kind="frequency"), "comparisons", metric="recall")
    assert (found["p_value"], found["outcome"]) == (approx(reference_mcnemar([[0, 40], [10, 0]]).pvalue), "better")
    found = one(evaluate(path, **job), "comparisons", metric="recall")
    assert (found["difference"], found["p_value"], found["outcome"]) == (approx(30 / 550), None, "unclear")


def test_a_period_is_compared_with_the_one_before_if_they_mean_the_same(evaluate, parquet, tmp_path):
    found = {"2025-03-01": 180, "2025-03-02": 140, "2025-03-03": 145, "2025-03-04": 145}
    data = {
        "day": np.repeat(list(found), 200),
        "y": [1] * 800,
        "p": [i < n for n in found.values() for i in range(200)],
    }
    path, output = parquet(data), tmp_path / "out"
    job = {"label": "y", "prediction": "p", "time": "day", "output": output, "compare": {"previous": True}}
    job["checks"] = [{"require": "recall >= -0.1", "against": "previous"}]
    evaluate(path, **job, to="2025-03-02")
    evaluate(path, **job, date="2025-03-03")
    evaluate(path, **job, date="2025-03-04", where="y = 1")

    recalls = {row["period"]: row for row in rows(output, "comparisons", metric="recall")}
    assert {period: (row["baseline"], row["difference"], row["outcome"]) for period, row in recalls.items()} == {
        "2025-03-02": ("2025-03-01", approx(-0.2), "worse"),
        "2025-03-03": ("2025-03-02", approx(0.025), "unclear"),
    }
    checks = sorted(rows(output, "checks"), key=lambda row: row["period"])
    assert [row["verdict"] for row in checks] == ["inconclusive", "fail", "pass", "inconclusive"]
    assert "2025-02-28, has no results" in checks[0]["reason"] and "another where" in checks[3]["reason"]


def test_label_sets_are_compared_unpaired(evaluate, parquet):
    data = {"y": [["a", "b"]] * 100, "old": [["a"]] * 50 + [["a", "b"]] * 50, "new": [["a"]] * 10 + [["a", "b"]] * 90}
    result = evaluate(
        parquet(data),
        label="y",
        models={name: {"prediction": name} for name in ("old", "new")},
        compare={"baseline": "old"},
        checks=[{"require": "recall >= 0.8", "class_label": "b", "model": "new"}, {"require": "micro_f1 >= 0.9"}],
        findings={"columns": []},
    )
    found = {row["metric"]: row for row in rows(result, "comparisons")}
    assert (found["subset_accuracy"]["difference"], found["subset_accuracy"]["outcome"]) == (approx(0.4), "better")
    assert (found["hamming_loss"]["difference"], found["hamming_loss"]["outcome"]) == (approx(-0.2), "better")
    assert (found["micro_f1"]["difference_lower"], found["micro_f1"]["test"]) == (None, None)
    verdicts = {(row["metric"], row["model"]): row["verdict"] for row in rows(result, "checks")}
    assert verdicts == {("recall", "new"): "pass", ("micro_f1", "new"): "pass", ("micro_f1", "old"): "fail"}
