"""The neighbours of any number of samples: small exact solutions, called patches, blended into one map."""
