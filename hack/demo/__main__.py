import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.progress import track
from rich.table import Table

from hack.demo.audit import Audit
from hack.demo.kube import DemoError, Json, Namespace
from hack.demo.progress import Progress
from hack.demo.shop import TENANTS, WRITERS, Shop
from shardwright import Cluster

EXAMPLE = Path(__file__).resolve().parents[2] / "manifests" / "examples" / "shop.yaml"
PAUSE = re.compile(r"paused ([\d.]+) ms")

console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 120)


def step(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def spread(milliseconds: list[float]) -> str:
    if not milliseconds:
        return "none measured"
    return f"median {statistics.median(milliseconds):.0f} ms, longest {max(milliseconds):,.0f} ms"


def found(audit: Audit) -> str:
    return f"{audit.expected - audit.missing:,} found, {audit.missing} missing, {audit.doubled} doubled"


def summary(shop: Shop, moves: list[Json], events: list[str], writes: Audit, history: Audit) -> Table:
    statuses = [move["status"] for move in moves]
    table = Table.grid(padding=(0, 3))
    for name, value in {
        "Buckets moved": f"{sum(status['bucketsMoved'] for status in statuses)}, in {len(moves)} moves",
        "Data copied": decimal(sum(status["bytesCopied"] for status in statuses)),
        "Pause of a bucket": spread([float(pause) for pause in PAUSE.findall("\n".join(events))]),
        "Time of a write": spread([seconds * 1000 for seconds in shop.latencies]),
        "Writes acknowledged": f"{writes.expected:,}: {found(writes)}",
        "Orders loaded before": f"{history.expected:,}: {found(history)}",
        "Errors seen by the shop": str(len(shop.errors)),
    }.items():
        table.add_row(f"  {name}", value)
    return table


def main() -> None:
    namespace, manifest = Namespace("demo"), EXAMPLE.read_text()
    progress = Progress(namespace, console)

    step("1. Create a shop on two shards: kubectl apply -f manifests/examples/shop.yaml")
    with console.status("Clearing the namespace demo"):
        namespace.recreate()
    namespace.apply(manifest)
    progress.until_ready()

    with Cluster(namespace.secret_value("shop-app", "shards-uri")) as cluster:
        shop = Shop(cluster)
        step(f"2. Load {len(TENANTS)} tenants' customers, products and orders")
        for tenant in track(TENANTS, " ", console=console):
            shop.load(tenant)

        step(f"3. Start {WRITERS} writers, change `shards: 2` to `shards: 4`, and apply the file again")
        with shop.taking_orders():
            started = time.monotonic()
            namespace.apply(manifest.replace("shards: 2", "shards: 4"))
            progress.until_ready(lambda: f"  {len(shop.acknowledged):,} writes, {len(shop.errors)} errors")
            elapsed = time.monotonic() - started

        step("4. Read every order back")
        orders = shop.read_orders()
        progress.show_events()

    writes, history = Audit.of(shop.acknowledged, orders), Audit.of(shop.loaded, orders)
    step(f"From 2 shards to 4 in {elapsed:.0f} s")
    console.print(summary(shop, namespace.resources("shardmoves"), progress.moved, writes, history))
    for error, count in Counter(map(repr, shop.errors)).most_common(3):
        console.print(f"  {count} times: {error}", style="yellow")
    if not (writes.passed and history.passed):
        raise DemoError("the orders that were read back are not those that were acknowledged")
    console.print("\nEvery acknowledged write is there, exactly once.", style="bold green")
    console.print("Look around with `hack/cluster run kubectl -n demo get shc,shardmoves,pods`.")
    console.print("`make down` ends the cluster.")


if __name__ == "__main__":
    try:
        main()
    except DemoError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: interrupted. Run `make demo` to start again, or `make down` to end the cluster.")
