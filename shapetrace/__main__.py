"""Lets `python -m shapetrace` run the command line."""

import sys

from shapetrace.cli import main

sys.exit(main())
