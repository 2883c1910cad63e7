"""Writes a learnable click log of Criteo's shape: 26 slots of one id each, labelled by a hidden factorization machine.

FOLDER/train.txt and FOLDER/test.txt are in Paddle's slot format, for ps_train. FOLDER/paddle/ holds the same samples as
Paddle's datasets parse them, which spares Paddle the Python process that usually converts each line.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# The number of values in each categorical column of Criteo's display advertising challenge.
SLOT_SIZES = np.concatenate(
    [
        [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194],
        [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572],
    ]
)
SLOTS = len(SLOT_SIZES)
# Every id has this many digits, so that lines have one length and NumPy can write them.
DIGITS = 8
FIRST_IDS = 10 ** (DIGITS - 1) + np.cumsum(SLOT_SIZES) - SLOT_SIZES
ZIPF = 1.2
# Paddle gives each training thread whole files.
PARTS = 8
CHUNK = 20_000

Ids = NDArray[np.uint32]
Labels = NDArray[np.bool_]


class HiddenModel:
    """Rare ids share their parameters, which a learner cannot tell."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._weights = random.normal(0, 0.2, 100_003).astype(np.float32)
        self._factors = random.normal(0, 0.15, (len(self._weights), 4)).astype(np.float32)

    def draw(self, samples: int) -> tuple[Labels, Ids]:
        # The inverse of a power law's distribution function.
        tails = 1 - self._random.random((samples, SLOTS)) * (1 - (SLOT_SIZES + 1.0) ** (1 - ZIPF))
        ranks = np.minimum(tails ** (1 / (1 - ZIPF)), SLOT_SIZES).astype(np.uint32)
        ids = (FIRST_IDS + ranks - 1).astype(np.uint32)
        rows = ids % len(self._weights)
        factors = self._factors.take(rows, axis=0)
        pairs = (np.square(np.einsum("nsk->nk", factors)).sum(1) - np.einsum("nsk,nsk->n", factors, factors)) / 2
        logits = self._weights.take(rows).sum(1) + pairs
        return self._random.logistic(size=samples) < logits - 1.3, ids


def lines(label_prefix: str, id_prefixes: Sequence[str], labels: Labels, ids: Ids) -> bytes:
    template = label_prefix + "#" + "".join(prefix + "#" * DIGITS for prefix in id_prefixes) + "\n"
    text = np.tile(np.frombuffer(template.encode(), np.uint8), (len(labels), 1))
    blanks = np.flatnonzero(text[0] == ord("#"))
    text[:, blanks[0]] = labels + ord("0")
    four_digits = np.array([b"%04d" % number for number in range(10_000)])
    digits = four_digits.take(np.stack(np.divmod(ids, 10_000), axis=2)).view(np.uint8)
    for slot, start in enumerate(blanks[1::DIGITS]):
        text[:, start : start + DIGITS] = digits[:, slot]
    return text.tobytes()


def write(model: HiddenModel, samples: int, whole: Path, parts: Sequence[Path]) -> None:
    with whole.open("wb") as slot_file:
        for number, part in enumerate(parts):
            share = len(range(number, samples, len(parts)))
            with part.open("wb") as part_file:
                for start in range(0, share, CHUNK):
                    labels, ids = model.draw(min(CHUNK, share - start))
                    slot_file.write(lines("click:", [f" {slot + 1}:" for slot in range(SLOTS)], labels, ids))
                    # Each list follows its length. Ids differ between slots, so one list can hold them all.
                    part_file.write(lines("1 ", [f" {SLOTS} "] + [" "] * (SLOTS - 1), labels, ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train_samples", type=int, default=1_000_000)
    parser.add_argument("--test_samples", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if min(arguments.train_samples, arguments.test_samples) < PARTS:
        parser.error(f"each file needs {PARTS} samples or more")
    folder, native = arguments.folder, arguments.folder / "paddle"
    native.mkdir(parents=True, exist_ok=True)
    model = HiddenModel(np.random.default_rng(arguments.seed))
    write(model, arguments.test_samples, folder / "test.txt", [native / "test"])
    write(model, arguments.train_samples, folder / "train.txt", [native / f"train-{part}" for part in range(PARTS)])


if __name__ == "__main__":
    main()
