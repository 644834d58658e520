"""Things that go wrong on the local cluster. Each is undone on leaving its block."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.kube import name_of, until

PGDATA = "/var/lib/postgresql/data/pgdata"
_API_PORT = "6443"


def kill_primary(shop, shard):
    """With no clean shutdown, so the standby has only what synchronous commits gave it. Waits for its heir."""
    old = shop.wait_for_standby(shard)
    shop.namespace.kubectl("exec", old, "--", "pg_ctl", "stop", "--mode=immediate", "--pgdata", PGDATA)
    shop.namespace.delete("Pod", old, gracePeriodSeconds=0)
    until(lambda: shop.primary(shard) not in (None, old), f"a new primary of {shard}")
    return old


def patronictl(shop, shard, *arguments):
    return shop.namespace.kubectl("exec", shop.primary(shard), "--", "patronictl", *arguments)


def switch_over(shop, shard):
    old = shop.wait_for_standby(shard)
    patronictl(shop, shard, "switchover", "--force")
    until(lambda: shop.primary(shard) not in (None, old), f"a new primary of {shard}")
    return old


@contextmanager
def api_unreachable(pods):
    """Drops these pods' packets to the API server, and no others."""
    cluster = Path(os.environ["KUBECONFIG"]).with_name("pid").read_text().strip()
    ours, theirs = (Path(f"/proc/{pid}/ns/net").readlink() for pid in ("self", cluster))
    assert ours == theirs, "this changes firewall rules, so it must run under `hack/cluster run`"
    with ExitStack() as undo:
        for pod in pods:
            rule = ["INPUT", "-s", pod["status"]["podIP"], "-p", "tcp", "--dport", _API_PORT, "-j", "DROP"]
            subprocess.run(["iptables", "--wait", "-I", *rule], check=True)
            undo.callback(subprocess.run, ["iptables", "--wait", "-D", *rule], check=True)
        yield


@contextmanager
def frozen(operator_pod):
    """Signals from outside, as a container's first process ignores those from within."""
    candidates = subprocess.check_output(["pgrep", "--full", "bin/shardwright operator"], text=True).split()
    [pid] = [
        int(pid)
        for pid in candidates
        if Path(f"/proc/{pid}/root/etc/hostname").read_text().strip() == name_of(operator_pod)
    ]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
