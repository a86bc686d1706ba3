"""Where things lie: grids of nodes, and tiles of them."""
