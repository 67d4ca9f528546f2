"""Entry point of `python -m cograph`."""

from cograph.cli import main

if __name__ == "__main__":  # the worker processes of a multi-device fit import this module again
    main()
