"""`python -m monai_lung` is the `monai-lung` command, in the form that torchrun starts."""

import sys

from monai_lung.cli import main

if __name__ == "__main__":
    sys.exit(main())
