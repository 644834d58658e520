"""Plain PostgreSQL servers on loopback, each in a directory of its own."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from tests.support.wait import until

PASSWORDS = {"postgres": "admin's pass word", "app": "app-secret", "app_owner": "owner-secret"}

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "fsync": "off",
    "shared_buffers": "32MB",
    "max_locks_per_transaction": 256,
    "max_prepared_transactions": 10,
    "max_replication_slots": 20,
    "max_wal_senders": 20,
    "max_worker_processes": 24,
    "max_logical_replication_workers": 16,
    "wal_retrieve_retry_interval": "100ms",
    "wal_keep_size": "64MB",
    "log_line_prefix": "%m [%p] %a ",
}

# PostgreSQL refuses to run as root.
AS_SERVER_USER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


def bin_dir():
    if chosen := os.environ.get("SHARDWRIGHT_TEST_PG_BIN"):
        return Path(chosen)
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    assert installed, "no PostgreSQL server found: run `make test`, or set SHARDWRIGHT_TEST_PG_BIN"
    return installed[-1].parent


def run_as_server(*command):
    result = subprocess.run(command, capture_output=True, text=True, cwd="/", **AS_SERVER_USER)
    assert result.returncode == 0, result.stderr


def give_to_server(path):
    if AS_SERVER_USER:
        shutil.chown(path, "postgres", "postgres")


def initdb(directory):
    password_file = directory.with_suffix(".password")
    password_file.write_text(PASSWORDS["postgres"])
    options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync", "-k"]
    run_as_server(bin_dir() / "initdb", "-D", directory, f"--pwfile={password_file}", *options)


@contextmanager
def server_directory():
    """Not under pytest's own temporary directory, which the server's user cannot enter."""
    directory = Path(tempfile.mkdtemp(prefix="shardwright-"))
    give_to_server(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def server_template():
    """A new data directory, for servers to copy."""
    os.environ["PATH"] = f"{bin_dir()}{os.pathsep}{os.environ['PATH']}"  # movers need this version's pg_dump
    with server_directory() as directory:
        initdb(directory / "template")
        yield directory / "template"


_handed_out = deque(maxlen=500)


def free_port():
    """Below the kernel's range for outgoing connections, so that none takes it while its server restarts."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    while True:
        port = random.SystemRandom().randrange(10_000 + worker % 16, 32_000, 16)  # no two workers meet
        with socket.socket() as probe:
            if port not in _handed_out and probe.connect_ex(("127.0.0.1", port)):
                _handed_out.append(port)
                return port


def conninfo(port, user="postgres", dbname="app"):
    return make_conninfo(host="127.0.0.1", port=port, user=user, password=PASSWORDS[user], dbname=dbname)


class Server:
    def __init__(self, directory, template, settings=None):
        run_as_server("cp", "-a", template, directory)
        self.directory = directory
        self.log = directory.with_suffix(".log")
        self.port = free_port()
        self.settings = SETTINGS | (settings or {})
        self.process = None
        self._frozen = []

    def start(self):
        options = [f"--{name}={value}" for name, value in (self.settings | {"port": self.port}).items()]
        with self.log.open("a") as log:
            command = [bin_dir() / "postgres", "-D", self.directory, *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **AS_SERVER_USER)
        until(self._answers, f"the server in {self.directory}")
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()[-2000:]
        try:
            return self.query("SELECT true")
        except psycopg.OperationalError:
            return False

    def stop(self, how=signal.SIGQUIT):
        """By default at once, as in a crash."""
        if self.process:
            self.process.send_signal(how)
            while self._frozen:
                os.kill(self._frozen.pop(), signal.SIGKILL)
            self.process.wait(60)
            self.process = None

    def query(self, statement, params=None):
        with psycopg.connect(conninfo(self.port, dbname="postgres"), autocommit=True) as conn:
            cursor = conn.execute(statement, params)
            return cursor.fetchall() if cursor.description else None

    def set(self, name, value):
        self.query(psycopg.sql.SQL("ALTER SYSTEM SET {} = {}").format(psycopg.sql.Identifier(name), value))
        self.query("SELECT pg_reload_conf()")
        until(lambda: self.query("SELECT current_setting(%s)", [name]) == [(value,)], f"{name} = {value}")

    def starve_standby(self):
        """Nothing more reaches the standby, and neither server knows."""
        [(sender,)] = until(
            lambda: self.query("SELECT pid FROM pg_stat_replication WHERE sync_state = 'sync'")
        )
        os.kill(sender, signal.SIGSTOP)
        self._frozen.append(sender)

    def feed_standby(self):
        while self._frozen:
            os.kill(self._frozen.pop(), signal.SIGCONT)

    def add_standby(self, directory):
        """Starts a copy of this server as its synchronous standby."""
        backup = [bin_dir() / "pg_basebackup", "-d", conninfo(self.port) + " application_name=standby"]
        staging = directory.with_suffix(".backup")
        run_as_server(*backup, "-D", staging, "-R", "--checkpoint=fast", "--no-sync", "--no-manifest")
        standby = Server(directory, staging, self.settings).start()
        shutil.rmtree(staging)
        self.set("synchronous_standby_names", "standby")
        until(
            lambda: self.query("SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'"),
            "the standby",
        )
        return standby

    def promote(self, port):
        """Takes over a dead primary's port, as a Service would make it seem."""
        self.query("SELECT pg_promote(false)")
        until(lambda: self.query("SELECT NOT pg_is_in_recovery()")[0][0], "promotion")
        self.set("synchronous_standby_names", "")
        self.stop(signal.SIGINT)
        self.port = port
        self.start()
