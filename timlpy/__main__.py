"""`python -m timlpy`."""

import sys

from timlpy.cli import main

if __name__ == "__main__":
    sys.exit(main())
