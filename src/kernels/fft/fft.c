#include "kernels/fft/fft.h"

#include "kernels/simd/vector.h"

#define OWN(name) TN_JOIN(name, real)

#define real float
#include "kernels/fft/fft.def"
#undef real

#define real double
#include "kernels/fft/fft.def"
#undef real

const tn_fft_kernels TN_THIS_BUILD(tn_fft) = {
    .complex64 = {transform_float, twist_float, scale_rows_float, untangle_float},
    .complex128 = {transform_double, twist_double, scale_rows_double, untangle_double},
    .row_unit = TN_REGISTER_BYTES > 32 ? TN_REGISTER_BYTES : 32,
};
