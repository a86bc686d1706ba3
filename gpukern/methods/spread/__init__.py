"""The spread method: sums by way of lattices, in about N + M operations, then a repair of the weak rows."""
