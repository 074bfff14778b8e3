"""Keeps a macOS module to its own C++ library.

Zig links one in, but leaves its templates open to be replaced by the system's at load time. Objects
of the two would then mix. So the table of such bindings is emptied: each points at our own copy
already.
"""

import hashlib
import struct
from pathlib import Path

_DYLD_INFO, _SIGNATURE = 0x80000022, 0x1D
_WEAK_FLAGS = 0x8000 | 0x10000  # MH_WEAK_DEFINES and MH_BINDS_TO_WEAK


def _commands(image: bytearray) -> dict[int, int]:
    """From each kind of load command to its place."""
    found, place = {}, 32
    for _ in range(struct.unpack_from("<I", image, 16)[0]):
        kind, size = struct.unpack_from("<II", image, place)
        found[kind], place = place, place + size
    return found


def signed(image: bytearray) -> bytearray:
    """With the hash of each page renewed in its ad hoc signature."""
    [start] = struct.unpack_from("<I", image, _commands(image)[_SIGNATURE] + 8)
    directory = start + struct.unpack_from(">I", image, start + 16)[0]
    hashes, pages, limit, page_bits = struct.unpack_from(">16xI8xII3xB", image, directory)
    renewed = bytearray(image)
    for page in range(pages):
        content = image[page << page_bits : min(page + 1 << page_bits, limit)]
        place = directory + hashes + 32 * page
        renewed[place : place + 32] = hashlib.sha256(content).digest()
    return renewed


def seal(module: Path) -> None:
    image = bytearray(module.read_bytes())
    if signed(image) != image:
        raise RuntimeError(f"{module} has a signature of another kind")
    struct.pack_into("<I", image, 24, struct.unpack_from("<I", image, 24)[0] & ~_WEAK_FLAGS)
    struct.pack_into("<II", image, _commands(image)[_DYLD_INFO] + 24, 0, 0)
    module.write_bytes(signed(image))
