-- Runs what the pause will run, so that it is compiled by then. Opening a bucket empties the plan cache, so goes first.
SAVEPOINT rehearsal;
SELECT shardwright.open_bucket(%(bucket)s, %(epoch)s, %(token)s), shardwright.record_flip(%(bucket)s);
ROLLBACK TO rehearsal;
RELEASE rehearsal;
SELECT shardwright.set_sequences('[]'), shardwright.sequences(%(bucket)s, false), shardwright.confirmed('0');
SELECT shardwright.await_marker(%(stream)s, 0, '0'), shardwright.start_clock(%(bucket)s);
