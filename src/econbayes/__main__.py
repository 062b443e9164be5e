"""`python -m econbayes`."""

import sys

from econbayes.cli import main

sys.exit(main())
