// All the kernels for the instruction set of this compilation, under the name that the build gives.
#include "compiled/archive/instruction_set.hpp"
#include "tensorshard/calibrate/rounding.hpp"
#include "tensorshard/kernels/int8_cache.hpp"
#include "tensorshard/kernels/stored_dtype.hpp"
#include "tensorshard/simd/library.hpp"
#include "tensorshard/train/kernels/instances.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail {

using SetVectors = SimdLibrary::Vectors;

extern "C" constinit const InstructionSet TENSORSHARD_SET_SYMBOL{
    .name = target_name,
    .missing = missing_instructions,
    .dtypes = {&kernel_set<f32, SetVectors>, &kernel_set<bf16, SetVectors>, &kernel_set<f16, SetVectors>,
               &kernel_set<int8, SetVectors>, &kernel_set<int4, SetVectors>},
    .stored = &kernel_set<stored, SetVectors>,
    .int8_attention = &kernel_instance<Attention<SetVectors, Int8Cache<SetVectors>>>,
    .training = &training::kernel_set<SetVectors>,
    .rounding = &kernel_instance<calibration::Rounding<SetVectors>>};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail
