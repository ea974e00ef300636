-- The functions that generated device code calls. src/exec/device_queue.h describes the report.
local core = require("tenon.core")
local header = require("tenon.compiler.targets.headers")

local constants = {}
for name, value in pairs(core.device_report) do
  constants[#constants + 1] = ("#define TN_%s %d\n"):format(name:upper(), value)
end
table.sort(constants) -- drivers cache compiled code by its text

local SHARED_WITH_CPU = header("kernels/narrow_float.h")

local FUNCTIONS = [[
#define TN_SATURATED(x, From, To, smallest, largest) \
  ((x) >= (From)(largest) ? (To)(largest) : (x) > (From)(smallest) ? (To)(x) : (x) == (x) ? (To)(smallest) : (To)0)

TN_INLINE int64_t tn_lua_shift(int64_t value, int64_t count) {
  if (count <= -64 || count >= 64) return 0;
  return count < 0 ? (uint64_t)value >> -count : (uint64_t)value << count;
}

/* Gives the record to fill, or 0 if an earlier iteration has failed already. */
TN_INLINE TN_GLOBAL int64_t *tn_claim_record(TN_GLOBAL int64_t *report, int64_t iteration) {
  if (tn_atomic_min(report + TN_EARLIEST, iteration) < iteration) return 0;
  int64_t place = tn_atomic_increment(report + TN_COUNT);
  if (place >= TN_MAX_RECORDS) return 0;
  TN_GLOBAL int64_t *record = report + TN_RECORDS + place * TN_RECORD_WORDS;
  record[TN_ITERATION] = iteration;
  return record;
}
]]

return "#define TN_FOR_DEVICE\n#define TN_TABLE const\n" .. table.concat(constants) .. SHARED_WITH_CPU .. FUNCTIONS
