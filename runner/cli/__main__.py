"""Lets a batch script name its interpreter, and not depend on PATH."""

from runner.cli import main

if __name__ == "__main__":
    main()
