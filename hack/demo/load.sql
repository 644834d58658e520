-- One tenant's history. Returns the references of its orders.
WITH new_customers AS (
    INSERT INTO customers (tenant_id, email, name)
    SELECT %(tenant)s, 'customer' || n || '@example.com', 'Customer ' || n FROM generate_series(1, 50) AS n
    RETURNING id
), new_products AS (
    INSERT INTO products (tenant_id, name, price_cents)
    SELECT %(tenant)s, 'Product ' || n, 199 * n FROM generate_series(1, 30) AS n
    RETURNING id
), new_orders AS (
    INSERT INTO orders (tenant_id, customer_id, state, placed_at)
    SELECT %(tenant)s, id, 'shipped', now() - n * interval '1 week' FROM new_customers, generate_series(1, 5) AS n
    RETURNING id, reference
), new_items AS (
    INSERT INTO order_items (tenant_id, order_id, product_id, quantity)
    SELECT %(tenant)s, o.id, p.id, 1 + mod(o.id, 3)
    FROM new_orders AS o JOIN new_products AS p ON mod(o.id + p.id, 10) = 0
)
SELECT reference FROM new_orders
