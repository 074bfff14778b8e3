"""On the PYTHONPATH of a command where torchops.pth is not installed, as in a built clone.

Any Python of any age may run this. It leaves the path as it was, and hands over to the
sitecustomize that it hides.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10) and "TORCHOPS_RUN" in os.environ:
    sys.path.insert(0, os.path.dirname(os.path.dirname(_here)))
    try:
        import torchops_launch.child  # noqa: F401
    finally:
        del sys.path[0]

# If there is none, `site` takes the error for the absence of this one.
_self = sys.modules.pop("sitecustomize")
import sitecustomize  # noqa: E402, F401
