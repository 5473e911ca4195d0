#pragma once

#include "formats/types/draft.h"
#include "formats/types/int4.h"
#include "formats/types/iq1_m.h"
#include "formats/types/iq1_s.h"
#include "formats/types/iq2_s.h"
#include "formats/types/iq2_xs.h"
#include "formats/types/iq2_xxs.h"
#include "formats/types/iq3_s.h"
#include "formats/types/iq3_xxs.h"
#include "formats/types/iq4_nl.h"
#include "formats/types/iq4_xs.h"
#include "formats/types/mxfp4.h"
#include "formats/types/nvfp4.h"
#include "formats/types/q1_0.h"
#include "formats/types/q2_0.h"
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
#include "formats/types/tq1_0.h"
#include "formats/types/tq2_0.h"

namespace bitmill::types {

template <class... Types>
struct List {};

// Every block format. Look-up, grids, kernels, help and tests all follow from this list. From
// Draft on, they are in no file.
using All = List<Q2K, Q3K, Q4K, Q5K, Q6K, Q40, Q41, Q50, Q51, Q80, Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S,
                 Iq3Xxs, Iq3S, Iq4Xs, Iq4Nl, Tq10, Tq20, Q10, Q20, Mxfp4, Nvfp4, Draft, Int4,
                 SymmetricInt4, ScaledNvfp4>;

}  // namespace bitmill::types
