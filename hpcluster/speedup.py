"""`python -m hpcluster.speedup`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("speedup")
