from types import SimpleNamespace

import pytest
from small_library import BAD, GOOD, INPUT, NO_MODEL, shapetrace, write


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The whole small library, turned into a site by one command. Tests that change it take a copy."""
    root = write(tmp_path_factory.mktemp("library"), GOOD | BAD | NO_MODEL)
    targets = ["models", "one/net.py", "two/net.py", "models/Plain.py", "models/README.md"]
    done = shapetrace(
        root, "run", *targets, *INPUT, "--format", "md", "-o", "site", "--jobs", 2, "--title", "Zoo"
    )
    return SimpleNamespace(
        root=root, site=root / "site", status=done.returncode, out=done.stdout, err=done.stderr
    )
