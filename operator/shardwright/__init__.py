"""Sharded PostgreSQL on Kubernetes. Applications need only the smart client exported here."""
