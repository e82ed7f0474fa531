"""`python tuner/run.py ARGS` is `graphtune search ARGS`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    checkout = Path(__file__).resolve().parents[1]
    python = checkout / ".venv" / "bin" / "python"
    if find_spec("optuna") is None:
        if not python.exists() or Path(sys.prefix) == python.parents[1]:
            sys.exit(f"graphtune's libraries are not installed. Run `make setup` in {checkout}")
        os.execv(python, [str(python), *sys.argv])
    # This checkout's code comes first, and the modules beside this file must not hide others.
    sys.path[0] = str(checkout)

    from graphtune.tuner.cli.commands import main

    sys.exit(main(["search", *sys.argv[1:]]))
