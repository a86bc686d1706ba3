"""The ways to compute kernel sums, behind one protocol, and the cost model that picks one."""
