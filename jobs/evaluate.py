"""spark-submit --py-files dist/sparkcm.zip jobs/evaluate.py, with the arguments of `sparkcm evaluate`."""

import sys

from sparkcm.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
