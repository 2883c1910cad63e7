"""The tables of the Python package: its step beside C++, and a converted DeepFM on PyPI's current PyTorch."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from alternation import Result, run_once
from programs import BIN, ROOT


def _measure(interpreter: str, *flags: object) -> dict[str, Any]:
    return run_once(interpreter, ROOT / "tools/ps_bench/pytorch_step.py", *flags)


def _quotients(ours: list[float], theirs: list[float]) -> tuple[float, ...]:
    return tuple(one / other for one, other in zip(ours, theirs, strict=True))


def _build_package() -> None:
    subprocess.run([ROOT / "scripts/build.sh", "--with-tests", "emberps_python"], check=True)


def python() -> Iterator[Result]:
    _build_package()
    script = ROOT / "tools/ps_bench/python_step.py"
    report: dict[str, Any] = run_once(sys.executable, script, "--ps_bench", BIN / "ps_bench", "--seconds", 2)
    yield Result("The standard step from Python", "", "the same from C++", tuple(report["ratios"]))


def pytorch() -> Iterator[Result]:
    _build_package()
    interpreter = subprocess.check_output([ROOT / "scripts/pytorch_venv.sh", "current"], text=True).strip()
    for batch in (256, 4096):
        report = _measure(interpreter, "--batch", batch, "--sides", "plain", "ember", "compiled")
        plain, ours, compiled = report["samples_per_s"].values()
        plain_rate, our_rate, compiled_rate = (
            f"{statistics.median(each):,.0f} samples/s" for each in (plain, ours, compiled)
        )
        against = f"plain PyTorch {report['pytorch']}, {plain_rate}"
        yield Result(f"Training, {batch:,} samples per step", our_rate, against, _quotients(ours, plain))
        yield Result("The same with `torch.compile`", compiled_rate, "eager", _quotients(compiled, ours))
    report = _measure(interpreter, "--batch", 1, "--infer")
    plain, ours = report["samples_per_s"].values()
    plain_time, our_time = (f"{1e6 / statistics.median(each):,.0f} µs" for each in (plain, ours))
    against = f"plain PyTorch's time, {plain_time}"
    yield Result("Inference on one sample", our_time, against, _quotients(plain, ours))
