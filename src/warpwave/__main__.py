"""`python -m warpwave`."""

from warpwave.cli import main

if __name__ == "__main__":
    main()
