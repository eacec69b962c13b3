import sys

from mempage.cli import main

sys.exit(main())
