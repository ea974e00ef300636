-- The native target: a program's lowered form, which src/compiler/native writes as C, compiled by the system's compiler.
-- That text is made of the macros below, so they are this target's whole meaning of a node.
local core = require("tenon.core")
local header = require("tenon.compiler.targets.headers")
local toolchain = require("tenon.compiler.targets.toolchain")

local SCALARS = [[
#include <stdint.h>
#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
typedef int64_t integer;
typedef double real;
typedef union { integer integer; real real; } word;
INLINE word integer_word(integer value) { return (word){.integer = value}; }
INLINE word real_word(real value) { return (word){.real = value}; }
#define WORD(value) _Generic(value, real: real_word, default: integer_word)(value)
INLINE integer constant_integer(uint64_t bits) { return bits; }
INLINE real constant_real(uint64_t bits) { return integer_word(bits).real; }

INLINE integer tn_min(integer a, integer b) { return a < b ? a : b; }
INLINE integer tn_max(integer a, integer b) { return a > b ? a : b; }
INLINE integer tn_lua_shift(uint64_t value, uint64_t left) { return RARELY(left >= 64) ? -left < 64 ? value >> -left : 0 : value << left; }
INLINE integer tn_lua_shift_right(uint64_t value, uint64_t right) { return RARELY(right >= 64) ? tn_lua_shift(value, -right) : value >> right; }
#ifdef __AVX__ /* a compiler would often branch, on what is as hard to predict as a coin */
INLINE real tn_lua_min(real a, real b) { __asm__("vminsd %1, %2, %0" : "=x"(a) : "xm"(a), "x"(b)); return a; }
INLINE real tn_lua_max(real a, real b) { __asm__("vmaxsd %1, %2, %0" : "=x"(a) : "xm"(a), "x"(b)); return a; }
#else
INLINE real tn_lua_min(real a, real b) { return b < a ? b : a; }
INLINE real tn_lua_max(real a, real b) { return a < b ? b : a; }
#endif
INLINE integer tn_saturate(real a) { return RARELY(!(__builtin_fabs(a) < 0x1p63)) ? a > 0 ? INT64_MAX : a < 0 ? INT64_MIN : 0 : (integer)a; }
INLINE real tn_mul_or_zero(real a, real b) { return RARELY(a * b != a * b) && (a == 0 || b == 0) ? 0 : a * b; }
#define PARAMETERS_1 word a
#define PARAMETERS_2 word a, word b
#define OPERATION(name, result, operands, expression) INLINE result name(PARAMETERS_##operands) { return expression; }
#define EQUAL(a, b) ((a) == (b))
#define LESS(a, b) ((a) < (b))
#define AT_MOST(a, b) ((a) <= (b))
#define BELOW(a, b) ((uint64_t)(a) < (uint64_t)(b))
#define SELECT(condition, a, b) ((condition) ? (a) : (b))
#define CALL_UNARY(f, a) ((real (*)(real))f)(a)
#define CALL_BINARY(f, a, b) ((real (*)(real, real))f)(a, b)
#define CALL_ON_INTEGERS(f, a, b) ((integer (*)(integer, integer))f)(a, b)

#define EACH_DTYPE(X) X(int8, int8_t, integer) X(int16, int16_t, integer) X(int32, int32_t, integer) \
  X(int64, int64_t, integer) X(uint8, uint8_t, integer) X(uint16, uint16_t, integer) X(uint32, uint32_t, integer) \
  X(uint64, int64_t, integer) X(float32, float, real) X(float64, double, real)
#define ADDRESS(scale, offset, base, index) ((char *)((base) + (index) * (scale) + (offset)))
#define ACCESS(dtype, Element, Value) \
  INLINE Value load_##dtype(char *at) { Element e; __builtin_memcpy(&e, at, sizeof e); return e; } \
  INLINE void store_##dtype(char *at, Value value) { Element e = value; __builtin_memcpy(at, &e, sizeof e); }
EACH_DTYPE(ACCESS)

#define FIELD(Type, base, offset) (*(Type *)((char *)(base) + (offset)))
#define FUNCTION(name) void name(char *worker, char *function)
#define BEGIN void *const *links = FIELD(void **, function, FUNCTION_DATA); integer fuel = FIELD(integer, worker, WORKER_FUEL)
#define RETURN { FIELD(integer, worker, WORKER_FUEL) = fuel; return; }
typedef word service(void *worker, void *site, const word *operands);
#define SERVE(site, ...) ({ \
  FIELD(integer, worker, WORKER_FUEL) = fuel; \
  word served = FIELD(service *, site, SITE_SERVE)(worker, site, (word[]){{0}, __VA_ARGS__} + 1); \
  if (RARELY(FIELD(integer, worker, WORKER_STATUS))) return; \
  fuel = FIELD(integer, worker, WORKER_FUEL); \
  served; })
#define COLD(label) ({ __label__ label; label: __attribute__((cold, unused)); })
#define POLL(site, cost) if (RARELY((fuel -= (cost)) < 0)) { COLD(poll); SERVE(site); }
#define CHECK_INDEX(site, index, size) ({ \
  integer checked = index; \
  if (RARELY(!BELOW(checked, size)) && !BELOW(checked += size, size)) { SERVE(site, WORD(index), WORD(size)); return; } \
  checked; })
#define CHECK_STACK(site, bytes, top, buffer) \
  if (RARELY(top - (bytes) < FIELD(integer, buffer, BUFFER_DATA))) { SERVE(site); return; }
#define STACK_ROOM(site, top, buffer) (RARELY(top >= FIELD(integer, buffer, BUFFER_LIMIT)) \
  ? ({ COLD(grow); SERVE(site, WORD(top), WORD(buffer)).integer; }) : top)
]]

local VECTORS = [[
#include <immintrin.h>
#define VECTOR(Element) Element __attribute__((vector_size(4 * sizeof(Element))))
typedef VECTOR(integer) integers;
typedef VECTOR(uint64_t) naturals;
typedef VECTOR(real) reals;
#define pack_integers(...) ((integers){__VA_ARGS__})
#define pack_reals(...) ((reals){__VA_ARGS__})
INLINE integers broadcast_integers(integer a) { return (integers){a, a, a, a}; }
INLINE reals broadcast_reals(real a) { return (reals){a, a, a, a}; }
#define constant_integers(bits) broadcast_integers(bits)
#define constant_reals(bits) broadcast_reals(constant_real(bits))
#define VECTOR_EQUAL(a, b) ((integers)((a) == (b)))
#define VECTOR_LESS(a, b) ((integers)((a) < (b)))
#define VECTOR_AT_MOST(a, b) ((integers)((a) <= (b)))
#define VECTOR_BELOW(a, b) ((integers)((naturals)(a) < (naturals)(b)))
#define VECTOR_SELECT(mask, a, b) ((__typeof__(a))_mm256_blendv_pd((reals)(b), (reals)(a), (reals)(mask)))
#define ANY(mask) _mm256_movemask_pd((reals)(mask))
#define VECTOR_ADD(a, b) ((a) + (b))
#define VECTOR_SUB(a, b) ((a) - (b))
#define VECTOR_AND(a, b) ((a) & (b))
#define VECTOR_OR(a, b) ((a) | (b))
#define VECTOR_XOR(a, b) ((a) ^ (b))
#define VECTOR_SHIFT_LEFT(a, b) ((integers)((naturals)(a) << (naturals)(b)))
#define VECTOR_SHIFT_RIGHT(a, b) ((integers)((naturals)(a) >> (naturals)(b)))
#define VECTOR_TRUNCATE(a) ((integers)_mm256_cvtepi32_epi64(_mm256_cvttpd_epi32(a)))
#define VECTOR_BITS_OF(a) ((integers)(a))
#define VECTOR_FROM_BITS(a) ((reals)(a))
#define VECTOR_FLOAT_ADD VECTOR_ADD
#define VECTOR_FLOAT_SUB VECTOR_SUB
#define VECTOR_FLOAT_MUL(a, b) ((a) * (b))
#define VECTOR_FLOAT_DIV(a, b) ((a) / (b))
#define VECTOR_FLOAT_MIN(a, b) _mm256_min_pd(b, a)
#define VECTOR_FLOAT_MAX(a, b) _mm256_max_pd(b, a)
#define VECTOR_FLOAT_NEG(a) (-(a))
#define VECTOR_FLOAT_ABS(a) ((reals)((integers)(a) & INT64_MAX))
#define VECTOR_SQRT _mm256_sqrt_pd
#define VECTOR_FLOOR _mm256_floor_pd
#define VECTOR_CEIL _mm256_ceil_pd
#define VECTOR_ROUND_TO_SINGLE(a) _mm256_cvtps_pd(_mm256_cvtpd_ps(a))
INLINE reals VECTOR_MUL_OR_ZERO(reals a, reals b) {
  reals product = a * b;
  return RARELY(ANY(product != product)) ? (reals)((integers)product & (a != 0) & (b != 0)) : product;
}
#define VECTOR_ACCESS(dtype, Element, Value) \
  INLINE Value##s load_vector_##dtype(char *at) { \
    VECTOR(Element) e; \
    __builtin_memcpy(&e, at, sizeof e); \
    return (Value##s){e[0], e[1], e[2], e[3]}; \
  } \
  INLINE void store_vector_##dtype(char *at, Value##s value) { \
    VECTOR(Element) e = __builtin_convertvector(value, VECTOR(Element)); \
    __builtin_memcpy(at, &e, sizeof e); \
  }
EACH_DTYPE(VECTOR_ACCESS)
#define load_vector_float32(at) _mm256_cvtps_pd(_mm_loadu_ps((float *)(at)))
]]

-- The intrinsics' header takes longer to compile than most passes do, so single instructions are written as asm.
local PACKED = [[
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#define LANES_OF(Element) Element __attribute__((vector_size(LANES * sizeof(Element))))
#define EACH_LANE(expression) ({ packed r; _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) r[i] = (expression); r; })
typedef LANES_OF(float) packed;
typedef LANES_OF(int32_t) truths;
typedef LANES_OF(uint16_t) halves;
#define BITS(a) ((LANES_OF(uint32_t))(a))
#define SIGNED(a) ((truths)(a))
#define PACKED(name, expression) INLINE packed packed_##name(packed a, packed b, packed c) { return (packed)(expression); }
#define LANE_NUMBERS ({ truths n; _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) n[i] = i; n; })
#define constant_packed(bits) ((packed)((truths){0} + (int32_t)(bits)))
INLINE packed repeat(float a) { return a - (packed){0}; }
INLINE real first_lane(packed a) { return a[0]; }
INLINE packed lanes_below(int32_t count) { return (packed)(LANE_NUMBERS < count); }
INLINE packed swap(packed a, int distance) { return EACH_LANE(a[i ^ distance]); }
INLINE packed choose(truths truth, packed a, packed b) { return (packed)(truth & SIGNED(a) | ~truth & SIGNED(b)); }

#ifdef __AVX2__
#define INSTRUCTION(Result, text, ...) ({ Result r; __asm__(text : "=v"(r) : __VA_ARGS__); r; })
#define lesser(a, b) INSTRUCTION(packed, "vminps %2, %1, %0", "v"(a), "v"(b))
#define greater(a, b) INSTRUCTION(packed, "vmaxps %2, %1, %0", "v"(a), "v"(b))
#define root(a) INSTRUCTION(packed, "vsqrtps %1, %0", "v"(a))
#define scale(a, b) INSTRUCTION(packed, "vscalefps %2, %1, %0", "v"(a), "v"(b))
#define to_halves(a) INSTRUCTION(halves, "vcvtps2ph $0, %1, %0", "v"(a))
#define from_halves(a) INSTRUCTION(packed, "vcvtph2ps %1, %0", "v"(a))
#else
#define lesser(a, b) choose(a < b, a, b)
#define greater(a, b) choose(a > b, a, b)
#define root(a) EACH_LANE(__builtin_sqrtf(a[i]))
#define scale(a, b) a
INLINE halves to_halves(packed a) { halves r; for (int i = 0; i < LANES; i++) r[i] = tn_narrow(a[i], TN_FORMAT_FLOAT16); return r; }
INLINE packed from_halves(halves a) { return EACH_LANE(tn_widen(a[i], TN_FORMAT_FLOAT16)); }
#endif
INLINE packed multiply_add(packed a, packed b, packed c) {
#if LANES == 16
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif LANES == 8
  return __builtin_ia32_vfmaddps256(a, b, c);
#else
  return EACH_LANE(TN_FMA(a[i], b[i], c[i]));
#endif
}
#define nearest(a) EACH_LANE(__builtin_nearbyintf(a[i]))
#define rounded_down(a) EACH_LANE(__builtin_floorf(a[i]))
#define rounded_up(a) EACH_LANE(__builtin_ceilf(a[i]))
#define rounded_in(a) EACH_LANE(__builtin_truncf(a[i]))
#define round_to_half(a) from_halves(to_halves(a))

#define PACKED_ACCESS(dtype, Element, widened, narrowed) \
  INLINE packed load_packed_##dtype(char *at) { LANES_OF(Element) e; __builtin_memcpy(&e, at, sizeof e); return (packed)(widened); } \
  INLINE void store_packed_##dtype(char *at, packed a) { LANES_OF(Element) e = narrowed; __builtin_memcpy(at, &e, sizeof e); } \
  INLINE packed load_lanes_##dtype(char *at, integer count) { \
    Element some[LANES] = {0}; \
    return load_packed_##dtype(count == LANES ? at : __builtin_memcpy(some, at, count * sizeof *some)); \
  } \
  INLINE void store_lanes_##dtype(char *at, packed a, integer count) { \
    Element all[LANES]; \
    store_packed_##dtype(count == LANES ? at : (char *)all, a); \
    if (count < LANES) __builtin_memcpy(at, all, count * sizeof *all); \
  }
PACKED_ACCESS(float32, float, e, a)
PACKED_ACCESS(float16, uint16_t, from_halves(e), to_halves(a))
PACKED_ACCESS(uint16, uint16_t, __builtin_convertvector(e, truths), __builtin_convertvector(SIGNED(a), halves))
PACKED_ACCESS(uint8, uint8_t, __builtin_convertvector(e, truths), __builtin_convertvector(SIGNED(a), LANES_OF(uint8_t)))
]]

local WITHOUT_AVX2 = "#ifndef __AVX2__\n%s#endif\n"

--- Compiles and loads the code of a kernel that was made for the target "native".
---@param kernel tenon.CompiledKernel
return function(kernel)
  local functions = core.kernel_source(kernel)
  local source = SCALARS .. (functions:find("  %a+s v%d") and VECTORS or "")
  if functions:find("  packed v%d") then
    source = source .. WITHOUT_AVX2:format(header("kernels/narrow_float.h")) .. PACKED
  end
  source = source .. functions
  toolchain.load(source, function(path) return core.load_kernel(kernel, path) end)
end
