"""The table `pytorch`: a converted DeepFM beside the plain one, on PyPI's current PyTorch."""

import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from alternation import Result, run_once
from programs import ROOT


def _measure(python: str, *flags: object) -> dict[str, Any]:
    return run_once(python, ROOT / "tools/ps_bench/pytorch_step.py", *flags)


def _quotients(ours: list[float], theirs: list[float]) -> tuple[float, ...]:
    return tuple(one / other for one, other in zip(ours, theirs, strict=True))


def pytorch() -> Iterator[Result]:
    subprocess.run([ROOT / "scripts/build.sh", "--with-tests", "emberps_python"], check=True)
    python = subprocess.check_output([ROOT / "scripts/pytorch_venv.sh", "current"], text=True).strip()
    for batch, target in ((256, "0.8"), (4096, "1")):
        report = _measure(python, "--batch", batch, "--sides", "plain", "ember", "compiled")
        plain, ours, compiled = report["samples_per_s"].values()
        plain_rate, our_rate, compiled_rate = (
            f"{statistics.median(each):,.0f} samples/s" for each in (plain, ours, compiled)
        )
        against = f"plain PyTorch {report['pytorch']}, {plain_rate}"
        yield Result(f"Training, {batch:,} samples per step", our_rate, against, _quotients(ours, plain), target)
        yield Result("The same with `torch.compile`", compiled_rate, "eager", _quotients(compiled, ours), "1")
    report = _measure(python, "--batch", 1, "--infer")
    plain, ours = report["samples_per_s"].values()
    plain_time, our_time = (f"{1e6 / statistics.median(each):,.0f} µs" for each in (plain, ours))
    against = f"plain PyTorch's time, {plain_time}"
    yield Result("Inference on one sample", our_time, against, _quotients(plain, ours), "2 at most")
