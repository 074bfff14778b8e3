// Reuse of the pages of freed tensors and scratch. A fresh page costs a fault and a pass of zeros,
// which for a large volume is more than most layers cost.
#pragma once

#include <cstddef>

namespace torchops::pages {

// From now on at most `limit` bytes lie unused, and no larger block is served. `container` is the
// memory that the process's container may take. False if this system or this torch does not allow
// it.
bool keep(size_t limit, size_t container);
// Returns the unused pages to the system, and their size.
size_t release();

// Null if a block of this size is not for the pool, or cannot be had.
void* take(size_t bytes);
// False if the block is not the pool's.
bool give_back(void* block);

}  // namespace torchops::pages
