"""How torchops is built: from source by ``setup.py``, and as wheels by ``building.wheels``."""
