"""Two things that `import torchops` settles before it loads torch."""

import sys
from importlib.machinery import PathFinder

# `python -m torchops run` needs none of the package, and would wait seconds for torch.
if sys.argv[:2] == ["-m", "run"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "torchops":
    from torchops_launch.command import main

    main()

# In a clone that was installed with pip, its unbuilt source folder comes first on the path.
_folders = sys.modules["torchops"].__path__
if not PathFinder.find_spec("_C", _folders):
    _others = (PathFinder.find_spec("torchops", [entry]) for entry in sys.path)
    for _found in (spec.submodule_search_locations for spec in _others if spec):
        if _found and PathFinder.find_spec("_C", _found):
            _folders[:] = _found
            break
