"""Block kriging: the mean of the field over each cell of a grid, and the standard error of that mean."""
