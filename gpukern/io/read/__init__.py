"""Files to samples: a module for each format."""
