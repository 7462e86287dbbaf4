"""spark-submit --py-files dist/sparkcm.zip jobs/rollup.py, with the arguments of `sparkcm rollup`."""

import sys

from sparkcm.cli import main

if __name__ == "__main__":
    main(["rollup", *sys.argv[1:]])
