#!/usr/bin/env python3
"""Tries health, reflection, the metrics, the dashboard and the alerts on real servers.

Usage: check.py BIN_DIR, with prometheus, promtool, grpcurl and etcd on PATH.
"""

import base64
import contextlib
import json
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TABLE = 'odd "name"\n\\ é'
TOKEN = "a-token"


def require(condition: object, what: str) -> None:
    if not condition:
        sys.exit(f"check.py: expected {what}")


def await_true(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError, urllib.error.URLError):
            if condition():
                return
        time.sleep(0.2)
    require(False, what)


def run(*command: str | Path, text: str = "") -> str:
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    require(result.returncode == 0, f"{command[0]} to succeed, but it said:\n{result.stdout}{result.stderr}")
    return result.stdout


def get(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as answer:
        return answer.read().decode()


@contextlib.contextmanager
def running(command: list[str | Path], log: Path, token_file: Path | None = None) -> Iterator[subprocess.Popen[bytes]]:
    prefix = ["env", f"EMBERPS_TOKEN_FILE={token_file}"] if token_file else []
    with log.open("w") as output, subprocess.Popen([*prefix, *command], stdout=output, stderr=output) as process:
        try:
            yield process
        except BaseException:
            print(f"--- {log.name}\n{log.read_text()[-2000:]}", file=sys.stderr)
            raise
        finally:
            process.kill()


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    address: str
    http: str
    # Those of start_server.
    arguments: tuple[Any, ...]

    def call(self, method: str, request: dict[str, Any]) -> Any:
        flags = ["-plaintext", "-H", f"authorization: Bearer {TOKEN}", "-d", "@"]
        return json.loads(
            run("grpcurl", *flags, self.address, f"emberps.v1.ParameterServer/{method}", text=json.dumps(request))
        )


@contextlib.contextmanager
def start_server(program: Path, data_dir: Path, *flags: str) -> Iterator[Server]:
    log = data_dir.with_suffix(".log")
    token_file = data_dir.with_suffix(".token")
    token_file.write_text(TOKEN)
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command: list[str | Path] = [program, "--data_dir", data_dir, "--cache_mb", "16", "--token_file", token_file]
    with running([*command, *ports, *flags], log, token_file) as process:
        await_true("the server to listen", lambda: re.search(r"listening on .*\n", log.read_text()))
        text = log.read_text()
        address, http = re.findall(r"listening on (\S+)", text)[0], re.findall(r"http://(\S+)/metrics", text)[0]
        yield Server(process, address, http, (program, data_dir, *flags))


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def start_etcd(folder: Path) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    address = free_address()
    flags = [f"--listen-client-urls=http://{address}", f"--advertise-client-urls=http://{address}"]
    flags += ["--listen-peer-urls=http://127.0.0.1:0", f"--data-dir={folder}/etcd"]
    with running(["etcd", *flags], folder / "etcd.log") as process:
        yield process, address


@contextlib.contextmanager
def start_prometheus(folder: Path, servers: list[Server]) -> Iterator[Callable[[str], list[Any]]]:
    """Yields a function that gives a query's series."""
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(HERE / "alerts.yml")],
        # As in a cluster, the job's name does not tell what it scrapes.
        "scrape_configs": [{"job_name": "pods", "static_configs": [{"targets": [s.http for s in servers]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = free_address()

    def query(expression: str) -> list[Any]:
        return json.loads(get(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"))["data"][
            "result"
        ]

    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    with running(["prometheus", *flags, f"--web.listen-address={address}"], folder / "prometheus.log"):
        await_true("Prometheus to scrape every server", lambda: len(query("up == 1")) == len(servers))
        yield query


def check_grpcurl(server: Server) -> None:
    services = run("grpcurl", "-plaintext", server.address, "list").split()
    require("emberps.v1.ParameterServer" in services, "reflection to list the service")
    require("rpc Read" in run("grpcurl", "-plaintext", server.address, "describe"), "reflection to describe it")
    health = json.loads(run("grpcurl", "-plaintext", server.address, "grpc.health.v1.Health/Check"))
    require(health == {"status": "SERVING"}, "a healthy server")


def train(server: Server) -> None:
    """Writes and reads a row, and leaves a sync step waiting for rank 1."""
    block = {"table": {"name": TABLE}, "ids": base64.b64encode(struct.pack("<Q", 7)).decode()}
    values = base64.b64encode(struct.pack("<f", 0.5)).decode()
    spec = {"name": TABLE, "dim": 1, "sgd": {"lr": 1}, "zeros": {}, "expire_after_s": 86400}
    server.call("Write", {"create_table": {"spec": spec, "id": 1}})
    server.call("Write", {"rows": {"operation": "ASSIGN", "blocks": [{**block, "values": values}]}})
    require(server.call("Read", {"blocks": [block]})["blocks"][0]["values"] == values, "to read the row back")
    member = {"job": "check", "rank": 0, "client": 1}
    joined = server.call("Join", {"member": member, "mode": "sync", "world_size": 2, "lease_ms": 600000, "owner": 1})
    server.call("Share", {"member": {**member, "run": joined["run"]}, "step": 1, "num_parts": 1})


def panel_queries() -> Iterator[tuple[str, str]]:
    """Each query of the dashboard, after its panel's title."""
    for panel in json.loads((HERE / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            yield panel["title"], target["expr"].replace("$instance", ".*").replace("$__rate_interval", "5m")


def check_queries(query: Callable[[str], list[Any]]) -> None:
    def gives_number(expression: str) -> Callable[[], bool]:
        return lambda: any(series["value"][1] != "NaN" for series in query(expression))

    for title, expression in panel_queries():
        await_true(f"a number in the panel {title!r}", gives_number(expression))
    for name in set(re.findall(r"emberps_\w+", (HERE / "alerts.yml").read_text())):
        await_true(f"the alerts' metric {name}", gives_number(name))
    require({s["metric"]["table"] for s in query("emberps_table_rows")} == {TABLE}, "the table's name to stay text")


def check_page(page: str) -> None:
    run("promtool", "check", "metrics", text=page)
    manual = (HERE.parents[1] / "docs/reference.md").read_text()
    for name in re.findall(r"# TYPE (\w+)", page):
        require(f"`{name}`" in manual, f"docs/reference.md to list {name}")


def check_failover(
    query: Callable[[str], list[Any]], primary: Server, standby: Server, etcd: subprocess.Popen[bytes]
) -> None:
    """The lone server and the primary each have one row."""

    def await_panel(title: str, *expected: float) -> None:
        expressions = [expression for name, expression in panel_queries() if name == title]
        await_true(
            f"{expected} in the panel {title!r}",
            lambda: tuple(float(series["value"][1]) for each in expressions for series in query(each)) == expected,
        )

    def await_alerts(*names: str) -> None:
        others = 'ALERTS{alertname!~"EmberSyncStepStuck|EmberServerBusy"}'
        await_true(f"the alerts {names}", lambda: {s["metric"]["alertname"] for s in query(others)} == set(names))

    await_true("a row on all four servers", lambda: len(query("emberps_table_rows == 1")) == 4)
    await_panel("Rows on the training servers", 2)
    await_panel("Shards at risk", 0, 0, 0)
    await_panel("Terms", 1)

    primary.process.kill()
    short = "EmberServerDown", "EmberShardSingleCopy", "EmberShardTooFewCopies", "EmberMemberFailing"
    await_alerts(*short)
    await_panel("Terms", 2)
    await_panel("Shards at risk", 0, 1, 1)
    await_panel("Rows on the training servers", 2)

    with start_server(*primary.arguments, "--listen", primary.address, "--http", primary.http):
        await_alerts()
        etcd.kill()
        await_alerts("EmberEtcdFailing")
        standby.process.kill()
        stuck = "EmberShardWithoutPrimary", "EmberServerNotReady", "EmberMemberFailing"
        await_alerts("EmberServerDown", "EmberEtcdFailing", *stuck)
        await_panel("Shards at risk", 1)


def main(bin_dir: str) -> None:
    run("promtool", "test", "rules", HERE / "alerts_test.yml")
    program = Path(bin_dir) / "ps_server"
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = stack.enter_context(start_server(program, folder / "source"))
        follower = stack.enter_context(start_server(program, folder / "follower", "--follow", source.address))
        etcd, etcd_address = stack.enter_context(start_etcd(folder))
        cluster = ["--etcd", etcd_address, "--cluster", "check", "--min_copies", "2"]
        primary = stack.enter_context(start_server(program, folder / "primary", *cluster))
        await_true("a primary", lambda: get(f"http://{primary.http}/ready"))
        standby = stack.enter_context(start_server(program, folder / "standby", *cluster))
        await_true("a standby", lambda: get(f"http://{standby.http}/ready"))
        servers = [source, follower, primary, standby]
        check_grpcurl(source)
        query = stack.enter_context(start_prometheus(folder, servers))
        train(source)
        train(primary)
        check_queries(query)
        for server in servers:
            check_page(get(f"http://{server.http}/metrics"))
        await_true("an alert for rank 1", lambda: query('ALERTS{alertname="EmberSyncStepStuck", rank="1"}'))
        require(not query('ALERTS{alertname!="EmberSyncStepStuck"}'), "no other alert")
        check_failover(query, primary, standby, etcd)
        source.process.kill()
        dead = f'ALERTS{{alertname="EmberServerDown", instance="{source.http}"}}'
        await_true("an alert for the dead server", lambda: query(dead))
        await_true("the follower's lag to grow", lambda: query("emberps_follower_lag_seconds > 1"))
    print("health, reflection, metrics, dashboard and alerts: ok")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
