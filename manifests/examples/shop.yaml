# A multi-tenant shop on two shards. To grow it, change `shards` and apply this file again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-schema
data:
  # Written as for one ordinary database. Files run in name order, in every bucket.
  001_shop.sql: |
    CREATE TYPE order_state AS ENUM ('placed', 'paid', 'shipped', 'cancelled');

    CREATE TABLE customers (
        tenant_id bigint NOT NULL,
        id        bigserial,
        email     text NOT NULL,
        name      text NOT NULL,
        PRIMARY KEY (tenant_id, id),
        UNIQUE (tenant_id, email)
    );

    CREATE TABLE products (
        tenant_id   bigint NOT NULL,
        id          bigserial,
        name        text NOT NULL,
        price_cents integer NOT NULL CHECK (price_cents >= 0),
        PRIMARY KEY (tenant_id, id)
    );

    CREATE TABLE orders (
        tenant_id   bigint NOT NULL,
        id          bigserial,
        customer_id bigint NOT NULL,
        reference   uuid NOT NULL DEFAULT gen_random_uuid(),
        state       order_state NOT NULL DEFAULT 'placed',
        placed_at   timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (tenant_id, id),
        FOREIGN KEY (tenant_id, customer_id) REFERENCES customers (tenant_id, id)
    );

    CREATE TABLE order_items (
        tenant_id  bigint NOT NULL,
        order_id   bigint NOT NULL,
        product_id bigint NOT NULL,
        quantity   integer NOT NULL CHECK (quantity > 0),
        PRIMARY KEY (tenant_id, order_id, product_id),
        FOREIGN KEY (tenant_id, order_id) REFERENCES orders (tenant_id, id) ON DELETE CASCADE,
        FOREIGN KEY (tenant_id, product_id) REFERENCES products (tenant_id, id)
    );
  002_order_indexes.sql: |
    CREATE INDEX orders_by_customer ON orders (tenant_id, customer_id, placed_at DESC);
    CREATE INDEX orders_to_ship ON orders (tenant_id, placed_at) WHERE state = 'paid';
---
apiVersion: shardwright.dev/v1alpha1
kind: ShardedCluster
metadata:
  name: shop
spec:
  logicalShards: 64
  key:
    column: tenant_id
    type: bigint
  placement:
    shards: 2
  schema:
    migrations:
      - configMap: shop-schema
  postgres:
    instances: 2
    storage:
      size: 2Gi
