// Finds what statistics alone can prove wrong in a collective. They never prove it right.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "comparator/analysis/diagnosis/meeting.h"
#include "comparator/analysis/diagnosis/reduction.h"

namespace probe {

// Each gives the contradiction in words, or nothing.

// Of one member's outputs.
std::optional<std::string> Contradiction(std::span<const Piece> pieces, Reduction reduction);

// Of an all-to-all or a reduce-scatter, all of whose members are there: what all ranks got must add
// up to what they all gave.
std::optional<std::string> Imbalance(const Meeting& meeting, Reduction reduction);

// Whether an input or an output holds a NaN or an infinity, beside which statistics prove little.
bool HoldsNonFinite(std::span<const Piece> pieces);

// Whether each piece is the copy of a whole tensor with the same checksum.
bool ChecksumsAgree(std::span<const Piece> pieces);

}  // namespace probe
