"""`shardwright operator`."""

import asyncio
import logging
import os
import socket
import time

import click


@click.command(name="operator")
@click.option("--namespace", help="Manage only this namespace. Without it, all of them.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8080,
    show_default=True,
    help="Port of /metrics, /healthz and /readyz.",
)
@click.option(
    "--mover-image",
    envvar="SHARDWRIGHT_MOVER_IMAGE",
    show_envvar=True,
    required=True,
    help="Image of the movers' Jobs: the operator's own.",
)
@click.option(
    "--postgres-image",
    envvar="SHARDWRIGHT_POSTGRES_IMAGE",
    show_envvar=True,
    required=True,
    help="Default for spec.postgres.image.",
)
@click.option(
    "--lease-namespace",
    envvar="POD_NAMESPACE",
    show_envvar=True,
    required=True,
    help="Namespace of the Lease that the replicas share.",
)
def command(
    namespace: str | None, port: int, mover_image: str, postgres_image: str, lease_namespace: str
) -> None:
    """Run the operator."""
    # Here, so that `shardwright --help` need not load Kubernetes' libraries.
    from kubernetes.aio.config import ConfigException

    from shardwright.controller import process
    from shardwright.controller.context import Images
    from shardwright.controller.redaction import RedactingFormatter

    formatter = RedactingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("shardwright").setLevel(logging.INFO)

    identity = os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}"
    settings = process.Settings(
        Images(mover_image, postgres_image), namespace, lease_namespace, identity, port
    )
    try:
        status = asyncio.new_event_loop().run_until_complete(process.run(settings))
    except ConfigException as error:
        raise click.ClickException(f"{error} Run this in a pod, or set KUBECONFIG.") from None
    except Exception:
        logging.exception("The operator cannot go on")
        status = 1
    # A normal exit would wait for threads that are still talking to a database, without the Lease.
    os._exit(status)
