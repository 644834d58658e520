"""`make demo`: takes the shop example from two shards to four while it is being written to."""
