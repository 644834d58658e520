"""The Secrets. Each is made once and never changed or deleted, since the volumes depend on them."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping

from shardwright.spec import ShardedCluster
from shardwright.workloads import names
from shardwright.workloads.certificates import KeyPair, new_authority, new_server_certificate
from shardwright.workloads.objects import Manifest, kept_metadata


class CredentialsError(Exception):
    """The Secrets that exist cannot be completed. The message says what to do."""


def secret_names(cluster: ShardedCluster, shards: Iterable[str]) -> list[str]:
    return [
        names.ca_secret(cluster),
        names.patroni_secret(cluster),
        *_roles(cluster),
        *(names.tls_secret(cluster, shard) for shard in shards),
    ]


def secret_value(secret: Manifest, key: str) -> str:
    if key not in secret.get("data", {}):
        raise CredentialsError(
            f"Secret {secret['metadata']['name']} has no {key}: restore it, or, if it belongs to "
            "something else, give the ShardedCluster another name"
        )
    return b64decode(secret["data"][key]).decode()


def missing_secrets(
    cluster: ShardedCluster, shards: Iterable[str], existing: Mapping[str, Manifest]
) -> list[Manifest]:
    """New Secrets for those of `secret_names` that are not in `existing`.

    Create them in order, never by apply, and stop at the first failure: the later ones depend on the CA.
    """
    shards = list(shards)
    wanted = secret_names(cluster, shards)
    present = [name for name in wanted if name in existing]
    if present == wanted:
        return []

    ca_name = names.ca_secret(cluster)
    if ca_name in existing:
        authority = KeyPair(*(secret_value(existing[ca_name], key) for key in ("ca.crt", "ca.key")))
    elif present:
        raise CredentialsError(
            f"Secret {present[0]} exists but {ca_name} does not, and a new CA would not be trusted: restore "
            f"{ca_name}, or, if {present[0]} belongs to something else, give the ShardedCluster another name"
        )
    else:
        authority = new_authority(cluster.name)

    contents = {
        ca_name: {"ca.crt": authority.certificate, "ca.key": authority.key},
        names.patroni_secret(cluster): {
            "username": names.PATRONI_USER,
            "password": _new_password(),
            "replication-password": _new_password(),
        },
        **{name: _login(cluster, role, authority) for name, role in _roles(cluster).items()},
        **{
            names.tls_secret(cluster, shard): _server_identity(cluster, shard, authority)
            for shard in shards
            if names.tls_secret(cluster, shard) not in existing
        },
    }
    return [_secret(cluster, name, data) for name, data in contents.items() if name not in existing]


def _roles(cluster: ShardedCluster) -> dict[str, str]:
    return {
        names.admin_secret(cluster): names.ADMIN_ROLE,
        names.owner_secret(cluster): names.OWNER_ROLE,
        names.app_secret(cluster): names.APP_ROLE,
    }


def _new_password() -> str:
    return secrets.token_hex(24)  # needs no quoting anywhere


def _login(cluster: ShardedCluster, role: str, authority: KeyPair) -> dict[str, str]:
    password = _new_password()
    address = f"{names.shards_host(cluster)}:{names.POSTGRES_PORT}/{names.DATABASE}"
    return {
        "username": role,
        "password": password,
        "dbname": names.DATABASE,
        "ca.crt": authority.certificate,
        # Channel binding authenticates the server through the password, so no CA file is needed.
        "shards-uri": f"postgresql://{role}:{password}@{address}?sslmode=require&channel_binding=require",
    }


def _server_identity(cluster: ShardedCluster, shard: str, authority: KeyPair) -> dict[str, str]:
    namespace = cluster.namespace
    hosts = [
        service + suffix
        for service in (names.shard_object(cluster, shard), names.shards_service(cluster))
        for suffix in ("", f".{namespace}", f".{namespace}.svc", f".{namespace}.svc.cluster.local")
    ]
    pair = new_server_certificate(authority, names.shard_object(cluster, shard), hosts)
    return {"tls.crt": pair.certificate, "tls.key": pair.key, "ca.crt": authority.certificate}


def _secret(cluster: ShardedCluster, name: str, data: dict[str, str]) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": kept_metadata(cluster, name, names.cluster_labels(cluster)),
        "type": "kubernetes.io/tls" if "tls.key" in data else "Opaque",
        "data": {key: b64encode(value.encode()).decode() for key, value in data.items()},
    }
