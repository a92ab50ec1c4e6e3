"""`python -m hpcluster.clubs`."""

from hpcluster.cli.main import main

if __name__ == "__main__":
    main("clubs")
