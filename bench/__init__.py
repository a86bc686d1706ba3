"""The benchmark suite: gpukern beside its peers. Run ``python -m bench --help`` in a clone."""
