-- The application owns nothing. The owner role owns tables, but never a bucket's schema.
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA shardwright FROM PUBLIC;
GRANT USAGE ON SCHEMA shardwright TO PUBLIC;
GRANT SELECT ON shardwright.identity, shardwright.shards, shardwright.buckets TO PUBLIC;
GRANT EXECUTE ON FUNCTION
    shardwright.gate, shardwright.schema_name, shardwright.enter, shardwright.directory,
    shardwright.refuse_key_change, shardwright.handover_token, shardwright.activate
TO PUBLIC;

GRANT USAGE, CREATE ON SCHEMA public TO app_owner;
ALTER DEFAULT PRIVILEGES FOR ROLE app_owner GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO app;
ALTER DEFAULT PRIVILEGES FOR ROLE app_owner GRANT USAGE, SELECT ON SEQUENCES TO app;
