"""A real control plane on loopback. It has no kubelet, so `Pod` runs what the controllers ask for."""

import base64
import json
import os
import re
import socket
import subprocess
import urllib.error
import urllib.request

from containers import Container
from network import run, wait_for

NAMESPACE = "training"
# A shared volume belongs to root and to this group.
STORAGE_GROUP = 2000


def make_certificate(folder, names):
    """Leaves tls.crt, tls.key and the ca.crt that signed them."""
    folder.mkdir()
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    run(*new, "-subj", "/CN=test CA", "-keyout", "ca.key", "-out", "ca.crt", cwd=folder)
    leaf = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    leaf += ["-addext", f"subjectAltName={names}", "-subj", "/O=system:masters/CN=test"]
    run(*new, *leaf, "-keyout", "tls.key", "-out", "tls.crt", cwd=folder)
    return folder


class Kubernetes:
    def __init__(self, network):
        self.network = network
        self.folder = folder = network.folder
        tls = make_certificate(folder / "control-plane", "IP:127.0.0.1")
        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{tls}/ca.crt"}
        user = {"client-certificate": f"{tls}/tls.crt", "client-key": f"{tls}/tls.key"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": f"{folder}/kubeconfig"}

        network.start("etcd", ["etcd", f"--data-dir={folder}/etcd"], env=self._environment)
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.71.65.0/24",
            "tls-cert-file": tls / "tls.crt",
            "tls-private-key-file": tls / "tls.key",
            "client-ca-file": tls / "ca.crt",
            "service-account-issuer": "test",
            "service-account-key-file": tls / "tls.key",
            "service-account-signing-key-file": tls / "tls.key",
        }
        server = network.start("apiserver", ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())])
        wait_for("kube-apiserver", lambda: server.check_running() or self._is_ready())
        flags = [f"--kubeconfig={folder}/kubeconfig", "--leader-elect=false", "--secure-port=0"]
        network.start("controllers", ["kube-controller-manager", *flags, "--controllers=statefulset,job"])

        self.run("kubectl", "create", "namespace", NAMESPACE)
        self.run("kubectl", "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        self.run("kubectl", "create", "serviceaccount", "default")

    def run(self, *command, **options):
        return run(*command, env=self._environment, **options)

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json"))

    def pods(self, release, count):
        """The release's pods that have not failed, by host name, once there are so many."""

        def made():
            selectors = [f"--selector=app.kubernetes.io/instance={release}", "--field-selector=status.phase!=Failed"]
            pods = self.get("pods", *selectors)["items"]
            return len(pods) == count and pods

        return {pod["spec"]["hostname"]: Pod(self, pod) for pod in wait_for(f"{count} pods", made)}

    def _is_ready(self):
        command = ["kubectl", "get", "--raw=/readyz", "--request-timeout=5s"]
        return subprocess.run(command, env=self._environment, capture_output=True).returncode == 0


class Pod:
    def __init__(self, kubernetes, pod):
        self._kubernetes = kubernetes
        self._pod = pod
        spec = pod["spec"]
        (self._spec,) = spec["containers"]
        self.host = spec["hostname"]
        if "subdomain" in spec:
            service = kubernetes.get("service", spec["subdomain"])["spec"]
            assert service["clusterIP"] == "None" and service["selector"].items() <= pod["metadata"]["labels"].items()
            self.host += f".{spec['subdomain']}.{NAMESPACE}.svc.cluster.local"

        environment = {}
        for source in self._spec.get("envFrom", []):
            environment |= kubernetes.get("configmap", source["configMapRef"]["name"])["data"]
        for variable in self._spec["env"]:
            environment[variable["name"]] = variable.get("value") or self._field(variable["valueFrom"]["fieldRef"])
        folders = {volume["name"]: self._folder(volume) for volume in spec["volumes"]}
        volumes = {mount["mountPath"]: folders[mount["name"]] for mount in self._spec["volumeMounts"]}
        security = spec["securityContext"]
        shared = [folders[volume["name"]] for volume in spec["volumes"] if self._is_shared(volume)]
        groups = security.get("supplementalGroups", [])
        self.container = Container(self.host, environment, volumes, security["runAsUser"], groups, shared)
        self.init_commands = [container["command"] for container in spec.get("initContainers", [])]
        self.pre_stop = self._spec.get("lifecycle", {}).get("preStop", {}).get("exec", {}).get("command")
        words = self._spec["command"] + self._spec.get("args", [])
        self.command = [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in words]

    def wait_for_probes(self, process):
        wait_for(
            f"{self.host} to be ready", lambda: process.check_running() or self._passes("readinessProbe", self.host)
        )
        ipv6 = self._kubernetes.network.ipv6_address(self.host)
        assert self._passes("livenessProbe", self.host) and self._passes("livenessProbe", f"[{ipv6}]")
        for port in self._spec["ports"]:
            socket.create_connection((ipv6, port["containerPort"]), timeout=5).close()

    def passes(self, probe):
        return self._passes(probe, self.host)

    def end(self, evicted):
        """Reports, as a kubelet would, that the pod has failed."""
        status = {"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}] if evicted else []}
        patch = ["--subresource=status", "--patch", json.dumps({"status": status})]
        self._kubernetes.run("kubectl", "patch", "pod", self._pod["metadata"]["name"], *patch)

    def _passes(self, probe, host):
        request = self._spec[probe]["httpGet"]
        port = next(port["containerPort"] for port in self._spec["ports"] if port["name"] == request["port"])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"http://{host}:{port}{request['path']}", timeout=5).close()
        except (urllib.error.URLError, TimeoutError, ConnectionError):
            return False
        return True

    def _field(self, reference):
        kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", reference["fieldPath"]).groups()
        return self._pod["metadata"][kind][key]

    @staticmethod
    def _is_shared(volume):
        return volume["name"] == "checkpoints"

    def _folder(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self._kubernetes.folder / "volumes" / (claim or f"{self.host}-{volume['name']}")
        folder.mkdir(parents=True, exist_ok=True)
        if claim:
            (folder / "lost+found").mkdir(exist_ok=True)
        if self._is_shared(volume):
            os.chown(folder, 0, STORAGE_GROUP)
            folder.chmod(0o2775)
        if secret := volume.get("secret"):
            data = self._kubernetes.get("secret", secret["secretName"])["data"]
            for item in secret.get("items", [{"key": key, "path": key} for key in data]):
                (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
                (folder / item["path"]).chmod(secret["defaultMode"])
        return folder
