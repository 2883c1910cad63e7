"""Every name that the release shows to a script or a dashboard is still there: flags, JSON keys, metrics, .proto."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request

import pytest
from google.protobuf import descriptor_pb2
from programs import BIN, ROOT

from processes import TIMEOUT_S, Processes, control, listed, output_of


def assert_kept(released, current):
    assert released
    missing = sorted(released - current)
    assert not missing, "\n".join(missing)


def commands(programs):
    section = output_of(programs / "ps_ctl", "--help").partition("Commands:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\w+)", section, re.MULTILINE)


def flags(programs):
    found = set()
    for program, *words in [["ps_server"], ["ps_train"], ["ps_bench"], *(["ps_ctl", c] for c in commands(programs))]:
        section = output_of(programs / program, *words, "--help").partition("\nFlags:\n")[2]
        names = re.findall(r"^  (--\w+)", section, re.MULTILINE)
        assert names, f"the help of {program} {words} lists no flags"
        found |= {" ".join([program, *words, name]) for name in names}
    return found


def test_commands_and_flags(release_bin):
    assert commands(release_bin)
    assert_kept(flags(release_bin), flags(BIN))


class Site:
    """One version's servers, in a state in which they show all their keys and metrics."""

    def __init__(self, programs, worker, processes, folder):
        self._programs, self._folder = programs, folder
        self._http = [processes.reserve_address() for _ in range(2)]
        self._training = [
            processes.start_server(programs, "training", 0, f"--http={self._http[0]}"),
            processes.start_server(programs, "training", 1),
        ]
        follow = (f"--follow={self._training[0].address}", f"--http={self._http[1]}")
        self._follower = processes.start_server(programs, "following", 0, *follow)
        control(programs, self._training, "save", "empty", "--serving_copy=int8")
        self._serving = processes.start_servers(programs, "serving", "--serve=empty")
        self._absent = processes.reserve_address()

        # Rank 1 never starts, so the job stays at its first step.
        job = {"EMBERPS_MODE": "sync", "EMBERPS_RANK": "0", "EMBERPS_WORLD_SIZE": "2"}
        processes.start(worker, EMBERPS_SERVERS=listed(self._training), **job)
        deadline = time.monotonic() + TIMEOUT_S
        while "emberps_job_waiting_for_rank" not in self.metrics():
            assert time.monotonic() < deadline, "no metric says that the step waits for a rank"
            time.sleep(0.05)

    def metrics(self):
        """Each metric's name, alone, with its type and with each of its labels."""
        found = set()
        # A proxy of the environment must not be asked for a loopback address.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for address in self._http:
            with opener.open(f"http://{address}/metrics", timeout=TIMEOUT_S) as page:
                text = page.read().decode()
            for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE):
                found |= {name, f"{name} is a {kind}"}
            for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
                found |= {f"{name} has the label {label}" for label in re.findall(r'(\w+)="', labels)}
        return found

    def json_outputs(self):
        """What each command of ps_ctl prints with --json. This ends the job."""
        outputs = {"flags": output_of(self._programs / "ps_ctl", "flags", "--json")}
        # With a server that does not answer, `status` shows the rest and fails.
        replicas = f"{self._follower.address}|{self._absent}|{listed(self._training)}"
        command = [self._programs / "ps_ctl", f"--servers={replicas}", "status", "--json"]
        environment = os.environ | {"FLAGS_rpc_deadline": "2000"}
        outputs["status"] = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=TIMEOUT_S).stdout
        (self._folder / "rows.txt").write_text("7 3 4\n")
        for command in (
            ("import", "rows", self._folder / "rows.txt"),
            ("export", "rows", self._folder / "exported.txt"),
            ("get", "rows", 7),
            ("shrink", "rows", "--max_idle=1d"),
            ("save", "saved"),
            ("checkpoints",),
            ("verify", "saved"),
            ("drop", "rows"),
            ("restore", "saved"),
        ):
            outputs[command[0]] = control(self._programs, self._training, *command, "--json")
        outputs["serve"] = control(self._programs, self._serving, "serve", "saved", "--json")
        return {command: json.loads(output) for command, output in outputs.items()}


@pytest.fixture
def sites(release_bin, tmp_path_factory):
    """The release's and the tree's."""
    with contextlib.ExitStack() as stack:

        def start(programs):
            folder = tmp_path_factory.mktemp("site")
            return Site(programs, release_bin / "ps_exact_sums", stack.enter_context(Processes(folder)), folder)

        yield start(release_bin), start(BIN)


def keys(value, path=""):
    """The path of every value, with its JSON type unless it is null."""
    if isinstance(value, dict):
        return {path}.union(*(keys(member, f"{path}.{key}") for key, member in value.items()))
    if isinstance(value, list):
        return {path}.union(*(keys(element, f"{path}[]") for element in value))
    kind = {bool: "Boolean", int: "number", float: "number", str: "string"}.get(type(value))
    return {path, f"{path} is a {kind}"} if kind else {path}


def test_json_keys_of_ps_ctl(sites, release_bin):
    released, current = (site.json_outputs() for site in sites)
    assert {*released, "launch"} == set(commands(release_bin))
    assert_kept(keys(released), keys(current))


def test_json_keys_of_ps_train(release_bin, tmp_path):
    samples = tmp_path / "samples.csv"
    samples.write_text("click,user\n" + "".join(f"{i % 2},u{i % 10}\n" for i in range(200)))

    def outputs(programs, checkpoints):
        launch = (programs / "ps_ctl", "launch", f"--checkpoint_dir={checkpoints}")
        train = ("--", programs / "ps_train", "--json")
        return {
            "generated": json.loads(output_of(*launch, *train, "--model=lr", "--epochs=1")),
            "trained": json.loads(output_of(*launch, *train, f"--train={samples}", "--save=model")),
            "scored": json.loads(output_of(*launch, "--serve=model", *train, f"--test={samples}")),
        }

    assert_kept(keys(outputs(release_bin, tmp_path / "release")), keys(outputs(BIN, tmp_path / "tree")))


def test_metrics_with_their_types_and_labels(sites, release_source):
    released, current = (site.metrics() for site in sites)
    # The scrape must have met every metric that the release's source names.
    source = (release_source / "server/service/metrics.cc").read_text()
    assert_kept(set(re.findall(r'"((?:emberps|process)_\w+)"', source)), released)
    assert_kept(released, current)


def declarations(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        yield (name := f"{scope}.{message.name}")
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type)
            yield f"{field.Label.Name(field.label)} {kind} {name}.{field.name} = {field.number}"
        yield from declarations(name, message.nested_type, message.enum_type)


def protocol(source, descriptors):
    """Generated modules are named after the files, so a declaration must stay in its file too."""
    paths = (source / "proto/emberps_v1").glob("*.proto")
    output_of("protoc", f"--proto_path={source / 'proto'}", f"--descriptor_set_out={descriptors}", *paths)
    found = set()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file:
        lines = [*declarations(file.package, file.message_type, file.enum_type)]
        for service in file.service:
            lines += [f"{service.name}.{rpc.name}({rpc.input_type}) {rpc.output_type}" for rpc in service.method]
        found |= {f"{file.name}: {line}" for line in lines}
    return found


def test_proto_messages_fields_and_rpcs(release_source, tmp_path):
    assert_kept(protocol(release_source, tmp_path / "release.pb"), protocol(ROOT, tmp_path / "tree.pb"))
