import os
import sys

# Triton starts Python isolated, so PYTHONPATH has no effect.
sys.path[:0] = os.environ["TRTBAKE_MODEL_PATH"].split(os.pathsep)

from trtbake_server.pytorch.llm import Llm  # noqa: E402

TritonPythonModel = Llm
