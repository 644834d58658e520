"""From a bucket to the shard that should own it, and the moves that take it there. No I/O."""

from shardwright.placement.balanced import first_layout, plan
from shardwright.placement.model import Plan, Transfer, shard_names

__all__ = ["Plan", "Transfer", "first_layout", "plan", "shard_names"]
