"""Applying a user's migrations, written as for one ordinary database, to every bucket.

Every function takes `conninfos`: each shard's name, and the admin's connection string for its database. They
block, and raise nothing but SchemaError.
"""

from shardwright.schema.errors import SchemaError
from shardwright.schema.model import Migrated, Migration, Pending
from shardwright.schema.rollout import migrate, pending, prepare_shards

__all__ = ["Migrated", "Migration", "Pending", "SchemaError", "migrate", "pending", "prepare_shards"]
