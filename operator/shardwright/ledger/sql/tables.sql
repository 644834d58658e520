-- Format 1 of the ledger. Every shard holds these tables; together they are the truth about the cluster.
CREATE SCHEMA shardwright;

CREATE TABLE shardwright.identity (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format_version integer NOT NULL,
    cluster_id uuid NOT NULL,
    shard text NOT NULL,
    key_column text NOT NULL,
    key_type text NOT NULL,
    key_strategy text NOT NULL
);

-- Filled on the home shard alone. Once it is complete, no bucket is ever again made from nothing.
CREATE TABLE shardwright.founding (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    layout text[] NOT NULL, -- the shard of each first bucket, in order of id
    completed_at timestamptz
);

CREATE TABLE shardwright.shards (
    name text PRIMARY KEY,
    "group" text NOT NULL,
    host text NOT NULL,
    port integer NOT NULL,
    replicated boolean NOT NULL, -- meant to have a synchronous standby
    capacity_bytes bigint
);

-- This shard's end of a pair of streams, which keep a second copy of some buckets on one other shard.
CREATE TABLE shardwright.links (
    id text PRIMARY KEY CHECK (id ~ '^[0-9a-f]{12}$'),
    move text NOT NULL,
    peer text NOT NULL,
    origin boolean NOT NULL, -- the buckets were copied from here
    state text NOT NULL CHECK (state IN ('copying', 'streaming', 'closing')),
    timeline bigint NOT NULL,
    projected_bytes bigint NOT NULL DEFAULT 0, -- of data on this server, once the copy is done
    digests jsonb NOT NULL DEFAULT '{}', -- of each bucket's definitions, as they were at the copy
    flipped_at timestamptz
);

CREATE TABLE shardwright.buckets (
    id integer PRIMARY KEY CHECK (id >= 0),
    "group" text NOT NULL,
    state text NOT NULL CHECK (state IN ('incoming', 'ready', 'active', 'retired')),
    epoch bigint NOT NULL,
    peer text,
    successors integer[] NOT NULL DEFAULT '{}',
    -- The rule: a hash remainder, listed keys, or else a range; less the excluded keys.
    modulus integer CHECK (modulus > 0),
    remainder integer CHECK (remainder >= 0 AND remainder < modulus),
    keys text[],
    lower text,
    upper text,
    excluded text[] NOT NULL DEFAULT '{}',
    -- The block that the bucket's 64-bit sequences draw from.
    first_id bigint NOT NULL,
    last_id bigint NOT NULL CHECK (last_id > first_id AND last_id < 9007199254740992),
    schema_steps integer NOT NULL DEFAULT 0,
    own_identities jsonb NOT NULL DEFAULT '{}', -- of the tables that a move has lent a replica identity
    link text REFERENCES shardwright.links,
    CHECK ((modulus IS NULL) = (remainder IS NULL)),
    CHECK (num_nonnulls(modulus, keys, coalesce(lower, upper)) <= 1)
);

-- A bucket's latest flip. The source gives out the token only once its retirement is safe from failover.
CREATE TABLE shardwright.handovers (
    bucket integer PRIMARY KEY REFERENCES shardwright.buckets,
    token uuid NOT NULL,
    details jsonb NOT NULL DEFAULT '{}'
);

-- Orders, and the movers' progress. A move is kept on its source.
CREATE TABLE shardwright.moves (
    id text PRIMARY KEY CHECK (id ~ '^[0-9a-f]{8}$'),
    target text NOT NULL,
    buckets integer[] NOT NULL,
    epochs bigint[] NOT NULL, -- of each bucket when the order was given; at any other the order is void
    state text NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'done', 'cancelled')),
    paused boolean NOT NULL DEFAULT false,
    max_bytes_per_second bigint,
    phase text NOT NULL DEFAULT 'Pending',
    bytes_total bigint NOT NULL DEFAULT 0,
    bytes_copied bigint NOT NULL DEFAULT 0,
    lag_bytes bigint,
    blocker text,
    failed_copies integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    ended_at timestamptz
);

CREATE TABLE shardwright.journal (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    move text,
    reason text NOT NULL,
    warning boolean NOT NULL DEFAULT false,
    message text NOT NULL,
    details jsonb NOT NULL DEFAULT '{}',
    reported boolean NOT NULL DEFAULT false
);
CREATE INDEX ON shardwright.journal (id) WHERE NOT reported;
