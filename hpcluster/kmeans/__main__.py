"""`python -m hpcluster.kmeans`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("kmeans")
