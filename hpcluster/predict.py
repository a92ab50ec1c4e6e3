"""`python -m hpcluster.predict`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("predict")
