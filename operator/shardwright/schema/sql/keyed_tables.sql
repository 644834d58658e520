-- A bucket's tables whose key column fits the cluster's key, and which parts of the row check they have.
SELECT c.relname,
    EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = 'shardwright_key'),
    EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'shardwright_key')
FROM shardwright.relations(%(bucket)s) c
WHERE c.relkind = 'r' AND (
    SELECT a.atttypid = ANY (%(types)s::regtype[])
        AND NOT EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attname = %(key)s
)
ORDER BY c.relname
