import os
import sys

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a stray random.py would replace Python's own.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    from mava_like.cli.main import main

    main()
