import sys

from graphtune.tuner.cli.commands import main

sys.exit(main())
