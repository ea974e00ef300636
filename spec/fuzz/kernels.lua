-- The source of a kernel's body. It must be refused on purpose, or compile and do what the interpreter does.
local internal = require("spec.support.internal")
local kernels = require("spec.support.kernels")
local tn = require("tenon")

local MAX_INSTRUCTIONS, TOO_LONG = 3000, {}
local HEAD = "local taps, state = { 1, 0.5 }, { gain = 2 } return function(x, y, k, n, r, flag, none) "

local environment = { assert = assert, error = error, select = select, type = type, math = {} }
for name in ("abs ceil floor fmod huge max maxinteger min mininteger modf sqrt tointeger type ult"):gmatch("%S+") do
  environment.math[name] = math[name]
end
environment.tn = {
  check = tn.check,
  parallel = tn.parallel,
  scratch = function(dtype, size) return tn.scratch(dtype, size % 64) end,
}

local function arguments()
  local x = tn.tensor({ { 0.5, -2, 0 / 0 }, { 7, -0.0, 1e300 } }, { dtype = "float64" })
  return x, tn.zeros({ 6 }, { dtype = "float64" }), tn.tensor({ 1, -3, 100 }, { dtype = "int8" }), 3, -1.5, true
end

--- Whether the interpreter came to an end in time, and whether it did so without an error.
local function interpret(f, ...)
  local thread = coroutine.create(f)
  debug.sethook(thread, function() error(TOO_LONG) end, "", MAX_INSTRUCTIONS)
  local is_done, failure = coroutine.resume(thread, ...)
  return failure ~= TOO_LONG, is_done
end

local function run(input)
  -- It must be a chunk by itself, so that it cannot close the function early and run here.
  if not load(input, "=kernel", "t") then return end
  local chunk = load(HEAD .. input .. "\nend", "=kernel", "t", environment)
  if not chunk then return end
  local f = chunk()
  local is_translated, program = pcall(internal("tenon.compiler.frontend").specialise, f, arguments())
  if not is_translated then
    assert(program:find("^kernel:%d+: ") or program:find("^[%w./]*spec/fuzz/kernels.lua:%d+: "), program)
    return
  end
  internal("tenon.compiler.targets.cpu").verify(program)
  local wanted = { arguments() }
  local has_ended, is_done = interpret(f, table.unpack(wanted))
  for _, target in ipairs(has_ended and { "portable", "machine" } or {}) do
    local got = { arguments() }
    local has_run, message = pcall(kernels.run, target, f, table.unpack(got))
    assert(has_run == is_done, message or "only the interpreter failed")
    for i = 1, is_done and 3 or 0 do
      kernels.check_identical(got[i], wanted[i], target)
    end
  end
end

local words = {}
for word in
  ([[and break do else elseif end false for function goto if in local nil not or repeat return then true until
  while ::a:: ::b:: ... x y k n r flag none i v taps state.gain 0 1 -1 0.5 -0.0 2^53 1e308 // % ^ & | ~ << >> < <= == ~= #
  :get( :set( :size( :numel() .shape .ndim .dtype [0] [i] math.floor( math.max( math.min( math.modf( math.abs( math.type(
  math.tointeger( math.huge math.maxinteger math.mininteger tn.parallel( tn.scratch( tn.check( assert( error( select( type(
  "int8" "%d" "%s" "%5.2f" '#']]):gmatch("%S+")
do
  words[#words + 1] = " " .. word .. " "
end

return {
  run = run,
  words = words,
  seeds = {
    "local v = 0 for i = 0, #x[0] - 1 do v = v * r + x:get(0, i) y:set(i, -v) end",
    "for i in tn.parallel(#x) do local s = tn.scratch('int8', n) s:set(i, k:get(i)) y:set(i - 1, s:get(1) // n) end",
    "local v = 1 if flag then goto b end ::a:: v = v + 0.5 ::b:: y:set(0, v) if v < n then goto a end",
    "local function f(v, ...) if v > 0 then return v, ... end return 0, 1 end y:set(f(n, r)) y:set(f(r, 2))",
    "for i = math.floor(r), math.ceil(x:get(1, 0)), 2 do y:set(i % 6, math.max(0, taps[i] or i) * state.gain) end",
    "local a, b = x[0], y repeat a, b = b, a n = n - 1 a:set(n, b:get(0) % 3) until n < 1 or none",
    "local v = flag and n or r while v ~= 1 do v = v % 2 == 0 and v // 2 or 3 * v + 1 k:set(0, v << 1 & 63) end",
    "tn.check(k:get(2) < n, '%d of %s is %5.2f', n, x.shape, r) assert(none, 'no') error(x.dtype)",
    "local v for i = 1, x.ndim do v = v and math.min(v, x.shape[i]) or 2.5 end y:set(0, math.type(v) == 'float')",
    "local count = 0 local function put(v) y:set(count, v) count = count + 1 end for v = 0, 1, 0.25 do put(v ^ 2) end",
  },
}
