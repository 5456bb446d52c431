"""The daemon's `--gpus` hook. It hands over to the driver of the client that started the container."""

import json
import subprocess
import sys
from pathlib import Path

state = sys.stdin.read()
config = json.loads(Path(json.loads(state)["bundle"], "config.json").read_text())
variables = dict(variable.partition("=")[::2] for variable in config["process"]["env"])
driver = Path(variables.get("LAB_CLIENT", Path(__file__).parents[1]), "driver")
sys.exit(subprocess.run([driver / Path(__file__).name, *sys.argv[1:]], input=state, text=True).returncode)
