"""The libraries of trtbake and of its images, for the stand-in's Python, so that a container needs no network."""

import subprocess

from lab import tools
from trtbake import assets


def wheels():
    packages = (assets.PACKAGE, assets.SERVER_PACKAGE, assets.SERVER_PACKAGE / "pytorch")
    lists = [package / "requirements.txt" for package in packages]

    def download(folder):
        python = tools.conda_forge("python=3.12", "pip") / "bin/python3"
        pip = [python, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        for file in lists:
            subprocess.run([*pip, f"--dest={folder}", f"--requirement={file}"], check=True)

    return tools.cached("wheels-3.12", [file.read_text() for file in lists], download)
