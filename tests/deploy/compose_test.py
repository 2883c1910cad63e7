import json
import os

from containers import ROOT, Container, stop
from network import run


def test_the_services_train_and_save(network, package, tmp_path):
    # Rendering needs no engine, and is given none.
    environment = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none", "DOCKER_CONFIG": str(tmp_path)}
    compose = ["docker-compose", "--file", ROOT / "deploy/compose.yaml", "--profile", "train"]
    services = json.loads(run(*compose, "config", "--format", "json", env=environment))["services"]

    containers, processes = {}, {}
    for name, service in services.items():
        assert "ports" not in service, "an insecure server must not be published"
        volumes = {volume["target"]: tmp_path / volume["source"] for volume in service.get("volumes", [])}
        for folder in volumes.values():
            folder.mkdir(exist_ok=True)
        network.add_host(name)
        containers[name] = Container(name, service["environment"], volumes)
        processes[name] = containers[name].start(network, package, (service["entrypoint"] or []) + service["command"])

    assert "auc" in processes["worker-0"].finish().lower()
    processes["worker-1"].finish()
    for verb in "save", "verify":
        containers["server-0"].start(network, package, ["ps_ctl", verb, "trained"]).finish()
    stop(processes["server-0"])
    stop(processes["server-1"])
