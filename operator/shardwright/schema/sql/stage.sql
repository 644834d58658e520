-- The one bucket of a scratch database. No real bucket has its name, so a file that names one fails here.
INSERT INTO shardwright.buckets (id, "group", state, epoch, modulus, remainder, first_id, last_id)
VALUES (999999, 'main', 'active', 1, 1, 0, (1::bigint << 36) + 1, 1::bigint << 37);
CREATE SCHEMA bucket_999999;
GRANT USAGE, CREATE ON SCHEMA bucket_999999, public TO app_owner;
