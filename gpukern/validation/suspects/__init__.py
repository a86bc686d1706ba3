"""Finding bad samples by their held-out errors."""
