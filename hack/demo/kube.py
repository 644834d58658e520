"""The demo's namespace. Changes go through kubectl, as a user's would; reads use the quicker API client."""

import base64
import subprocess
from typing import Any

from kubernetes import client, config

Json = dict[str, Any]

GROUP, VERSION = "shardwright.dev", "v1alpha1"
TIMEOUT = 30.0


class DemoError(Exception):
    """The demo cannot go on."""


class Namespace:
    def __init__(self, name: str) -> None:
        config.load_kube_config()  # type: ignore[no-untyped-call]
        self.name = name
        self._core, self._custom = client.CoreV1Api(), client.CustomObjectsApi()

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        command = ["kubectl", "--namespace", self.name, *arguments]
        result = subprocess.run(command, input=stdin, text=True, capture_output=True)
        if result.returncode:
            raise DemoError(f"{' '.join(command)} failed: {result.stderr.strip()}")
        return result.stdout.strip()

    def recreate(self) -> None:
        self.kubectl("delete", "namespace", self.name, "--ignore-not-found", "--timeout=5m")
        self.kubectl("create", "namespace", self.name)
        self.kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")

    def apply(self, manifest: str) -> str:
        return self.kubectl("apply", "--filename", "-", stdin=manifest)

    def resources(self, plural: str) -> list[Json]:
        listing: Any = self._custom.list_namespaced_custom_object(
            GROUP, VERSION, self.name, plural, _request_timeout=TIMEOUT
        )
        return list(listing["items"])

    def events(self, kind: str) -> list[client.CoreV1Event]:
        listing = self._core.list_namespaced_event(
            self.name, field_selector=f"involvedObject.kind={kind}", _request_timeout=TIMEOUT
        )
        # An Event's timestamps have only whole seconds.
        return sorted(listing.items, key=lambda event: int(event.metadata.resource_version or 0))

    def secret_value(self, name: str, key: str) -> str:
        secret = self._core.read_namespaced_secret(name, self.name, _request_timeout=TIMEOUT)
        return base64.b64decode((secret.data or {})[key]).decode()
