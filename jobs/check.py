"""spark-submit --py-files dist/sparkcm.zip jobs/check.py, with the arguments of `sparkcm check`."""

import sys

from sparkcm.cli import main

if __name__ == "__main__":
    main(["check", *sys.argv[1:]])
