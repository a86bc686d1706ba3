"""The operations as tasks for a `dask.distributed` client. Dask schedules them, and redoes lost ones."""
