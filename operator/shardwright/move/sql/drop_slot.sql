DO $$
BEGIN
    -- A subscriber that could not be stopped may come back between the two calls.
    FOR try IN 1..5 LOOP
        BEGIN
            PERFORM pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots WHERE slot_name = {slot} AND active;
            PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {slot};
            RETURN;
        EXCEPTION WHEN object_in_use OR undefined_object THEN
            IF try = 5 THEN
                RAISE;
            END IF;
        END;
    END LOOP;
END $$
