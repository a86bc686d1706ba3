"""A map's means and totals within polygons. `summarize` leads through the other modules."""
