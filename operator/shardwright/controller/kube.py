"""Kubernetes' API, in the plain dictionaries that `workloads` builds and reads."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from kubernetes.aio import client, config
from prometheus_client import Counter

from shardwright.controller.cache import Cache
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

    def __init__(
        self, api: client.ApiClient, cache: Cache | None = None, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._may_write = may_write
        self._api = api
        self._cache = cache or Cache()

    @classmethod
    async def connect(cls) -> "Kube":
        try:
            config.load_incluster_config()  # type: ignore[no-untyped-call]
        except config.ConfigException:
            await config.load_kube_config()  # type: ignore[no-untyped-call]
        return cls(client.ApiClient())

    async def close(self) -> None:
        await self._api.close()  # type: ignore[no-untyped-call]

    def with_cache(self, cache: Cache) -> "Kube":
        return Kube(self._api, cache, self._may_write)

    def writing_only_while(self, condition: Callable[[], bool]) -> "Kube":
        return Kube(self._api, self._cache, condition)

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

    async def cached_get(self, kind: Kind, namespace: str, name: str) -> Manifest | None:
        return await self._cache.read(kind.name, name, lambda: self.get(kind, namespace, name))

    async def cached_list(self, kind: Kind, namespace: str, **selectors: str) -> dict[str, Manifest]:
        question = tuple(selectors.items())
        return dict(
            await self._cache.read(kind.name, question, lambda: self.list(kind, namespace, **selectors))
        )

    async def create(self, kind: Kind, item: Manifest) -> Manifest:
        return await self._write("POST", kind, item, item)

    async def replace(self, kind: Kind, item: Manifest) -> Manifest:
        return await self._write("PUT", kind, item, item)

    async def apply(self, kind: Kind, item: Manifest) -> Manifest:
        return await self._write("PATCH", kind, item, item, "application/apply-patch+yaml", force="true")

    async def patch(self, kind: Kind, item: Manifest, patch: Manifest) -> Manifest:
        return await self._write("PATCH", kind, item, patch, "application/merge-patch+json")

    async def set_status(self, kind: Kind, item: Manifest, status: Manifest) -> None:
        """Replaces the status of this very object, and not of a later one with its name."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": item["metadata"]["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._write("PATCH", kind, item, patch, "application/json-patch+json", "/status")

    async def delete(self, kind: Kind, item: Manifest) -> None:
        """Deletes this very object, and not a later one with its name."""
        if is_terminating(item):
            return
        options = {"propagationPolicy": "Background", "preconditions": {"uid": item["metadata"]["uid"]}}
        try:
            await self._write("DELETE", kind, item, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _write(
        self,
        method: str,
        kind: Kind,
        item: Manifest,
        body: Any,
        content_type: str = "application/json",
        subresource: str = "",
        **options: str,
    ) -> Manifest:
        namespace = item["metadata"]["namespace"]
        path = _path(kind, namespace, None if method == "POST" else name_of(item)) + subresource
        if not self._may_write():
            raise ApiError(0, f"{method} {path} was not sent, since this replica no longer holds the Lease")
        _WRITES.labels(namespace).inc()
        self._cache.drop(kind.name)
        return await self._request(method, path, body, {"fieldManager": MANAGER, **options}, content_type)

    async def _request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Manifest:
        request = await self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = (await self._api.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)).response
            text = await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer {method} {path}: {error!r}") from None
        is_json = response.content_type == "application/json"
        answer: Manifest = json.loads(text) if is_json else {"message": text.strip()}
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message", text))
        return answer


def _path(kind: Kind, namespace: str | None, name: str | None = None) -> str:
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{kind.plural}" + (f"/{quote(name, safe='')}" if name else "")
