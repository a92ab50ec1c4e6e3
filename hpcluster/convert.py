"""`python -m hpcluster.convert`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("convert")
