"""Write the commit into a wheel or a source distribution, where no repository can be asked for it."""

import json
import runpy
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampCommit(BuildHookInterface):
    def initialize(self, version, build_data):
        self.scratch = tempfile.TemporaryDirectory()
        commit = runpy.run_path(f"{self.root}/src/trtbake/diagnostics/commit.py")
        # An editable install runs the checkout, and a source distribution has its stamp already.
        if version == "editable" or (commit["PACKAGE"] / commit["STAMP"]).exists():
            return
        (stamp := Path(self.scratch.name, commit["STAMP"])).write_text(json.dumps(commit["origin"]()))
        package = "trtbake" if self.target_name == "wheel" else "src/trtbake"
        build_data["force_include"][str(stamp)] = f"{package}/{stamp.name}"

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
