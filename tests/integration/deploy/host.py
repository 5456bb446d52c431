"""What tests of a single host share."""

import subprocess

from unit.deploy.records import documents


def write_files(user_data, root):
    """What cloud-init does with `write_files`, under another root. Gives the script's path and the unit's."""
    paths = []
    for file in documents(user_data)[0]["write_files"]:
        paths.append(path := root / file["path"].lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file["content"])
        path.chmod(int(file["permissions"], 8))
    return paths[1:]


def write_programs(folder, bodies):
    folder.mkdir(parents=True)
    for name, body in bodies.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
