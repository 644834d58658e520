"""The tables and functions in schema `shardwright` on every shard, and the code that reads and writes them."""
