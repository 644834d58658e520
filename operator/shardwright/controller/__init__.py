"""The operator. `reconcile.py` is one pass over one cluster; `process.py` runs the passes."""
