"""`python -m tools.emulated ARGUMENT...` runs gpukern's command line with the emulator in place of a card."""

import sys

from gpukern.cli import main
from tests.cuda.device import emulated

if __name__ == "__main__":
    with emulated():
        sys.exit(main())
