-- Integers inside a loop as `scale * index + offset + invariant terms`, for a program as the front end makes it. There,
-- a variable with one assignment holds the same value wherever it is read in an iteration.
local ir = require("tenon.compiler.ir")

---@class tenon.Affine
---@field scale integer
---@field offset integer
---@field terms table<integer, integer> The factor of each value that is the same in all iterations, by its number.

local affine = {}

--- Factors stay below this, and sums have few terms, so that nothing here wraps around or takes long.
local MAX_FACTOR, MAX_TERMS = 1 << 20, 8

---@param a tenon.Affine
---@param factor integer
---@param b tenon.Affine
---@return tenon.Affine? `a + factor * b`
local function combine(a, factor, b)
  local sum, count = { scale = a.scale + factor * b.scale, offset = a.offset + factor * b.offset, terms = {} }, 0
  for _, terms in ipairs({ a.terms, b.terms }) do
    for term in pairs(terms) do
      local total = (a.terms[term] or 0) + factor * (b.terms[term] or 0)
      sum.terms[term], count = total ~= 0 and total or nil, count + 1
    end
  end
  local is_modest = math.abs(sum.scale + 0.0) < MAX_FACTOR and math.abs(factor + 0.0) < MAX_FACTOR
  return (is_modest or b.scale == 0) and count <= MAX_TERMS and sum or nil
end

local LINEAR = { move = true, neg = true, add = true, sub = true, mul = true }
local ZERO = { scale = 0, offset = 0, terms = {} }

--- Whether two forms differ only by their offsets.
---@param a tenon.Affine
---@param b tenon.Affine
---@return boolean
function affine.is_parallel(a, b)
  local difference = combine(a, -1, b)
  return difference ~= nil and difference.scale == 0 and next(difference.terms) == nil
end

---@param a tenon.Affine|false|nil
---@param b tenon.Affine|false|nil
---@return boolean
function affine.is_same(a, b) return a and b and a.offset == b.offset and affine.is_parallel(a, b) or false end

---@param statement tenon.ir.Statement
---@param form_of fun(operand: tenon.ir.Operand): tenon.Affine?
---@return tenon.Affine?
local function form_of_result(statement, form_of)
  local op, first, second = statement.op, statement[1], statement[2]
  if statement.result.type ~= "int64" or not LINEAR[op] then return nil end
  local a, b = form_of(first), second and form_of(second)
  if not a or (second and not b) then return nil end
  if not b then return combine(ZERO, op == "neg" and -1 or 1, a) end
  if op ~= "mul" then return combine(a, op == "add" and 1 or -1, b) end
  if math.type(first) then return combine(ZERO, a.offset, b) end
  return math.type(second) and combine(ZERO, b.offset, a)
end

--- Gives a function that finds the form of an operand in a loop's body, or nil if it has none.
---@param loop tenon.ir.Statement
---@param assignments table<tenon.ir.Variable, tenon.ir.Statement[]> Those in the loop's body.
---@return fun(operand: tenon.ir.Operand): tenon.Affine?
function affine.finder(loop, assignments)
  local numbers, count = {}, 0
  local function number_of(key)
    if not numbers[key] then
      count = count + 1
      numbers[key] = count
    end
    return numbers[key]
  end

  -- Invariant variables get the same number if they are computed alike.
  local invariants, forms = {}, { [loop.result] = { scale = 1, offset = 0, terms = {} } }
  local function invariant_of(operand)
    if not ir.is_variable(operand) then return number_of(("%q"):format(operand)) end
    return invariants[operand] or (operand ~= loop.result and not assignments[operand] and number_of(operand))
  end
  local function form_of(operand)
    if math.type(operand) == "integer" then return { scale = 0, offset = operand, terms = {} } end
    local invariant = not forms[operand] and invariant_of(operand)
    return forms[operand] or invariant and { scale = 0, offset = 0, terms = { [invariant] = 1 } } or nil
  end

  -- A variable with several assignments has a form once they have all been seen to agree.
  local agreed = {}
  ir.walk(loop.body, function(statement)
    local result = statement.result
    if not result then return end
    local own, form = assignments[result], form_of_result(statement, form_of)
    if #own == 1 and ir.is_pure(statement) then
      local key = statement.op .. (statement.name or statement.dim or "") .. result.type
      for _, operand in ipairs(statement) do
        local invariant = key and invariant_of(operand)
        key = invariant and key .. " " .. invariant
      end
      invariants[result] = key and number_of(key)
    end
    agreed[result] = (statement == own[1] or affine.is_same(form, agreed[result])) and form or nil
    if statement == own[#own] then forms[result] = agreed[result] end
  end)
  return form_of
end

return affine
