-- What an export assumed of its inputs: their sizes, the numbers that it fixed, and the branches that it took. The
-- graph is right only for inputs that keep to these.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local files = require("tenon.util.files")
local numbers = require("tenon.formats.pt2.numbers")
local parse = require("tenon.formats.pt2.expressions")

---@class tenon.pt2.Input What a leaf of the arguments must be: a tensor, a fixed value, or else any number.
---@field name string
---@field ndim? integer
---@field fixed? any
---@field is_integer? boolean

---@class tenon.pt2.Size A dim of a tensor input, or an integer input itself.
---@field leaf integer
---@field dim? integer
---@field expression tenon.pt2.Expression

---@class tenon.pt2.Constraints
---@field inputs tenon.pt2.Input[]
---@field sizes tenon.pt2.Size[]
---@field ranges { expression: tenon.pt2.Expression, low: integer?, high: integer? }[]
---@field guards tenon.pt2.Expression[]
---@field leaves table<tenon.pt2.Source, integer> The input that each source of a guard reads.
local Constraints = {}
Constraints.__index = Constraints

-- An export takes dynamic sizes to be at least 2, only so as not to be specialised for 0 or 1.
local ASSUMED_MINIMUM = 2

local PROPERTIES = { size = true, stride = true, storage_offset = false } -- and whether each is of a dim

---@param size table A SymInt.
---@param fail tenon.Fail
---@return tenon.pt2.Expression
local function parse_size(size, fail)
  local expression = parse(size.as_expr and size.as_expr.expr_str or tostring(size.as_int), fail)
  if expression.sources[1] then fail("the size %s is damaged", expression.text) end
  return expression
end

---@param guard tenon.pt2.Expression
---@param signature tenon.pt2.Signature
---@param fail tenon.Fail
function Constraints:add_guard(guard, signature, fail)
  local is_known = not guard.symbols[1]
  for _, source in ipairs(guard.sources) do
    local leaf = (signature:input_at(source.path) or {}).leaf
    local input = self.inputs[leaf]
    if input and input.ndim then
      is_known = is_known and PROPERTIES[source.method] == (source.dim ~= nil)
      is_known = is_known and (not source.dim or (source.dim >= 0 and source.dim < input.ndim))
    else
      is_known = is_known and input ~= nil and not source.method
    end
    self.leaves[source] = leaf
  end
  if not is_known then fail("the constraint %s reads something other than the sizes of the inputs", guard.text) end
  table.insert(self.guards, guard)
end

---@param program table The document.
---@param signature tenon.pt2.Signature
---@param declared tenon.pt2.Operand[] What the graph has for each leaf of the arguments.
---@param fail tenon.Fail
---@return tenon.pt2.Constraints
function Constraints.read(program, signature, declared, fail)
  local self = setmetatable({ inputs = {}, sizes = {}, ranges = {}, guards = {}, leaves = {} }, Constraints)
  for leaf, operand in ipairs(declared) do
    local value, input = operand.value, { name = signature.inputs[leaf].name, fixed = operand.constant }
    if value and value.meta then
      input.ndim = #value.meta.sizes
      for i, size in ipairs(value.meta.sizes) do
        table.insert(self.sizes, { leaf = leaf, dim = i - 1, expression = parse_size(size, fail) })
      end
    elseif value and value.integer then
      input.is_integer = true
      table.insert(self.sizes, { leaf = leaf, expression = parse_size(value.integer, fail) })
    end
    self.inputs[leaf] = input
  end
  for text, range in pairs(program.range_constraints) do
    local low = range.min_val and range.min_val > ASSUMED_MINIMUM and range.min_val or nil
    local expression = parse_size({ as_expr = { expr_str = text } }, fail)
    table.insert(self.ranges, { expression = expression, low = low, high = range.max_val })
  end
  table.sort(self.ranges, function(a, b) return a.expression.text > b.expression.text end)
  for _, text in ipairs(program.guards_code or {}) do
    self:add_guard(parse(text, fail), signature, fail)
  end
  return self
end

---@param input tenon.pt2.Input
---@param given any
local function check_kind(input, given)
  local name, fixed = input.name, input.fixed
  if rawequal(given, core.none) and fixed ~= core.none then errors.raise("the input '%s' is missing", name) end
  local wanted
  if fixed ~= nil then
    local is_same = not core.is_tensor(given) and (given == fixed or (given ~= given and fixed ~= fixed))
    wanted = not is_same and files.printable(fixed == core.none and "nil" or tostring(fixed)) .. ", as in the export"
  elseif input.ndim then
    wanted = not (core.is_tensor(given) and given.ndim == input.ndim) and ("a tensor of %d dims"):format(input.ndim)
  elseif input.is_integer then
    wanted = math.type(given) ~= "integer" and "an integer"
  else
    wanted = type(given) ~= "number" and type(given) ~= "boolean" and "a number"
  end
  if wanted then errors.raise("the input '%s' must be %s, not %s", name, wanted, core.describe(given)) end
end

---@param size tenon.pt2.Size
---@param leaves any[]
---@return integer
local function actual(size, leaves) return size.dim and leaves[size.leaf]:size(size.dim) or leaves[size.leaf] end

--- Such as "dim 1 of the input 'x' is 7".
---@param size { leaf: integer, dim: integer? }
---@param value any
---@return string
function Constraints:fact(size, value)
  local subject = ("the input '%s' is %s"):format(self.inputs[size.leaf].name, value)
  return size.dim and ("dim %d of %s"):format(size.dim, subject) or subject
end

---@param expression tenon.pt2.Expression
---@param known table
---@return string[]
local function unknowns(expression, known)
  local names = {}
  for _, name in ipairs(expression.symbols) do
    if not known[name] then names[#names + 1] = name end
  end
  return names
end

--- Works out the symbols. A size that derives from one, as `2*s + 1`, is solved only if no size is the symbol itself.
---@param leaves any[]
---@return table<string, integer> known
---@return table<string, tenon.pt2.Size> origins The size that gave each.
function Constraints:solve(leaves)
  local known, origins = {}, {}
  for _, takes_derived in ipairs({ false, true }) do
    for _, size in ipairs(self.sizes) do
      local name, another = table.unpack(unknowns(size.expression, known), 1, 2)
      if name and not another then
        local function size_at(value)
          known[name] = value
          return numbers.find("trunc")({ size.expression.evaluate(known) })
        end
        local offset, given = size_at(0), actual(size, leaves)
        local slope = size_at(1) - offset
        local is_linear = slope ~= 0 and size_at(1000) == 1000 * slope + offset
        known[name] = nil
        if is_linear and (takes_derived or (slope == 1 and offset == 0)) then
          if (given - offset) % slope ~= 0 or (size.dim and (given - offset) // slope < 0) then
            errors.raise("%s, but the export needs %d * n + %d for a whole n", self:fact(size, given), slope, offset)
          end
          known[name], origins[name] = (given - offset) // slope, size
        end
      end
    end
  end
  return known, origins
end

---@param leaves any[]
function Constraints:check_sizes(leaves)
  local known, origins = self:solve(leaves)
  local function origin_of(expression)
    local origin = origins[expression.symbols[1]]
    return origin and self:fact(origin, actual(origin, leaves))
  end
  for _, size in ipairs(self.sizes) do
    local wanted = not unknowns(size.expression, known)[1] and size.expression.evaluate(known)
    if wanted and wanted ~= actual(size, leaves) then
      local origin = origin_of(size.expression)
      local reason = origin and ", since " .. origin or ""
      errors.raise("%s, but the export needs %s%s", self:fact(size, actual(size, leaves)), wanted, reason)
    end
  end
  for _, range in ipairs(self.ranges) do
    local expression, low, high = range.expression, range.low, range.high
    if expression.symbols[1] and not unknowns(expression, known)[1] then
      local value = numbers.find("pos")({ expression.evaluate(known) })
      local is_low = value < (low or value)
      if is_low or value > (high or value) then
        local limit = is_low and "at least " .. low or "at most " .. high
        local is_itself = value == actual(origins[expression.symbols[1]], leaves)
        local derived = is_itself and "" or (" for a size that it makes %s"):format(value)
        errors.raise("%s, but the export allows %s%s", origin_of(expression), limit, derived)
      end
    end
  end
end

---@param guard tenon.pt2.Expression
---@param leaves any[]
function Constraints:check_guard(guard, leaves)
  local known = {}
  for _, source in ipairs(guard.sources) do
    local given = leaves[self.leaves[source]]
    known[source] = given
    if source.method then known[source] = given[source.method](given, source.dim) end
  end
  if numbers.is_true(guard.evaluate(known)) then return end
  local facts, is_told = {}, {}
  for _, source in ipairs(guard.sources) do
    local fact = self:fact({ leaf = self.leaves[source], dim = source.dim }, known[source])
    if (source.method or "size") ~= "size" then fact = ("the %s of %s"):format(source.method, fact) end
    facts[#facts + 1], is_told[fact] = not is_told[fact] and fact or nil, true
  end
  errors.raise("%s, but the export assumed that %s", table.concat(facts, " and "), files.printable(guard.text))
end

--- Raises unless the leaves of a call's arguments keep to the constraints.
---@param leaves any[]
function Constraints:check(leaves)
  for leaf, input in ipairs(self.inputs) do
    check_kind(input, leaves[leaf])
  end
  self:check_sizes(leaves)
  for _, guard in ipairs(self.guards) do
    self:check_guard(guard, leaves)
  end
end

return Constraints
