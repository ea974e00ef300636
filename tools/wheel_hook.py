"""Builds the extension with make when pip builds the Python package.

TENON_BUILD names the folder to build in, and TENON_LICENSES one with the licences of what the wheel carries.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXTENSION = "tenon/_native.abi3.so"
OLDEST_PYTHON = "cp311"  # as Py_LIMITED_API says in src/python/extension.h


class ExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_editable = version == "editable"
        build = "build" if is_editable else os.environ.get("TENON_BUILD", "build")
        # A make that runs pip must not hand its own settings on.
        environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}
        environment["PYTHON"] = sys.executable
        subprocess.run(["make", "python", f"BUILD={build}"], cwd=self.root, env=environment, check=True)
        if is_editable:
            return

        self._folder = tempfile.TemporaryDirectory()
        stripped = Path(self._folder.name, "extension.so")
        built = Path(self.root, build, "python", EXTENSION)
        subprocess.run([os.environ.get("STRIP", "strip"), "-o", stripped, built], check=True)
        build_data["force_include"][str(stripped)] = EXTENSION
        if licenses := os.environ.get("TENON_LICENSES"):
            build_data["force_include"][licenses] = f"tenon-{self.metadata.version}.dist-info/licenses/bundled"
        build_data["pure_python"] = False
        build_data["tag"] = f"{OLDEST_PYTHON}-abi3-{sysconfig.get_platform().replace('-', '_')}"
