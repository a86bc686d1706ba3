"""From samples to a map: source, steps forward, interpolator, surface, steps backward, layers, sink."""
