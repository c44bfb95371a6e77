"""`python -m missdiff` is the `missdiff` command."""

from missdiff.cli import main

if __name__ == "__main__":
    main()
