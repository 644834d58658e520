"""The cluster's Secrets, and the two facts that the admin's Secret remembers outside the volumes."""

import asyncio
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID, uuid4

from shardwright.controller import kube
from shardwright.controller.context import Pass
from shardwright.controller.findings import listing
from shardwright.controller.kube import name_of
from shardwright.controller.redaction import conceal
from shardwright.workloads import (
    CredentialsError,
    Manifest,
    missing_secrets,
    names,
    secret_names,
    secret_value,
)

_CLUSTER_ID = "cluster-id"
_FOUNDED = "founded"


@dataclass(frozen=True)
class Credentials:
    cluster_id: UUID
    founded: bool
    """The cluster has had buckets, so none may ever be made again."""
    passwords: dict[str, str]
    """By role."""
    admin_secret: Manifest


async def ensure(run: Pass, shards: Iterable[str]) -> Credentials:
    """Creates the Secrets that are missing. Raises CredentialsError if new ones would not fit the data."""
    cluster, shards = run.cluster, list(shards)
    wanted = secret_names(cluster, shards)
    found = await asyncio.gather(
        *(run.kube.cached_get(kube.SECRET, cluster.namespace, name) for name in wanted)
    )
    secrets = {name_of(secret): secret for secret in found if secret}

    lost = [name for name in secret_names(cluster, []) if name not in secrets]
    if lost and await claims_of(run):
        raise CredentialsError(
            f"Secret {listing(lost)} is gone, and new credentials would not match the existing volumes. "
            "Restore it; or, to start afresh, delete the resource and all its claims and Secrets."
        )
    for login in secrets.keys() & {names.app_secret(cluster), names.owner_secret(cluster)}:
        secret_value(secrets[login], "shards-uri")  # other operators' Secrets have these names too
    if len(secrets) < len(wanted):
        for secret in await run.in_thread(missing_secrets, cluster, shards, secrets):
            secrets[name_of(secret)] = await run.kube.create(kube.SECRET, secret)
            run.log.info("Created Secret %s", name_of(secret))

    admin, patroni = secrets[names.admin_secret(cluster)], secrets[names.patroni_secret(cluster)]
    passwords = {
        names.ADMIN_ROLE: secret_value(admin, "password"),
        names.OWNER_ROLE: secret_value(secrets[names.owner_secret(cluster)], "password"),
        names.APP_ROLE: secret_value(secrets[names.app_secret(cluster)], "password"),
        names.PATRONI_USER: secret_value(patroni, "password"),
        names.REPLICATION_ROLE: secret_value(patroni, "replication-password"),
    }
    conceal(passwords.values())
    _save_authority(run, secret_value(admin, "ca.crt"))
    if _CLUSTER_ID not in admin["data"]:
        admin = await _add_key(run, admin, _CLUSTER_ID, str(uuid4()))
    return Credentials(_cluster_id(admin), _FOUNDED in admin["data"], passwords, admin)


async def mark_founded(run: Pass, credentials: Credentials) -> None:
    await _add_key(run, credentials.admin_secret, _FOUNDED, "true")


async def claims_of(run: Pass, shard: str | None = None) -> list[str]:
    """Found by name, as a StatefulSet finds them: one that was restored may have no labels."""
    claims = await run.kube.list(kube.CLAIM, run.cluster.namespace)
    return [name for name in claims if names.is_claim(run.cluster, name, shard)]


def _cluster_id(admin: Manifest) -> UUID:
    try:
        return UUID(secret_value(admin, _CLUSTER_ID).strip())
    except ValueError:
        raise CredentialsError(
            f"{_CLUSTER_ID} in Secret {name_of(admin)} is not a UUID: restore it"
        ) from None


def _save_authority(run: Pass, certificate: str) -> None:
    """libpq reads a CA only from a file."""
    path = run.memory.ca_file
    if not path.exists() or path.read_text() != certificate:
        path.write_text(certificate)


async def _add_key(run: Pass, secret: Manifest, key: str, value: str) -> Manifest:
    unchanged = {"resourceVersion": secret["metadata"]["resourceVersion"]}
    patch = {"metadata": unchanged, "data": {key: b64encode(value.encode()).decode()}}
    return await run.kube.patch(kube.SECRET, secret, patch)
