"""`shardwright move`: what a ShardMove's Job runs."""

import logging
import os
import signal

import click
import psycopg
from psycopg.conninfo import conninfo_to_dict

from shardwright.move.mover import carry_out_move


def _conninfo(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    try:
        has_password = "password" in conninfo_to_dict(value)
    except psycopg.ProgrammingError:
        raise click.BadParameter(
            "expected a connection string, such as 'host=db user=postgres dbname=app'"
        ) from None
    if has_password:
        raise click.BadParameter("others can read a command line: put the password in PGPASSWORD")
    return value


@click.command("move")
@click.argument("move_id")
@click.option("--source", required=True, callback=_conninfo, help="Connection string of the buckets' shard.")
@click.option(
    "--target", required=True, callback=_conninfo, help="Connection string of the shard they go to."
)
def command(move_id: str, source: str, target: str) -> None:
    """Carry out a move that the operator has ordered.

    It tries until the move is done or cancelled, and may be killed at any moment.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # As a container's first process it would otherwise ignore the signal. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    for step in carry_out_move(move_id, source, target):
        logging.debug("finished step %s", step)
    logging.info("Move %s is no longer open", move_id)
