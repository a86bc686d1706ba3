"""Linear systems and optimisation. Nothing here knows an estimator."""
