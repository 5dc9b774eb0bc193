// Works out what a repro script needs.
#pragma once

#include <functional>

#include "comparator/judge/examination.h"

namespace probe {

using ChunkSink = std::function<void(v1::Chunk)>;

// `emit` gets the chunks of the expectation's contents.
v1::Expectation BuildExpectation(const Examination& examination, const ChunkSink& emit,
                                 bool with_axes);

}  // namespace probe
