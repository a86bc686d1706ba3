"""The public fronts of `gpukern.maps`: they check arguments, and keep what comes back."""
