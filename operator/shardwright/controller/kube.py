"""Kubernetes' API, in the plain dictionaries that `workloads` builds and reads."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from kubernetes.aio import client, config
from prometheus_client import Counter

from shardwright.spec import API_VERSION, CLUSTER_PLURAL, MOVE_PLURAL
from shardwright.workloads import Manifest

MANAGER = "shardwright"
_TIMEOUT_SECONDS = 15
_WRITES = Counter("shardwright_api_writes_total", "Requests to Kubernetes that are not reads", ["namespace"])


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str


CLUSTER = Kind("ShardedCluster", API_VERSION, CLUSTER_PLURAL)
MOVE = Kind("ShardMove", API_VERSION, MOVE_PLURAL)
ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts")
BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")
CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
EVENT = Kind("Event", "v1", "events")
JOB = Kind("Job", "batch/v1", "jobs")
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
POD = Kind("Pod", "v1", "pods")
ROLE = Kind("Role", "rbac.authorization.k8s.io/v1", "roles")
ROLE_BINDING = Kind("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings")
SECRET = Kind("Secret", "v1", "secrets")
SERVICE = Kind("Service", "v1", "services")
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets")


class ApiError(Exception):
    """A request failed. The status is 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """Whether the same request would fail again."""
        return self.status in (400, 403, 413, 422)


def name_of(item: Manifest) -> str:
    return str(item["metadata"]["name"])


def label_of(item: Manifest, label: str) -> str | None:
    value: str | None = (item["metadata"].get("labels") or {}).get(label)
    return value


def is_terminating(item: Manifest) -> bool:
    return bool(item["metadata"].get("deletionTimestamp"))


class Kube:
    """A namespace of None means all of them."""

    def __init__(self, api: client.ApiClient) -> None:
        self._api = api

    @classmethod
    async def connect(cls) -> "Kube":
        try:
            config.load_incluster_config()
        except config.ConfigException:
            await config.load_kube_config()
        return cls(client.ApiClient())

    async def get(self, kind: Kind, namespace: str, name: str) -> Manifest | None:
        try:
            return await self._request("GET", _path(kind, namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(self, kind: Kind, namespace: str | None, **selectors: str) -> dict[str, Manifest]:
        """By name, or by uid across namespaces."""
        found = await self._request("GET", _path(kind, namespace), query=selectors)
        return {item["metadata"]["name" if namespace else "uid"]: item for item in found["items"]}

    async def create(self, kind: Kind, item: Manifest) -> Manifest:
        path = _path(kind, item["metadata"]["namespace"])
        return await self._request("POST", path, item, {"fieldManager": MANAGER})

    async def replace(self, kind: Kind, item: Manifest) -> Manifest:
        return await self._request("PUT", _path_of(kind, item), item)

    async def apply(self, kind: Kind, item: Manifest) -> Manifest:
        query = {"fieldManager": MANAGER, "force": "true"}
        path = _path_of(kind, item)
        return await self._request("PATCH", path, item, query, "application/apply-patch+yaml")

    async def patch(self, kind: Kind, item: Manifest, patch: Manifest) -> Manifest:
        query = {"fieldManager": MANAGER}
        return await self._request(
            "PATCH", _path_of(kind, item), patch, query, "application/merge-patch+json"
        )

    async def set_status(self, kind: Kind, item: Manifest, status: Manifest) -> None:
        """Replaces the status of this very object, and not of a later one with its name."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": item["metadata"]["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = _path_of(kind, item) + "/status"
        await self._request("PATCH", path, patch, {"fieldManager": MANAGER}, "application/json-patch+json")

    async def delete(self, kind: Kind, item: Manifest) -> None:
        """Deletes this very object, and not a later one with its name."""
        if is_terminating(item):
            return
        options = {"propagationPolicy": "Background", "preconditions": {"uid": item["metadata"]["uid"]}}
        try:
            await self._request("DELETE", _path_of(kind, item), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Manifest:
        if method != "GET":
            _WRITES.labels(path.partition("/namespaces/")[2].partition("/")[0]).inc()
        request = await self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._api.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
            text = (await response.read()).decode()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer {method} {path}: {error!r}") from None
        is_json = response.getheader("Content-Type") == "application/json"
        answer: Manifest = json.loads(text) if is_json else {"message": text.strip()}
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message", text))
        return answer


def _path(kind: Kind, namespace: str | None, name: str | None = None) -> str:
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{kind.plural}" + (f"/{quote(name, safe='')}" if name else "")


def _path_of(kind: Kind, item: Manifest) -> str:
    return _path(kind, item["metadata"]["namespace"], name_of(item))
