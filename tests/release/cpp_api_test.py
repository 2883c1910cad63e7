"""cpp/released_api, a C++ program that uses all of the release's headers."""

import os
import subprocess
from pathlib import Path

from processes import TIMEOUT_S, control, listed, output_of

# The library exports these, but a program cannot import them: they are private, protected or inline.
NOT_IMPORTABLE = (
    "emberps::Table::~Table()",
    "emberps::Scanner::Scanner(std::shared_ptr<",
    "emberps::Table::Table(std::shared_ptr<",
    "emberps::Trainer::Trainer(std::unique_ptr<",
    "emberps::Worker::Worker(std::shared_ptr<",
)


def run_program(folder, installation, processes, scratch):
    training = processes.start_servers(installation.programs, "training")
    control(installation.programs, training, "save", "empty", "--serving_copy=fp32")
    serving = processes.start_servers(installation.programs, "serving", "--serve=empty")
    servers = {"EMBERPS_SERVERS": listed(training), "SERVING_SERVERS": listed(serving)}
    subprocess.run([folder / "released_api"], env=os.environ | servers, cwd=scratch, check=True, timeout=TIMEOUT_S)


def functions(binary, which):
    names = output_of("nm", "--dynamic", "--demangle", "--format=just-symbols", which, binary).splitlines()
    return {name for name in names if name.startswith("emberps::")}


def test_it_calls_every_function_of_the_releases_library(built_on_release, installed_release):
    (library,) = installed_release.prefix.rglob("libemberps_worker.so")
    public = {name for name in functions(library, "--defined-only") if not name.startswith(NOT_IMPORTABLE)}
    assert public
    assert functions(built_on_release / "released_api", "--undefined-only") == public


def test_it_passes_on_the_release(built_on_release, installed_release, processes, tmp_path):
    run_program(built_on_release, installed_release, processes, tmp_path)


def test_it_compiles_and_passes_on_the_tree(installed_tree, processes, tmp_path):
    run_program(installed_tree.build(Path(__file__).with_name("cpp")), installed_tree, processes, tmp_path)
