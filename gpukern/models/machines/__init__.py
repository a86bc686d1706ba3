"""Kernel machines: functions that are a weighted sum of a kernel at the training samples."""
