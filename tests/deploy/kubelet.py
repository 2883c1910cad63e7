"""Nodes for the control plane: a real scheduler places the pods, and `Kubelet` runs them as plain processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubernetes import NAMESPACE, Kubernetes, Pod
from network import PATIENCE_S, Process

VOLUMES = 32


def _signal_command(box: Process, number: int) -> None:
    """Signals the command, for which bwrap only waits, unless it has ended."""
    if box.poll() is None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in Path(f"/proc/{box.pid}/task/{box.pid}/children").read_text().split():
                os.kill(int(child), number)


@dataclass
class RunningPod:
    pod: Pod
    uid: str
    node: str
    process: Process
    termination: Future[None] | None = None
    signalled: bool = False
    ready: bool | None = None

    def send(self, number: int) -> None:
        self.signalled = True
        _signal_command(self.process, number)


@dataclass
class StartingPod:
    pod: Pod
    # The init containers that have not begun, and the one that runs.
    commands: list[list[str]]
    process: Process | None = None


class Kubelet:
    """Acts only within `run_until`. A process that ends without a signal fails the test."""

    def __init__(self, kubernetes: Kubernetes, package: Path, release: str, nodes: int) -> None:
        self.pods: dict[str, RunningPod] = {}
        self.starting: dict[str, StartingPod] = {}
        # The names of pods that are not started yet, as if their image were being pulled.
        self.held: set[str] = set()
        self._kubernetes = kubernetes
        self._network = network = kubernetes.network
        self._threads = network.enter_context(ThreadPoolExecutor(max_workers=VOLUMES))
        self._images = {"ps_server": package, "etcd": network.folder / "etcd-image"}
        (self._images["etcd"] / "usr/bin").mkdir(parents=True)
        for program in "etcd", "etcdctl":
            shutil.copy(str(shutil.which(program)), self._images["etcd"] / "usr/bin")
        network.add_host(f"{release}.{NAMESPACE}.svc.cluster.local")

        self._flags = [f"--kubeconfig={network.folder}/kubeconfig", "--leader-elect=false", "--secure-port=0"]
        # The scheduler can miss the binding of a pod's claim, and by default looks again only after 5 minutes.
        network.start("scheduler", ["kube-scheduler", *self._flags, "--pod-max-in-unschedulable-pods-duration=5s"])
        self.start_controllers("disruption,persistentvolume-binder")
        self._add_nodes_and_volumes(nodes)

    def start_controllers(self, names: str) -> None:
        self._network.start("controllers", ["kube-controller-manager", *self._flags, f"--controllers={names}"])

    def run_until(self, what: str, condition: Callable[[], object], patience_s: float = PATIENCE_S) -> None:
        deadline = time.monotonic() + patience_s
        while True:
            objects = self._kubernetes.get("pods,services")["items"]
            pods = [each for each in objects if each["kind"] == "Pod"]
            # Deletions go first, since a start takes a while.
            for pod in sorted(pods, key=lambda each: "deletionTimestamp" not in each["metadata"]):
                if "nodeName" in pod["spec"] and pod["metadata"]["name"] not in self.held:
                    self._sync(pod)
            for service in (each for each in objects if each["kind"] == "Service"):
                self._publish(service, pods)
            if condition():
                return
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            time.sleep(0.5)

    def has_rolled_out(self) -> bool:
        """Whether every StatefulSet has all its pods, of its latest template and ready."""
        sets = self._kubernetes.get("statefulsets")["items"]
        return not any(running.termination for running in self.pods.values()) and all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["status"].get("updatedReplicas") == each["status"].get("readyReplicas") == each["spec"]["replicas"]
            for each in sets
        )

    def execute(self, name: str, *command: str) -> Process:
        """As `kubectl exec` does."""
        return self._run(self.pods[name].pod, command)

    def destroy(self, name: str) -> None:
        """Kills a pod and empties its volume. Its StatefulSet makes a new one."""
        running = self.pods[name]
        running.send(signal.SIGKILL)
        running.process.wait(PATIENCE_S)
        shutil.rmtree(self._kubernetes.folder / "volumes" / f"data-{name}")
        self._remove(name)

    def _add_nodes_and_volumes(self, nodes: int) -> None:
        room = {"cpu": "64", "memory": "1Ti", "pods": "100"}
        items: list[dict[str, Any]] = []
        for name in (f"node-{number}" for number in range(nodes)):
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            items.append({"kind": "Node", "metadata": metadata, "status": {"capacity": room, "allocatable": room}})
        modes, size = {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}, {"storage": "1Ti"}
        for name in (f"volume-{number}" for number in range(VOLUMES)):
            spec = modes | {"capacity": size, "hostPath": {"path": f"/{name}"}}
            items.append({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
        claim = modes | {"resources": {"requests": size}}
        items.append({"kind": "PersistentVolumeClaim", "metadata": {"name": "checkpoints"}, "spec": claim})
        listed = {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", **item} for item in items]}
        self._kubernetes.run("kubectl", "create", "--filename=-", input=json.dumps(listed))
        self._kubernetes.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")

    def _publish(self, service: dict[str, Any], pods: list[dict[str, Any]]) -> None:
        """Points the name of a Service for ready pods at one of them."""
        if service["spec"].get("publishNotReadyAddresses"):
            return
        selector = service["spec"]["selector"].items()
        selected = (
            self.pods.get(pod["metadata"]["name"]) for pod in pods if selector <= pod["metadata"]["labels"].items()
        )
        host = next((each.pod.host for each in selected if each and each.ready and not each.termination), None)
        self._network.point_name(f"{service['metadata']['name']}.{NAMESPACE}.svc.cluster.local", host)

    def _sync(self, described: dict[str, Any]) -> None:
        name = described["metadata"]["name"]
        running = self.pods.get(name) or self._start(described)
        if running is None:
            return
        if running.termination:
            if running.termination.done():
                running.termination.result()
                self._remove(name)
            return
        running.process.check_running()
        if "deletionTimestamp" in described["metadata"]:
            hook = self.execute(name, *running.pod.pre_stop) if running.pod.pre_stop else None
            running.termination = self._threads.submit(self._terminate, running, hook)
        elif (ready := running.pod.passes("readinessProbe")) != running.ready:
            running.ready = ready
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
            patch = ["--subresource=status", "--patch", json.dumps({"status": status})]
            self._kubernetes.run("kubectl", "patch", "pod", name, *patch)

    def _start(self, described: dict[str, Any]) -> RunningPod | None:
        """Returns None while an init container runs."""
        metadata = described["metadata"]
        name = metadata["name"]
        if name not in self.starting:
            pod = Pod(self._kubernetes, described)
            # The pod is not ready yet, so only this gives it a name.
            assert self._kubernetes.get("service", described["spec"]["subdomain"])["spec"]["publishNotReadyAddresses"]
            self._network.add_host(pod.host)
            self.starting[name] = StartingPod(pod, list(pod.init_commands))
        if not self._initialize(self.starting[name]):
            return None
        pod = self.starting.pop(name).pod
        self.pods[name] = RunningPod(pod, metadata["uid"], described["spec"]["nodeName"], self._run(pod, pod.command))
        return self.pods[name]

    def _initialize(self, starting: StartingPod) -> bool:
        """Whether the init containers have all ended."""
        while starting.process or starting.commands:
            if starting.process is None:
                starting.process = self._run(starting.pod, starting.commands.pop(0))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    starting.process.wait(0.5)
            if starting.process.poll() is None:
                return False
            starting.process.finish()
            starting.process = None
        return True

    def _run(self, pod: Pod, command: Sequence[str]) -> Process:
        box = pod.container.start(self._network, self._images[pod.command[0]], command)
        # The network ends only bwrap.
        self._network.callback(_signal_command, box, signal.SIGKILL)
        return box

    def _terminate(self, running: RunningPod, hook: Process | None) -> None:
        """Runs in a thread, since the members' turns depend on a signal that follows the hook at once."""
        assert hook is None or hook.wait(3 * PATIENCE_S) == 0
        running.send(signal.SIGTERM)
        # etcd ends by raising the signal again.
        expected = 128 + signal.SIGTERM if running.pod.command[0] == "etcd" else 0
        assert running.process.wait(PATIENCE_S) == expected, running.process.log.read_text()[-4000:]

    def _remove(self, name: str) -> None:
        self._network.remove_name(self.pods.pop(name).pod.host)
        self._kubernetes.run("kubectl", "delete", "pod", name, "--force", "--grace-period=0", "--wait=false")
