"""Configuration of Patroni and, through it, of PostgreSQL."""

import shlex
from typing import Any

from shardwright.spec import ShardedCluster
from shardwright.workloads import names

VOLUME_DIRECTORY = "/var/lib/postgresql/data"
SOCKET_DIRECTORY = "/var/run/postgresql"
CONFIG_DIRECTORY = "/etc/shardwright/patroni"
CONFIG_FILE = "patroni.yaml"
LOOP_SECONDS = 3

_CERTIFICATE_FILE = f"{names.TLS_DIRECTORY}/tls.crt"
_KEY_FILE = f"{names.TLS_DIRECTORY}/tls.key"

# The admin's statements can hold passwords: CREATE SUBSCRIPTION does.
_UNLOGGED_ADMIN = (
    f"ALTER ROLE {names.ADMIN_ROLE} SET log_min_error_statement = panic;"
    f"ALTER ROLE {names.ADMIN_ROLE} SET log_min_duration_statement = -1;"
    f"ALTER ROLE {names.ADMIN_ROLE} SET log_statement = none"
)

# spec.postgres.parameters refuses all of these.
REQUIRED_PARAMETERS: dict[str, int | str] = {
    "wal_level": "logical",
    "synchronous_commit": "on",
    "password_encryption": "scram-sha-256",
    "ssl": "on",
    "ssl_cert_file": _CERTIFICATE_FILE,
    "ssl_key_file": _KEY_FILE,
    "unix_socket_directories": SOCKET_DIRECTORY,
    # On from the start, because turning either on takes a restart.
    "archive_mode": "on",
    "archive_command": "/bin/true",
    "max_prepared_transactions": 200,
    "max_replication_slots": 64,
    "max_wal_senders": 64,
    "max_logical_replication_workers": 32,
    "max_worker_processes": 48,
    # New in PostgreSQL 18. Patroni leaves it out for older servers.
    "max_active_replication_origins": 64,
    "wal_retrieve_retry_interval": "1s",
}


def postgres_parameters(cluster: ShardedCluster) -> dict[str, int | str]:
    postgres = cluster.spec.postgres
    volume_mb = postgres.storage.size_bytes // 2**20
    defaults: dict[str, int | str] = {
        "max_connections": 200,
        "max_locks_per_transaction": 512,
        # A stalled move loses its slot long before the volume fills.
        "max_slot_wal_keep_size": f"{volume_mb // 4}MB",
        "max_wal_size": f"{min(volume_mb // 8, 16384)}MB",
        "min_wal_size": f"{min(volume_mb // 8, 80)}MB",
        "wal_keep_size": f"{min(volume_mb // 8, 128)}MB",
    }
    chosen = {name.lower(): value for name, value in postgres.parameters.items()}
    return defaults | chosen | REQUIRED_PARAMETERS


def dynamic_configuration(cluster: ShardedCluster) -> dict[str, Any]:
    """What a shard's members share through its `-config` ConfigMap, and follow without a new pod."""
    return {
        "ttl": 30,
        "loop_wait": LOOP_SECONDS,
        "retry_timeout": 13,  # with less, a slow API server can demote a healthy primary
        # Fail over at once when PostgreSQL crashes, if a standby can take over.
        "primary_start_timeout": 0,
        # Not strict: a primary with no standby goes on alone, having first recorded that none may follow it.
        "synchronous_mode": True,
        "synchronous_mode_strict": False,
        "failsafe_mode": True,
        # Patroni would drop a move's slot, which is idle during the copy.
        "ignore_slots": [{"type": "logical", "plugin": "pgoutput"}],
        "postgresql": {
            "use_pg_rewind": True,
            "use_slots": True,
            "remove_data_directory_on_rewind_failure": True,
            "parameters": postgres_parameters(cluster),
        },
    }


def static_configuration(cluster: ShardedCluster) -> dict[str, Any]:
    """The file that every pod starts from. Names, addresses and passwords come from its environment."""
    # Members reach each other by pod address, which no certificate names, so they check only the CA.
    between_members = {"sslmode": "verify-ca", "sslrootcert": names.CA_FILE}
    identity = {"certfile": _CERTIFICATE_FILE, "keyfile": _KEY_FILE}
    return {
        "log": {"deduplicate_heartbeat_logs": True},
        "kubernetes": {"role_label": names.ROLE_LABEL, "scope_label": names.SCOPE_LABEL},
        "restapi": {"listen": f"*:{names.PATRONI_PORT}", **identity},
        # With a certfile, `insecure` still checks the CA and skips only the host name.
        "ctl": {"cacert": names.CA_FILE, "insecure": True, **identity},
        "bootstrap": {
            "dcs": dynamic_configuration(cluster),
            "initdb": [{"encoding": "UTF8"}, {"locale": "C.UTF-8"}, "data-checksums"],
            "post_bootstrap": shlex.join(["psql", "--no-psqlrc", "--command", _UNLOGGED_ADMIN]),
        },
        "postgresql": {
            "listen": f"*:{names.POSTGRES_PORT}",
            "data_dir": f"{VOLUME_DIRECTORY}/pgdata",
            "pgpass": "/tmp/pgpass",
            "use_unix_socket": True,
            "use_unix_socket_repl": True,
            "basebackup": {"checkpoint": "fast"},
            "authentication": {
                "superuser": {"username": names.ADMIN_ROLE, **between_members},
                "replication": {"username": names.REPLICATION_ROLE, **between_members},
            },
            "pg_hba": [
                f"local all {names.ADMIN_ROLE} peer",
                f"local replication {names.REPLICATION_ROLE} scram-sha-256",
                f"hostssl replication {names.REPLICATION_ROLE} all scram-sha-256",
                "hostssl all all all scram-sha-256",
            ],
        },
        "watchdog": {"mode": "off"},
    }
