"""Tables from any number of samples: sources, the accumulator, executors (here or Dask) and sinks."""
