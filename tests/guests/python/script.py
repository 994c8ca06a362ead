"""Runs the Python that is its first argument, with the modules that the tests use at hand."""

# A component holds only the modules that were imported when it was built.
import encodings.idna  # noqa: F401
import hashlib  # noqa: F401
import http.client  # noqa: F401
import json  # noqa: F401
import random  # noqa: F401
import select  # noqa: F401
import shutil  # noqa: F401
import sys

from wit_world import exports


class Run(exports.Run):
    def run(self) -> None:
        exec(sys.argv[1], {})
        sys.stdout.flush()
