"""`python -m hpcluster.members`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("members")
