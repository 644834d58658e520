-- Runs what the pause will run, as far as that stops nobody, so that it is compiled and planned by then.
SAVEPOINT rehearsal;
SELECT shardwright.require_wanted(%(move)s);
ROLLBACK TO rehearsal;
RELEASE rehearsal;
SELECT shardwright.lock_tables(%(bucket)s, 'SHARE UPDATE EXCLUSIVE');
SELECT shardwright.sequences(%(bucket)s, false);
