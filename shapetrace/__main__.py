import sys

from shapetrace.cli import main

sys.exit(main())
