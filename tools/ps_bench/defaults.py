"""Scores ps_train's defaults beside a tuned linear model, on generated data of many shapes.

The linear model is scikit-learn's logistic or ridge regression on one-hot categories and standardized amounts. Its
penalty is chosen by cross-validation on the training data.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import compose, linear_model, metrics, model_selection, preprocessing

TEST_ROWS = 10_000


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    # For each column of categories, its number of values. Their frequencies fall as rank ** -skew.
    categories: Sequence[int] = ()
    skew: float = 1.0
    amounts: int = 0
    # Whether the amounts are log-normal, and whether they share a common part.
    heavy_tails: bool = False
    correlated: bool = False
    # The deviation of the hidden model's output.
    signal: float = 1.5
    # The mean logit of the labels. With `noise`, they are instead the output plus noise of that deviation.
    bias: float = 0.0
    noise: float | None = None


SHAPES = (
    Shape("Narrow, few rows", 500, [5, 10, 20]),
    Shape("Narrow, many rows", 200_000, [20, 300, 3000]),
    Shape("Wide, few rows", 1000, [4] * 100, signal=3),
    Shape("Wide, rare indicators", 800, [2] * 500, skew=4, signal=3),
    Shape("Wide, weak signal", 5000, [10] * 60, signal=0.7),
    Shape("Wide, many rows", 30_000, [8] * 100, signal=3),
    Shape("Rare ids", 30_000, [7000, 4000, 400, 300, 100, 2000, 60, 300], signal=3, bias=2.5),
    Shape("Rare ids, many rows", 600_000, [200_000, 50_000, 1000, 100, 10], signal=2),
    Shape("1% of labels positive", 50_000, [1000, 200, 30, 10, 5], signal=1.2, bias=-5.3),
    Shape("Amounts, few rows", 600, amounts=20, signal=2.5),
    Shape("Amounts and categories", 20_000, [500, 40, 10, 5], amounts=10, heavy_tails=True, signal=2.5),
    Shape("Regression: wide indicators", 1200, [2] * 200, skew=3.2, noise=0.4),
    Shape("Regression: wide, mixed", 1100, [6] * 45, skew=2, amounts=30, correlated=True, noise=0.45),
    Shape("Regression: amounts, little noise", 3000, amounts=10, noise=0.15),
    Shape("Regression: correlated amounts", 2000, amounts=40, correlated=True, noise=0.3),
    Shape("Regression: heavy tails", 10_000, [50], amounts=8, heavy_tails=True, noise=0.5),
    Shape("Regression: rare ids", 60_000, [10_000, 3000], noise=1),
    Shape("Regression: few rows, much noise", 300, [10] * 10, amounts=3, noise=3),
)


def generate(shape: Shape, seed: int) -> Any:
    """The training rows and then the test rows: a label, the categories, the amounts."""
    random = np.random.default_rng(seed)
    rows = shape.rows + TEST_ROWS
    columns: list[Any] = []
    output = np.zeros(rows)
    for size in shape.categories:
        frequencies = np.arange(1.0, size + 1) ** -shape.skew
        columns.append(random.choice(size, rows, p=frequencies / frequencies.sum()))
        output += random.normal(size=size)[columns[-1]]
    common = random.normal(size=rows) * (2 if shape.correlated else 0)
    for _ in range(shape.amounts):
        amount = random.normal(size=rows) + common
        amount = np.exp(amount) if shape.heavy_tails else amount
        output += random.normal() * amount / amount.std()
        columns.append(amount * 10 ** random.uniform(-1, 2) + random.uniform(0, 100))
    output = (output - output.mean()) / output.std() * shape.signal + shape.bias
    if shape.noise is None:
        return np.column_stack([random.random(rows) < 1 / (1 + np.exp(-output)), *columns])
    return np.column_stack([12 + output + random.normal(0, shape.noise, rows), *columns])


def linear_score(shape: Shape, data: Any) -> float:
    split = len(shape.categories)
    encoder = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), list(range(split))),
        (preprocessing.StandardScaler(), list(range(split, split + shape.amounts))),
    )
    train, test = data[: shape.rows], data[shape.rows :]
    inputs, test_inputs = encoder.fit_transform(train[:, 1:]), encoder.transform(test[:, 1:])
    folds = model_selection.ShuffleSplit(1, test_size=0.2, random_state=0) if shape.rows > 20_000 else 5
    penalties = np.logspace(-1, 3, 9)
    if shape.noise is None:
        model = linear_model.LogisticRegression(solver="newton-cg", tol=0.1)
        search = model_selection.GridSearchCV(model, {"C": 1 / penalties}, scoring="neg_log_loss", cv=folds, n_jobs=-1)
        return metrics.roc_auc_score(test[:, 0], search.fit(inputs, train[:, 0]).decision_function(test_inputs))
    search = model_selection.GridSearchCV(linear_model.Ridge(tol=1e-6), {"alpha": penalties}, cv=folds, n_jobs=-1)
    return metrics.mean_squared_error(test[:, 0], search.fit(inputs, train[:, 0]).predict(test_inputs)) ** 0.5


def ember_score(shape: Shape, data: Any, programs: Path) -> tuple[float, float]:
    """The AUC or the RMSE with one server and one worker, and the seconds that the whole job takes."""
    cells = ["%.6g"] + ["%d"] * len(shape.categories) + ["%.4f"] * shape.amounts
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/train.csv", data[: shape.rows], cells, ",")
        np.savetxt(f"{folder}/test.csv", data[shape.rows :], cells, ",")
        flags = ["--train=train.csv", "--test=test.csv", "--json", *(["--loss=squared"] if shape.noise else [])]
        command = [f"{programs}/ps_ctl", "launch", "--", f"{programs}/ps_train", *flags]
        start = time.monotonic()
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=300)
        return json.loads(done.stdout)["rmse" if shape.noise else "auc"], time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, nargs="+", help="folders of programs, which take turns")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Shape | Rows | Columns | Linear |", *(f"{each} | Seconds |" for each in options.programs))
    for shape in SHAPES:
        data = generate(shape, options.seed)
        results = [ember_score(shape, data, each.absolute()) for each in options.programs]
        print(
            f"| {shape.name} | {shape.rows:,} | {data.shape[1] - 1} | {linear_score(shape, data):.4f} |",
            *(f"{score:.4f} | {seconds:.1f} |" for score, seconds in results),
            flush=True,
        )


if __name__ == "__main__":
    main()
