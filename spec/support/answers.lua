-- Reads and runs the cases that tools/record_answers.py has recorded from PyTorch. A line of the file is an overload's
-- name and then the fields of a Lua table. `changed`, `gradients` and `differentiated` go by position among the tensors
-- of the arguments or of the results.
local lists = require("spec.support.lists")
local tn = require("tenon")

local PATH = os.getenv("TENON_ANSWERS") or "spec/answers/aten.txt"

-- Each vector of these factorisations is fixed only up to its sign or phase, so magnitudes are recorded.
local UP_TO_SIGN = { linalg_eig = true, linalg_eigh = true, linalg_qr = true, linalg_svd = true }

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
    for _, key in ipairs(lists.sorted_keys(value)) do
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

local function fresh_tensors(case) return tensors_in(map_tensors({ case.args, case.keywords }, tensor_of)) end

--- A result's share of the scalar whose gradient is recorded.
local function weighted_sum(result, position)
  local values = (result:is_complex() and result:view_as_real() or result):flatten()
  return (values * ((7 * tn.arange(#values, { device = values.device }) + 3 * position) % 11 - 4.5)):sum()
end

--- Gives the gradients that a case records, in the order of their positions, and those positions.
local function gradients(name, case, tensors)
  local positions, primals = lists.sorted_keys(case.gradients), {}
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
  return { pullback(total:ones_like()) }, positions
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

return {
  PATH = PATH,
  is_recorded = function(value) return getmetatable(value) == Recorded end,
  parse = function(line) return assert(load("return {" .. line.fields .. "}", PATH, "t", NOTATION))() end,
  fresh_tensors = fresh_tensors,
  gradients = gradients,
  read_cases = read_cases,
  run = run,
  sorted_keys = lists.sorted_keys,
  tensors_in = tensors_in,
}
