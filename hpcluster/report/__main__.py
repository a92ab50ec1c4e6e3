"""`python -m hpcluster.report`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("report")
