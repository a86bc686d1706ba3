"""The operations on one machine: check arguments once, make a plan, apply it, and finish the result."""
