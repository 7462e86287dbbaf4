"""spark-submit --py-files dist/sparkcm.zip jobs/report.py, with the arguments of `sparkcm report`."""

import sys

from sparkcm.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
