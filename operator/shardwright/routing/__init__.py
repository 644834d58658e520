"""Finding a bucket's shard while buckets move and shards come and go. For the client and the router."""
