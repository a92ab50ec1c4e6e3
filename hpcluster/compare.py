"""`python -m hpcluster.compare`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("compare")
