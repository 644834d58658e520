"""The local Kubernetes cluster, as a user sees it. Objects are plain dictionaries."""

import json
import re
import subprocess
import uuid
from base64 import b64decode
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psycopg
from kubernetes import config, dynamic
from kubernetes.dynamic.exceptions import NotFoundError
from prometheus_client.parser import text_string_to_metric_families

from shardwright.ledger.survey import take_survey
from shardwright.spec import API_VERSION
from tests.support import wait

PATIENCE = 240

_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "ShardedCluster": API_VERSION,
    "ShardMove": API_VERSION,
}


def until(condition, what, timeout=PATIENCE):
    return wait.until(condition, what, timeout, interval=0.5)


def name_of(item):
    return item["metadata"]["name"]


def uid_of(item):
    return item["metadata"]["uid"]


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    ready = any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def connect():
    return dynamic.DynamicClient(config.new_client_from_config())


class Namespace:
    def __init__(self, api, name):
        self.api = api
        self.name = name

    @classmethod
    @contextmanager
    def restricted(cls, api, prefix):
        """A new namespace that enforces the `restricted` Pod Security profile."""
        namespace = cls(api, f"{prefix}-{uuid.uuid4().hex[:6]}")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace.create("Namespace", namespace.name, labels)
        try:
            yield namespace
        finally:
            namespace.delete("Namespace", namespace.name)

    def _call(self, verb, kind, **arguments):
        resource = self.api.resources.get(api_version=_VERSIONS.get(kind, "v1"), kind=kind)
        response = getattr(self.api, verb)(resource, namespace=self.name, serialize=False, **arguments)
        return json.loads(response.data)

    def get(self, kind, name):
        try:
            return self._call("get", kind, name=name)
        except NotFoundError:
            return None

    def list(self, kind, labels=None):
        return self._call("get", kind, label_selector=labels)["items"]

    def names(self, kind, labels=None):
        return {name_of(item) for item in self.list(kind, labels)}

    def create(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels or {}}
        body = {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}
        return self._call("create", kind, body=body)

    def patch(self, kind, name, **fields):
        return self._call("patch", kind, name=name, body=fields, content_type="application/merge-patch+json")

    def delete(self, kind, name, **options):
        self._call("delete", kind, name=name, body={"propagationPolicy": "Background", **options})

    def kubectl(self, *arguments, check=True):
        command = ["kubectl", "--namespace", self.name, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0 or not check, result.stderr
        return result.stdout

    def log(self, pod, *options):
        return self.kubectl("logs", pod, *options, check=False)


class Operator:
    """The Deployment that `make up` installs."""

    NAME = "shardwright"

    def __init__(self, api):
        self.namespace = Namespace(api, "shardwright-system")

    def pods(self):
        return self.namespace.list("Pod", "app.kubernetes.io/component=operator")

    def holder(self):
        return self.namespace.get("Lease", self.NAME)["spec"].get("holderIdentity")

    def leader(self):
        def find():
            holder = self.holder()
            return next((pod for pod in self.pods() if name_of(pod) == holder and is_ready(pod)), None)

        return until(find, "an operator to hold the Lease")

    def scale(self, replicas):
        self.namespace.patch("Deployment", self.NAME, spec={"replicas": replicas})
        until(lambda: list(map(is_ready, self.pods())) == [True] * replicas, f"{replicas} operator pods")

    @contextmanager
    def scaled(self, replicas):
        try:
            self.scale(replicas)
            yield
        finally:
            self.scale(1)

    def wait_for_exit(self, pod):
        """The exit status of the container that was running when `pod` was read."""
        [running] = pod["status"]["containerStatuses"]

        def ending():
            [now] = self.namespace.get("Pod", name_of(pod))["status"]["containerStatuses"]
            ends = (now[when].get("terminated", {}) for when in ("state", "lastState"))
            return next((end for end in ends if end.get("containerID") == running["containerID"]), None)

        return until(ending, f"{name_of(pod)} to exit")["exitCode"]

    def http(self, path, pod=None):
        """The status and the text."""
        url = f"http://{(pod or self.leader())['status']['podIP']}:8080{path}"
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, pod=None, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.http("/metrics", pod)[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def log(self):
        return "".join(self.namespace.log(name_of(pod)) for pod in self.pods())


class Shop:
    """A ShardedCluster, and the ConfigMap of its migrations."""

    def __init__(self, namespace, name="shop"):
        self.namespace = namespace
        self.name = name
        self.selector = f"shardwright.dev/cluster={name}"

    def create(self, buckets, shards, instances, migrations=None, **more):
        if migrations is not None:
            self.namespace.create("ConfigMap", f"{self.name}-schema", data=migrations)
        spec = {
            "logicalShards": buckets,
            "key": {"column": "tenant_id"},
            "placement": {"shards": shards},
            "schema": {"migrations": [{"configMap": f"{self.name}-schema"}]},
            "postgres": {"instances": instances, "storage": {"size": "2Gi"}},
        }
        self.namespace.create("ShardedCluster", self.name, spec=spec | more)
        return self

    def edit(self, shards=None, **sections):
        placement = {"placement": {"shards": shards}} if shards else {}
        self.namespace.patch("ShardedCluster", self.name, spec=sections | placement)

    def set_migrations(self, files):
        """Adds or replaces files, and removes those set to None."""
        self.namespace.patch("ConfigMap", f"{self.name}-schema", data=files)

    @property
    def resource(self):
        return self.namespace.get("ShardedCluster", self.name)

    @property
    def status(self):
        return self.resource["status"]

    @property
    def counts(self):
        return {shard["name"]: shard["buckets"] for shard in self.status["shards"]}

    def condition(self, kind):
        """The condition, if it is about the present spec."""
        resource = self.resource
        conditions = resource.get("status", {}).get("conditions", ())
        current = (c for c in conditions if c["observedGeneration"] == resource["metadata"]["generation"])
        return next((c for c in current if c["type"] == kind), {})

    def wait_for(self, kind, status="True", reason=None, saying=""):
        def check():
            found = self.condition(kind)
            matches = found.get("status") == status and reason in (None, found["reason"])
            return found if matches and saying in found["message"] else None

        return until(check, f"{kind}={status} {reason or ''} {saying}")

    def settle(self, shards):
        """Brings the cluster to this many shards, with no way back open and no limits."""
        self.edit(shards, resharding={"rollbackWindow": "0s", "maxBytesPerSecond": None, "paused": False})
        self.wait_for("Ready")
        until(lambda: "wayBack" not in self.status and len(self.counts) == shards, "the way back to close")

    def events(self, reason=None):
        events = sorted(self.namespace.list("Event"), key=lambda e: int(e["metadata"]["resourceVersion"]))
        subject = {"kind": "ShardedCluster", "name": self.name}.items()
        return [e for e in events if subject <= e["involvedObject"].items() and reason in (None, e["reason"])]

    def wait_for_event(self, reason, saying=""):
        return until(lambda: [e for e in self.events(reason) if saying in e["message"]], f"Event {reason}")

    def moves(self):
        return self.namespace.list("ShardMove", self.selector)

    def pods(self, labels="app.kubernetes.io/component=postgres"):
        return self.namespace.list("Pod", f"{self.selector},{labels}")

    def primary(self, shard):
        return next(entry.get("primary") for entry in self.status["shards"] if entry["name"] == shard)

    def wait_for_standby(self, shard):
        """Returns the primary, once a standby could take over from it."""

        def primary():
            return next(
                (s["primary"] for s in self.status["shards"] if s["name"] == shard and s["synchronous"]), None
            )

        return until(primary, f"a synchronous standby of {shard}")

    def secret(self, suffix):
        data = self.namespace.get("Secret", f"{self.name}-{suffix}")["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    @property
    def uri(self):
        return self.secret("app")["shards-uri"]

    def conninfo(self, shard, login="admin"):
        host = f"{self.name}-{shard}.{self.namespace.name}.svc"
        return psycopg.conninfo.make_conninfo(self.secret(login)["shards-uri"], host=host, connect_timeout=20)

    def query(self, shard, statement, params=None, login="admin"):
        with psycopg.connect(self.conninfo(shard, login), autocommit=True) as conn:
            cursor = conn.execute(statement, params)
            return cursor.fetchall() if cursor.description is not None else None

    def try_query(self, shard, statement):
        """None while the shard does not answer."""
        with suppress(psycopg.OperationalError):
            return self.query(shard, statement)

    @property
    def map(self):
        """From the ledgers, and not from the operator's report."""
        return take_survey({shard: self.conninfo(shard) for shard in self.counts}).map

    def one_key_per_bucket(self):
        shard_map = self.map
        return {shard_map.bucket_of(key): key for key in range(2000, 0, -1)}

    def leftovers(self):
        """Slots, subscriptions, publications and schemas that no bucket needs."""
        query = """SELECT slot_name::text FROM pg_replication_slots WHERE slot_type = 'logical'
            UNION ALL SELECT subname FROM pg_subscription UNION ALL SELECT pubname FROM pg_publication
            UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^bucket_'
                AND right(nspname, 4) NOT IN (
                    SELECT to_char(id, 'FM0000') FROM shardwright.buckets WHERE state = 'active')"""
        return [(shard, name) for shard in self.counts for (name,) in self.query(shard, query)]

    def describe(self):
        lines = [json.dumps((self.resource or {}).get("status"), indent=1)]
        lines += [f"{e['lastTimestamp']} {e['reason']}: {e['message']}" for e in self.events()[-40:]]
        lines.append(self.namespace.kubectl("get", "pods,jobs,shardmoves", "--output=wide", check=False))
        for pod in self.namespace.list("Pod", self.selector):
            log = self.namespace.log(name_of(pod)).splitlines()
            # A ready server's own log is mostly refusals of moved buckets, which would drown Patroni's.
            telling = [line for line in log if not is_ready(pod) or re.match(r"\S+ \S+,\d+ ", line)]
            lines += [f"--- {name_of(pod)}", *telling[-25:]]
        return "\n".join(lines)
