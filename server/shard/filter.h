// Decides whether a stored call matches a v1::Filter, which is how a query chooses ranks, steps,
// operators and verdicts.
#pragma once

#include "probe/v1/query.pb.h"

namespace probe {

bool Matches(const v1::Filter& filter, const v1::Result& result);

// Whether one item of `Filter.ops` chooses the operator. Beyond what OperatorMatches takes, which
// rules of a policy use too, "fsdp*" takes the operators of the namespace fsdp. An item that begins
// with "~" takes every name that has those whole words, whatever the case and the underscores:
// "~LayerNorm" takes "aten::native_layer_norm", and "~sum" does not take "aten::cumsum".
bool ChoosesOperator(std::string_view item, std::string_view op);

// Whether one item of `Filter.modules` is a part of the module's name. After a "~", case and
// underscores do not count.
bool ChoosesModule(std::string_view item, std::string_view module);

bool AdmitsOutcome(const v1::Filter& filter, v1::Outcome outcome);
bool AdmitsStep(const v1::Filter& filter, uint64_t step);
bool AdmitsAttempt(const v1::Filter& filter, uint32_t rank, uint32_t attempt);

// Whether the filter asks only about what all the calls of a tally have in common.
bool FitsTallies(const v1::Filter& filter);

}  // namespace probe
