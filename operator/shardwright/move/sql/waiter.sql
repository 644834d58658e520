-- A statement that has queued behind these sessions for a while. All that want its table queue behind it.
SELECT a.pid FROM pg_stat_activity a
WHERE CASE WHEN a.wait_event_type = 'Lock' AND a.wait_event = 'relation' THEN
    pg_blocking_pids(a.pid) && %s::integer[] AND EXISTS (
        SELECT FROM pg_locks l WHERE l.pid = a.pid AND l.waitstart < clock_timestamp() - interval '2s'
    )
END
LIMIT 1
