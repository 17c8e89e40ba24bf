"""Tests that need a program which may be missing."""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

NODE_MODULES = Path(__file__).parent / "notes" / "node_modules"


def require(available, reason):
    """Skip for want of a tool, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("SHAPETRACE_REQUIRE_TOOLS") else pytest.skip)(reason)


def npm_package(name):
    require(shutil.which("node"), "Node is not on PATH")
    require((NODE_MODULES / name).is_dir(), f"{name} is missing: run `make node-tools`")
    return NODE_MODULES / name


def build_site(root):
    """With VitePress."""
    vitepress = npm_package("vitepress") / "bin" / "vitepress.js"
    (root / "node_modules").symlink_to(NODE_MODULES)
    built = subprocess.run(["node", vitepress, "build", root], capture_output=True, text=True, timeout=600)
    assert built.returncode == 0, built.stdout + built.stderr
    assert "Error" not in built.stderr


def serve_site(page, site):
    """Answers the page's requests from the built files, with no network."""

    def serve(route):
        file = site / ".vitepress" / "dist" / unquote(urlsplit(route.request.url).path).lstrip("/")
        file = file / "index.html" if file.is_dir() else file
        return route.fulfill(path=file) if file.is_file() else route.fulfill(status=404)

    page.route("**/*", serve)
