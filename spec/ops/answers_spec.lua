-- Replays the answers that tools/record_answers.py has recorded from PyTorch. A line of the file is an overload's name
-- and then the fields of a Lua table. `changed`, `gradients` and `differentiated` go by position among the tensors of
-- the arguments or of the results.
local expect = require("spec.support.expect")
local tn = require("tenon")

local PATH = os.getenv("TENON_ANSWERS") or "spec/answers/aten.txt"

local TOLERANCES =
  { bfloat16 = 2e-2, float16 = 4e-3, float32 = 2e-5, float64 = 1e-9, complex64 = 2e-5, complex128 = 1e-9 }

-- Each vector of these factorisations is fixed only up to its sign or phase, so magnitudes are recorded.
local UP_TO_SIGN = { linalg_eigh = true, linalg_qr = true, linalg_svd = true }

-- These give random or unset elements.
local NOT_DETERMINISTIC = [[
  bernoulli dropout multinomial normal rand rand_like randint randint_like randn randn_like randperm uniform
  alpha_dropout feature_alpha_dropout feature_dropout native_dropout
  empty empty_like empty_strided new_empty
]]

local Recorded = {}

local NOTATION = setmetatable({ none = tn.none, cnumber = tn.cnumber, inf = math.huge, nan = 0 / 0 }, {
  __index = function(_, dtype)
    return function(shape, values) return setmetatable({ dtype = dtype, shape = shape, values = values }, Recorded) end
  end,
})

local function tensor_of(recorded)
  if not recorded.dtype:find("^complex") then
    return tn.tensor(recorded.values, { dtype = recorded.dtype }):view(recorded.shape)
  end
  local parts = tn.tensor(recorded.values, { dtype = "float64" }):view(#recorded.values // 2, 2)
  return parts:view_as_complex():to(recorded.dtype):view(recorded.shape)
end

local function sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

--- Copies nested tables, with `f(tensor, position)` in place of each tensor, be it real or recorded.
local function map_tensors(tree, f)
  local position = 0
  local function visit(value)
    if tn.is_tensor(value) or getmetatable(value) == Recorded then
      position = position + 1
      return f(value, position)
    end
    if type(value) ~= "table" or getmetatable(value) then return value end
    local copy = {}
    for _, key in ipairs(sorted_keys(value)) do
      copy[key] = visit(value[key])
    end
    return copy
  end
  return visit(tree)
end

local function tensors_in(tree)
  local found = {}
  map_tensors(tree, function(x, position) found[position] = x end)
  return found
end

--- Runs a case on the given tensors, and gives the list of results.
local function run(name, case, tensors)
  local given = map_tensors({ case.args, case.keywords }, function(_, position) return tensors[position] end)
  local arguments = table.move({ given[2] }, 1, 1, #given[1] + 1, given[1])
  local results = { assert(tn.find_op("aten::" .. name), "no such overload")(table.unpack(arguments)) }
  return UP_TO_SIGN[name:match("^[^.]*")] and map_tensors(results, function(x) return x:abs() end) or results
end

--- Errors are relative to each value, or to the mean magnitude where that is larger.
local function check_tensor(got, wanted, what)
  assert(tn.is_tensor(got), what .. " is not a tensor")
  assert(got.dtype == wanted.dtype, ("%s is %s, not %s"):format(what, got.dtype, wanted.dtype))
  expect.shape(got, wanted.shape)
  local values, tolerance, typical = expect.flat(got), TOLERANCES[got.dtype], 0
  for _, value in ipairs(tolerance and wanted.values or {}) do
    typical = typical + (math.abs(value) < math.huge and math.abs(value) / #values or 0)
  end
  for i, b in ipairs(wanted.values) do
    local a, other_part = values[i], got:is_complex() and wanted.values[i % 2 == 1 and i + 1 or i - 1] or 0
    local is_near = tolerance
      and math.abs(b) < math.huge
      and math.abs(a - b) <= tolerance * math.max(math.max(math.abs(b), math.abs(other_part)) + typical, 1e-3)
    if not (a == b or is_near or (a ~= a and b ~= b)) then
      error(("%s: value %d is %s, not %s"):format(what, i - 1, a, b), 0)
    end
  end
end

local function check(got, wanted, what)
  if getmetatable(wanted) == Recorded then return check_tensor(got, wanted, what) end
  if wanted == tn.none then return end
  if type(wanted) ~= "table" then return assert(got == wanted, ("%s is %s, not %s"):format(what, got, wanted)) end
  assert(what == "result" or #got == #wanted, ("%s has %d items, not %d"):format(what, #got, #wanted))
  for i, item in ipairs(wanted) do
    check(got[i], item, what .. " " .. i)
  end
end

local function fresh_tensors(case) return tensors_in(map_tensors({ case.args, case.keywords }, tensor_of)) end

local function check_values(name, case)
  local tensors = fresh_tensors(case)
  check(run(name, case, tensors), case.results, "result")
  for position, original in ipairs(fresh_tensors(case)) do
    if case.changed and case.changed[position] then
      check_tensor(tensors[position], case.changed[position], "changed argument " .. position)
    else
      assert(tensors[position]:tobytes() == original:tobytes(), "argument " .. position .. " has changed")
    end
  end
end

--- A result's share of the scalar whose gradient is recorded.
local function weighted_sum(result, position)
  local values = (result:is_complex() and result:view_as_real() or result):flatten()
  return (values * ((7 * tn.arange(#values) + 3 * position) % 11 - 4.5)):sum()
end

local function check_gradients(name, case)
  local tensors, positions, primals = fresh_tensors(case), sorted_keys(case.gradients), {}
  for i, position in ipairs(positions) do
    primals[i] = tensors[position]
  end
  local total, pullback = tn.vjp(function(...)
    for i, position in ipairs(positions) do
      tensors[position] = select(i, ...)
    end
    local results, sum = tensors_in(run(name, case, tensors)), 0
    for _, position in ipairs(case.differentiated or { 1 }) do
      sum = sum + weighted_sum(results[position], position)
    end
    return sum
  end, table.unpack(primals))
  for i, gradient in ipairs({ pullback(total:ones_like()) }) do
    check_tensor(gradient, case.gradients[positions[i]], "the gradient of argument " .. positions[i])
  end
end

local function replay(name, lines)
  local failures = {}
  for _, line in ipairs(lines) do
    local ok, message = pcall(function()
      local case = assert(load("return {" .. line.fields .. "}", PATH, "t", NOTATION))()
      check_values(name, case)
      if case.gradients then check_gradients(name, case) end
    end)
    if not ok then failures[#failures + 1] = ("%s:%d: %s"):format(PATH, line.number, message) end
  end
  if #failures > 0 then error(table.concat(failures, "\n"), 0) end
end

local function read_cases()
  local lines_by_name, number = {}, 0
  for line in io.lines(PATH) do
    number = number + 1
    local name, fields = line:match("^([%w_.]+) (.*)")
    if name then
      lines_by_name[name] = lines_by_name[name] or {}
      table.insert(lines_by_name[name], { number = number, fields = fields })
    end
  end
  return lines_by_name
end

describe("PyTorch's recorded answers", function()
  local lines_by_name = read_cases()

  it("cover every deterministic op", function()
    local is_covered, missing = {}, {}
    for name in NOT_DETERMINISTIC:gmatch("%S+") do
      is_covered[name] = true
    end
    for name in pairs(lines_by_name) do
      is_covered[name:match("^[^.]*")] = true
    end
    for _, qualified in ipairs(tn.op_names("aten")) do
      local name = qualified:match("::(.*)")
      if not (is_covered[name] or is_covered[name:gsub("_$", "")]) then missing[#missing + 1] = name end
    end
    assert(#missing == 0, "run `make answers` to record " .. table.concat(missing, ", "))
  end)

  for _, name in ipairs(sorted_keys(lines_by_name)) do
    it("hold for " .. name, function() replay(name, lines_by_name[name]) end)
  end
end)
