// Asks probe/_sharding.py how the ranks hold a tensor. Everything here needs the GIL, and returns
// the interned text of a v1::Sharding, or 0 where there is none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>

#include <pybind11/pybind11.h>

namespace probe::capture {

// `spec` is the `_spec` of a DTensor.
uint32_t ShardingOfSpec(pybind11::handle spec);

// See WhyDTensorCallIsNotPlain in host.h.
std::optional<uint32_t> WhyCallIsNotPlain(const std::string& name, pybind11::handle dtensor);

// Adds to probe._capture the functions of local_mean.h.
void BindLocalMeans(pybind11::module_& module);

// What a DistributedDataParallel says of the parameters below it.
struct Replication {
  // Empty for any other module.
  static Replication Of(PyObject* module);

  uint32_t sharding = 0;
  std::unordered_set<const PyObject*> ignored;
};

// For a parameter that is no DTensor. Megatron's partition attributes come before `replication`.
uint32_t DeclaredSharding(PyObject* parameter, const Replication& replication);

}  // namespace probe::capture
