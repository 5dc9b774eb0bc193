// Gives a module or a tensor the name that it has in a model with no wrappers.
#pragma once

#include <string>
#include <string_view>

namespace probe::compare {

// Takes out of a dotted path what DDP, FSDP, activation checkpointing, PEFT and torch.compile put
// in. "_orig_mod.module.base_model.model.layers.0.q.base_layer.weight" is "layers.0.q.weight".
std::string CanonicalName(std::string_view path);

// Whether the module at `inner` is the one at `outer`, or lies inside it. "" is the whole model.
bool IsWithin(std::string_view inner, std::string_view outer);

// "layers.0" for "layers.0.weight".
std::string_view OwnerOf(std::string_view path);

}  // namespace probe::compare
