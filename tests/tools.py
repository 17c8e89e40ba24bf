"""Tests that need a program which may be missing."""

import os

import pytest


def require(available, reason):
    """Skip for want of a tool, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("SHAPETRACE_REQUIRE_TOOLS") else pytest.skip)(reason)
