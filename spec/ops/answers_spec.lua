-- Replays the answers that tools/record_answers.py has recorded from PyTorch.
local answers = require("spec.support.answers")
local expect = require("spec.support.expect")
local tn = require("tenon")

local TOLERANCES =
  { bfloat16 = 2e-2, float16 = 4e-3, float32 = 2e-5, float64 = 1e-9, complex64 = 2e-5, complex128 = 1e-9 }

-- These give random or unset elements.
local NOT_DETERMINISTIC = [[
  bernoulli dropout multinomial normal rand rand_like randint randint_like randn randn_like randperm uniform
  alpha_dropout feature_alpha_dropout feature_dropout native_dropout dropout1d dropout2d dropout3d gumbel_softmax
  rrelu rrelu_with_noise
  empty empty_like empty_strided new_empty
]]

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
  if answers.is_recorded(wanted) then return check_tensor(got, wanted, what) end
  if wanted == tn.none then return end
  if type(wanted) ~= "table" then return assert(got == wanted, ("%s is %s, not %s"):format(what, got, wanted)) end
  assert(what == "result" or #got == #wanted, ("%s has %d items, not %d"):format(what, #got, #wanted))
  for i, item in ipairs(wanted) do
    check(got[i], item, what .. " " .. i)
  end
end

local function check_values(name, case)
  local tensors = answers.fresh_tensors(case)
  check(answers.run(name, case, tensors), case.results, "result")
  for position, original in ipairs(answers.fresh_tensors(case)) do
    if case.changed and case.changed[position] then
      check_tensor(tensors[position], case.changed[position], "changed argument " .. position)
    else
      assert(tensors[position]:tobytes() == original:tobytes(), "argument " .. position .. " has changed")
    end
  end
end

local function check_gradients(name, case)
  local gradients, positions = answers.gradients(name, case, answers.fresh_tensors(case))
  for i, gradient in ipairs(gradients) do
    check_tensor(gradient, case.gradients[positions[i]], "the gradient of argument " .. positions[i])
  end
end

local function replay(name, lines)
  local failures = {}
  for _, line in ipairs(lines) do
    local ok, message = pcall(function()
      local case = answers.parse(line)
      check_values(name, case)
      if case.gradients then check_gradients(name, case) end
    end)
    if not ok then failures[#failures + 1] = ("%s:%d: %s"):format(answers.PATH, line.number, message) end
  end
  if #failures > 0 then error(table.concat(failures, "\n"), 0) end
end

describe("PyTorch's recorded answers", function()
  local lines_by_name = answers.read_cases()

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

  for _, name in ipairs(answers.sorted_keys(lines_by_name)) do
    it("hold for " .. name, function() replay(name, lines_by_name[name]) end)
  end
end)
