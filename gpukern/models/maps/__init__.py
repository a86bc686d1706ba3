"""Grid models: a table of values at the nodes of a grid."""
