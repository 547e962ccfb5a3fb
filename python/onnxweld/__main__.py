"""`python -m onnxweld`."""

import sys

from onnxweld._cli import main

sys.exit(main())
