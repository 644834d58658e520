WITH new_order AS (
    INSERT INTO orders (tenant_id, customer_id, reference)
    SELECT tenant_id, id, %(reference)s FROM customers WHERE tenant_id = %(tenant)s ORDER BY random() LIMIT 1
    RETURNING id
)
INSERT INTO order_items (tenant_id, order_id, product_id, quantity)
SELECT tenant_id, (SELECT id FROM new_order), id, 1 FROM products WHERE tenant_id = %(tenant)s ORDER BY random() LIMIT 2
