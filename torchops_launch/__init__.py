"""``torchops run``. It stands apart from the package, since importing that imports torch: neither
the launcher nor a process that never imports torch should pay for it."""
