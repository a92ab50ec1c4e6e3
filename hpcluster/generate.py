"""`python -m hpcluster.generate`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("generate")
