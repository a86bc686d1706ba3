"""Which samples are bad: single rows, and groups that agree with each other alone."""
