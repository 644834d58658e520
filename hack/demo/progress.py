"""Shows what the operator reports, in status and in Events, until the cluster is ready."""

import time
from collections.abc import Callable

from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from hack.demo.kube import DemoError, Json, Namespace

PATIENCE_SECONDS = 900
# A passing fault can stall a cluster for a moment.
STALL_SECONDS = 90


def condition(cluster: Json, name: str) -> Json | None:
    """The condition, if it holds for the current spec."""
    status = cluster.get("status", {})
    if status.get("observedGeneration") != cluster["metadata"]["generation"]:
        return None
    return next((c for c in status.get("conditions", []) if (c["type"], c["status"]) == (name, "True")), None)


def shard_table(cluster: Json) -> Table:
    table = Table.grid(padding=(0, 2))
    for shard in cluster.get("status", {}).get("shards", []):
        buckets = shard.get("buckets", 0)
        pods = f"{shard.get('readyInstances', 0)}/{cluster['spec']['postgres']['instances']} pods"
        table.add_row(f"  {shard['name']}", pods, f"{buckets:2} buckets", Text("█" * buckets, "cyan"))
    return table


def move_table(moves: list[Json]) -> Table:
    table = Table.grid(padding=(0, 2))
    for move in moves:
        spec, status = move["spec"], move.get("status", {})
        table.add_row(
            f"  {spec['source']} → {spec['target']}",
            Text(status.get("phase", "Pending"), "yellow"),
            f"{status.get('bucketsMoved', 0)}/{len(spec['buckets'])} buckets",
            f"{decimal(status.get('bytesCopied', 0))} copied",
            Text(status.get("blocker") or ""),
        )
    return table


class Progress:
    def __init__(self, namespace: Namespace, console: Console) -> None:
        self._namespace, self._console = namespace, console
        self._shown: set[str | None] = set()
        self.moved: list[str] = []
        """The messages of the BucketMoved Events."""

    def show_events(self) -> None:
        for event in self._namespace.events("ShardedCluster"):
            if event.metadata.uid not in self._shown:
                self._shown.add(event.metadata.uid)
                self._console.print(
                    f"  {event.message}", style="yellow" if event.type == "Warning" else "dim"
                )
                if event.reason == "BucketMoved":
                    self.moved.append(event.message or "")

    def until_ready(self, footer: Callable[[], str] = str) -> None:
        started = unstalled = time.monotonic()
        spinner = Spinner("dots")
        with Live(console=self._console, transient=True) as live:
            while True:
                [cluster] = self._namespace.resources("shardedclusters")
                self.show_events()
                now, stalled = time.monotonic(), condition(cluster, "Stalled")
                shards, moves = shard_table(cluster), move_table(self._namespace.resources("shardmoves"))
                if condition(cluster, "Ready"):
                    break
                news = (stalled or condition(cluster, "Reconciling") or {}).get("message", "Waiting")
                spinner.update(text=Text(f"{now - started:.0f} s  {news}"))
                live.update(Group("", shards, moves, Text(footer(), "green"), spinner))
                if not stalled:
                    unstalled = now
                if now - unstalled > STALL_SECONDS or now - started > PATIENCE_SECONDS:
                    raise DemoError(f"the cluster did not become ready: {news}")
                time.sleep(1)
        self._console.print(Group("", shards, moves))
