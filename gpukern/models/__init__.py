"""Estimators, built on the operations and on scikit-learn's conventions."""
