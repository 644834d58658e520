"""From a key to its bucket, and from a bucket to the shard that owns it. No I/O."""

from shardwright.keys.key import InvalidKeyError, Key, KeySpec, KeyType
from shardwright.keys.map import BucketRow, BucketState, Handover, ShardMap, schema_name
from shardwright.keys.rule import Rule

__all__ = [
    "BucketRow",
    "BucketState",
    "Handover",
    "InvalidKeyError",
    "Key",
    "KeySpec",
    "KeyType",
    "Rule",
    "ShardMap",
    "schema_name",
]
