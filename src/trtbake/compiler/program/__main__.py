"""`python3 program run COMMAND...` runs one tool, and `task NAME` answers request.json.

`checkpoint` and `warm-up` are the steps of the PyTorch toolchain.
"""

import os
import sys

# Links are not resolved: the folder above them holds trtbake's two packages and nothing else.
sys.path[0] = os.path.abspath(f"{sys.path[0]}/../../..")  # noqa: PTH100

if sys.argv[1] == "run":
    from trtbake.compiler.program.runner import run

    sys.exit(run(sys.argv[2:]))
elif sys.argv[1] == "checkpoint":
    from trtbake.compiler.program import checkpoint

    checkpoint.main(sys.argv[2:])
elif sys.argv[1] == "warm-up":
    from trtbake.compiler.program import warm_up

    sys.exit(warm_up.main(sys.argv[2:]))
else:
    from trtbake.compiler.program.tasks import answer

    answer(sys.argv[2])
