"""`python -m hpcluster.pic`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("pic")
