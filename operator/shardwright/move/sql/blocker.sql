-- The oldest transaction that is in a bucket, or, with no bucket, that has written anywhere on the server.
SELECT a.pid, extract(epoch FROM clock_timestamp() - a.xact_start)::float AS age,
    coalesce(a.usename::text, a.backend_type) AS who
FROM pg_stat_activity a
WHERE a.pid <> pg_backend_pid() AND a.xact_start IS NOT NULL AND CASE
    WHEN %(bucket)s::integer IS NULL THEN a.backend_xid IS NOT NULL
    ELSE a.datname = current_database() AND a.pid IN (
        SELECT l.pid FROM pg_locks l WHERE l.granted AND (
            (l.locktype, l.classid, l.objid, l.objsubid) = ('advisory', shardwright.gate()::oid, %(bucket)s::integer::oid, 2)
            OR l.relation IN (SELECT oid FROM shardwright.relations(%(bucket)s::integer))
        )
    )
END
UNION ALL
SELECT NULL, extract(epoch FROM clock_timestamp() - prepared), owner FROM pg_prepared_xacts
ORDER BY age DESC LIMIT 1
