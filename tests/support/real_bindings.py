"""After this, `import tensorrt` gives the real bindings, even where they have no builder."""

import importlib
import importlib.util
import sys
from pathlib import Path

if not importlib.util.find_spec("tensorrt"):
    sys.path.append(str(Path(__file__).parents[2] / "scripts"))
    importlib.import_module("bare_bindings").import_as_tensorrt()
trt = importlib.import_module("tensorrt")
