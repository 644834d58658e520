"""`shardwright plan`: what applying a manifest would move."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import IO, Any

import click

from shardwright.cli.manifests import Manifest, earlier_version, read_manifests, refusals
from shardwright.placement import Plan, first_layout, plan, shard_names


@dataclass(frozen=True)
class Preview:
    manifest: Manifest
    old_shards: int | None
    before: Counter[str]
    plan: Plan

    def counts(self) -> list[tuple[str, int, int]]:
        """Each shard, with its buckets before and after."""
        after = Counter(self.plan.after.values())
        names = shard_names(max(self.old_shards or 0, self.manifest.cluster.spec.placement.shards))
        return [(name, self.before[name], after[name]) for name in names]


@click.command("plan")
@click.option(
    "-f",
    "--filename",
    "new_file",
    type=click.File("rb"),
    required=True,
    help="YAML with the clusters as they should be, or - for standard input.",
)
@click.option(
    "--from",
    "old_file",
    type=click.File("rb"),
    help="YAML with the clusters as they are. Without it, they are taken to be new.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"], case_sensitive=False), default="text")
def command(new_file: IO[bytes], old_file: IO[bytes] | None, output: str) -> None:
    """Show which buckets a change would move.

    This works offline, and assumes that the moves for the old file have finished.
    """
    if new_file is old_file is sys.stdin.buffer:
        raise click.UsageError("only one of -f and --from can be standard input")
    news = read_manifests(new_file)
    olds = read_manifests(old_file) if old_file else []
    pairs = [(earlier_version(new, olds), new) for new in news]
    if olds and not any(old for old, _ in pairs):
        raise click.ClickException(
            f"the files have no cluster in common (-f has {_titles(news)}; --from has {_titles(olds)}): "
            "give it the same name and namespace in both, or leave out --from for a new cluster"
        )
    previews = [_preview(old, new) for old, new in pairs]
    if output == "json":
        click.echo(json.dumps({"clusters": [_as_json(preview) for preview in previews]}, indent=2))
    else:
        click.echo("\n\n".join("\n".join(_as_lines(preview)) for preview in previews))


def _titles(manifests: list[Manifest]) -> str:
    return ", ".join(manifest.title for manifest in manifests)


def _preview(old: Manifest | None, new: Manifest) -> Preview:
    spec, old_spec = new.cluster.spec, (old or new).cluster.spec
    if refused := list(refusals(old_spec, spec)):
        raise click.ClickException("\n  ".join([f"the change to {new.title} would be refused:", *refused]))
    layout = dict(enumerate(first_layout(old_spec.logical_shards, shard_names(old_spec.placement.shards))))
    return Preview(
        manifest=new,
        old_shards=old_spec.placement.shards if old else None,
        before=Counter(layout.values() if old else ()),
        plan=plan(layout, shard_names(spec.placement.shards)),
    )


def _as_json(preview: Preview) -> dict[str, Any]:
    cluster = preview.manifest.cluster
    return {
        "name": cluster.name,
        "namespace": preview.manifest.namespace,
        "new": preview.old_shards is None,
        "id": preview.plan.id,
        "buckets": cluster.spec.logical_shards,
        "bucketsToMove": preview.plan.moved,
        "shards": [{"name": name, "before": was, "after": now} for name, was, now in preview.counts()],
        "transfers": [asdict(transfer) for transfer in preview.plan.transfers],
    }


def _as_lines(preview: Preview) -> Iterator[str]:
    title, spec, result = preview.manifest.title, preview.manifest.cluster.spec, preview.plan
    shards, buckets = _counted(spec.placement.shards, "shard"), _counted(spec.logical_shards, "bucket")
    if preview.old_shards is None:
        yield f"{title}: a new cluster of {buckets} on {shards}; nothing moves"
    elif not result.transfers:
        yield f"{title}: {buckets} on {shards}, as before; nothing moves"
    else:
        change = f"{preview.old_shards} -> {shards}"
        yield f"{title}: {change} moves {result.moved} of {buckets} (plan {result.id})"
        moves = [(t.source, t.target, len(t.buckets), _runs(t.buckets)) for t in result.transfers]
        yield from _table(("FROM", "TO", "COUNT", "BUCKETS"), moves)
    yield from _table(("SHARD", "BEFORE", "AFTER"), preview.counts())


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _runs(buckets: Sequence[int]) -> str:
    """Such as 3,8-11."""
    runs = [[b for _, b in run] for _, run in groupby(enumerate(buckets), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for row in cells:
        yield "".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
