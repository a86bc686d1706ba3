"""`python -m gpukern` is the `gpukern` command."""

import sys

from gpukern.cli import program

if __name__ == "__main__":
    sys.exit(program())
