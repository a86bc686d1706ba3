"""How wrong a map is: one way to hold samples out, and the errors, comparisons and searches that use it."""
