"""`python -m hpcluster.export`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("export")
