"""`make bench`: measures each target beside its peer, and writes the tables of docs/performance.md."""

import click

from tests.bench import bulk, pauses, reshard
from tests.bench.report import publish
from tests.support.fleet import fleets
from tests.support.servers import server_template

BENCHMARKS = {"copy": bulk.run, "pause": pauses.run, "reshard": reshard.run, "tenfold": bulk.run_tenfold}
FULL_SIZE = 1000


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--megabytes", default=FULL_SIZE, help="Size of the rows. Only a full-size run writes the docs."
)
def main(names, megabytes):
    with server_template() as template:
        for name in names or BENCHMARKS:
            with fleets(template, shows_logs=False) as make_fleet:
                rows = []
                for row in BENCHMARKS[name](make_fleet, megabytes):
                    print(row, flush=True)
                    rows.append(row)
            if megabytes == FULL_SIZE:
                publish(name, rows)


if __name__ == "__main__":
    main()
