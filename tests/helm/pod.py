"""Does a kubelet's part for a pod: volumes become temporary folders, and the pod's address is loopback."""

import base64
import re
import socket
import ssl
import tempfile
import urllib.request
from pathlib import Path

from tests.helm.chart import pod_spec
from tests.support.programs import STEPWATCH

FIELDS = {
    "status.podIP": "127.0.0.1",
    "spec.nodeName": "gpu-node-1",
    "metadata.name": "pod-1",
    "metadata.namespace": "team",
    "metadata.labels['job-name']": "from-label",
}


def expand(text, env):
    """A reference to an unset variable stays as it is."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)


def files_of(volume, objects):
    sources = volume.get("projected", {}).get("sources", [])
    if "secret" in volume:
        name = volume["secret"]["secretName"]
        is_skipped = volume["secret"].get("optional") and f"Secret/{name}" not in objects
        sources = [] if is_skipped else [{"secret": {"name": name}}]
    files = {}
    if any("serviceAccountToken" in source for source in sources):  # these pods have no API server
        return {}
    for source in sources:
        if "configMap" in source:
            data = objects[f"ConfigMap/{source['configMap']['name']}"]["data"]
            files |= {name: text.encode() for name, text in data.items()}
        else:
            data = objects[f"Secret/{source['secret']['name']}"]["data"]
            items = source["secret"].get("items") or [{"key": key, "path": key} for key in data]
            files |= {item["path"]: base64.b64decode(data[item["key"]]) for item in items}
    return files


def swap_in(folder, files):
    """The kubelet's way: each name is a link through `..data`, and only that link ever changes."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (version / name).parent.mkdir(exist_ok=True)
        (version / name).write_bytes(content)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    for entry in version.iterdir():
        if not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(f"..data/{entry.name}")


class Pod:
    def __init__(self, node, workload, objects):
        """Pods with the same `node` folder share their host paths."""
        self.spec, self.folders, self._objects = pod_spec(workload), {}, objects
        for volume in self.spec["volumes"]:
            own = f"{workload['metadata']['name']}/{volume['name']}"
            self.folders[volume["name"]] = node / volume.get("hostPath", {}).get("path", own).lstrip("/")
            self.folders[volume["name"]].mkdir(parents=True, exist_ok=True)
        self.update(objects)

    def update(self, objects):
        for volume in self.spec["volumes"]:
            if files := files_of(volume, objects):
                swap_in(self.folders[volume["name"]], files)

    def container(self, name):
        (found,) = (
            c for c in self.spec["containers"] + self.spec.get("initContainers", []) if c["name"] == name
        )
        return found

    def path(self, name, text):
        """`text`, with that container's mount points replaced by their folders."""
        mounts = {m["mountPath"]: self.folders[m["name"]] for m in self.container(name)["volumeMounts"]}
        return re.sub(f"({'|'.join(mounts)})(?=[/:]|$)", lambda found: str(mounts[found[0]]), text)

    def env(self, name):
        container, env = self.container(name), {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        for source in container.get("envFrom", []):
            env |= self._objects[f"ConfigMap/{source['configMapRef']['name']}"]["data"]
        for entry in container["env"]:
            source = entry.get("valueFrom", {})
            if "fieldRef" in source:
                env[entry["name"]] = FIELDS[source["fieldRef"]["fieldPath"]]
            elif key := source.get("configMapKeyRef"):
                if found := self._objects.get(f"ConfigMap/{key['name']}"):
                    env[entry["name"]] = found["data"][key["key"]]
            else:
                env[entry["name"]] = expand(self.path(name, entry.get("value", "")), env)
        return env

    def command(self, name):
        container, env = self.container(name), self.env(name)
        words = container.get("command", [STEPWATCH]) + container.get("args", [])
        return [expand(self.path(name, word), env) for word in words]

    def port(self, name):
        (number,) = (p["containerPort"] for p in self.container("stepwatch")["ports"] if p["name"] == name)
        return number

    def passes(self, probe_name):
        probe = self.container("stepwatch")[probe_name]
        try:
            if "tcpSocket" in probe:
                socket.create_connection(("127.0.0.1", self.port(probe["tcpSocket"]["port"]))).close()
                return True
            get, trusting = probe["httpGet"], ssl.create_default_context()
            trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE  # as the kubelet's is
            return bool(self.get(get["scheme"].lower(), get["path"], trusting, get["port"]))
        except OSError:
            return False

    def get(self, scheme, path, context=None, port="metrics"):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        url = f"{scheme}://127.0.0.1:{self.port(port)}{path}"
        with urllib.request.build_opener(*handlers).open(url, timeout=10) as response:
            return response.read().decode()
