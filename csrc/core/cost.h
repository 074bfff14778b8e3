// A fitted constant of a cost model. A model's table is a struct of nothing but these, which its
// script in benchmarks/fit reads and changes by name.
#pragma once

#include <array>
#include <bit>
#include <map>
#include <string>

namespace torchops {

struct Cost {
  const char* name;
  double value;

  constexpr operator double() const { return value; }
};

using NamedCosts = std::map<std::string, double>;

// Applies `changes`, while no kernel runs, and returns all the table's values.
template <class Table>
NamedCosts update_costs(Table& table, const NamedCosts& changes) {
  auto costs = std::bit_cast<std::array<Cost, sizeof(Table) / sizeof(Cost)>>(table);
  NamedCosts values;
  for (Cost& cost : costs) {
    if (const auto change = changes.find(cost.name); change != changes.end()) {
      cost.value = change->second;
    }
    values[cost.name] = cost.value;
  }
  table = std::bit_cast<Table>(costs);
  return values;
}

}  // namespace torchops
