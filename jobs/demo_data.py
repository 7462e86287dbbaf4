"""Generated fraud predictions for the demo: python jobs/demo_data.py demo/predictions

Two models score the same payments for two weeks. `score_v8` is really the better one, and both are weak on
web payments from Brazil. The same seed gives the same rows.
"""

import os
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

ROWS, DAYS, FIRST_DAY = 560_000, 14, np.datetime64("2026-03-02", "us")

# Each value's share of the payments, and what it adds to the log-odds of fraud.
COUNTRIES = {
    "US": (0.30, 0.0),
    "BR": (0.17, 0.3),
    "GB": (0.14, -0.1),
    "DE": (0.12, -0.2),
    "IN": (0.11, 0.1),
    "KR": (0.09, -0.1),
    "JP": (0.07, -0.3),
}
CHANNELS = {"app": (0.45, -0.1), "web": (0.38, 0.3), "store": (0.17, -0.5)}
DEVICES = {"ios": (0.36, -0.1), "android": (0.41, 0.1), "desktop": (0.23, 0.0)}

# How many standard deviations each model's evidence puts between fraud and the rest: usually, and in the weak segment.
SEPARATION = {"score_v7": (2.7, 1.3), "score_v8": (3.05, 1.7)}


def predictions(rows: int = ROWS, seed: int = 7) -> pa.Table:
    random = np.random.default_rng(seed)

    def draw(values: dict[str, tuple[float, float]]) -> tuple[np.ndarray, np.ndarray]:
        shares, risks = np.array(list(values.values())).T
        chosen = random.choice(len(values), rows, p=shares)
        return np.array(list(values))[chosen], risks[chosen]

    def with_gaps(values: np.ndarray, share: float) -> pa.Array:
        return pa.array(values, mask=random.random(rows) < share)

    (country, by_country), (channel, by_channel), (device, by_device) = map(draw, (COUNTRIES, CHANNELS, DEVICES))
    amount = random.lognormal(4.2, 1.3, rows).round(2)
    age = random.exponential(240, rows).astype(np.int32)
    log_odds = -3.4 + by_country + by_channel + by_device + 0.25 * (np.log1p(amount) - 4.2) + 0.8 * (age < 30)
    is_fraud = random.random(rows) < expit(log_odds)
    weak, shared_noise = (country == "BR") & (channel == "web"), random.normal(size=rows)

    def score(usual: float, in_weak_segment: float) -> pa.Array:
        # Bayes' rule on normal evidence, so the scores are calibrated. Shared noise makes the models err together.
        gap = np.where(weak, in_weak_segment, usual)
        evidence = gap * is_fraud + 0.9 * shared_noise + np.sqrt(1 - 0.9**2) * random.normal(size=rows)
        return with_gaps(expit(log_odds + gap * evidence - gap**2 / 2).round(5), 0.0005)

    seconds = np.sort(random.integers(DAYS * 86_400, size=rows))
    return pa.table(
        {
            "txn_id": np.arange(rows) + 10_000_000,
            "scored_at": pa.array(FIRST_DAY + seconds.astype("timedelta64[s]"), pa.timestamp("us", "UTC")),
            "country": country,
            "channel": channel,
            "device": with_gaps(device, 0.02),
            "amount": amount,
            "account_age_days": age,
            "is_fraud": with_gaps(is_fraud, 0.003),
            **{name: score(*gaps) for name, gaps in SEPARATION.items()},
        }
    )


def write(folder: str | os.PathLike[str], rows: int = ROWS, seed: int = 7) -> None:
    """Write the predictions as one Parquet file in the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(predictions(rows, seed), Path(folder) / "predictions.parquet", row_group_size=100_000)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False))
@click.option("--rows", default=ROWS, type=click.IntRange(1), show_default=True)
def main(folder: str, rows: int) -> None:
    write(folder, rows)
    click.echo(f"Wrote {rows:,} generated predictions to {folder}")


if __name__ == "__main__":
    main()
