#pragma once

#include "formats/types/draft.h"
#include "formats/types/q2_k.h"
#include "formats/types/q3_k.h"
#include "formats/types/q4_0.h"
#include "formats/types/q4_1.h"
#include "formats/types/q4_k.h"
#include "formats/types/q5_0.h"
#include "formats/types/q5_1.h"
#include "formats/types/q5_k.h"
#include "formats/types/q6_k.h"
#include "formats/types/q8_0.h"

namespace bitmill::types {

template <class... Types>
struct List {};

// Every block format. Look-up, grids, kernels, help and tests all follow from this list.
using All = List<Q2K, Q3K, Q4K, Q5K, Q6K, Q40, Q41, Q50, Q51, Q80, Draft>;

}  // namespace bitmill::types
