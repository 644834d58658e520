"""Moving buckets between shards: which moves to order, and how a mover carries one out."""
