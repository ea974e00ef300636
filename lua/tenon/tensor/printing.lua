-- Shows tensors as NumPy does: aligned columns, one format for all elements, and only the edges of a large one.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local stack = require("tenon.dispatch.stack")

local printing = {}

local PREFIX = "tensor("
local LINE_WIDTH, SUMMARISE_ABOVE, MOST_SHOWN, DIGITS = 80, 1000, 4096, 4
local GAP = {}

--- How many items to show at each end of every dim, or nil to show all.
---@param x tenon.Tensor
---@return integer?
local function edge_for(x)
  if x:numel() <= SUMMARISE_ABOVE then return nil end
  for edge = 3, 1, -1 do
    local shown = 1
    for _, size in ipairs(x.shape) do
      shown = shown * math.min(size, 2 * edge)
    end
    if shown <= MOST_SHOWN then return edge end
  end
  return 0
end

--- Gives nested lists of places in `values`, with GAP where items are left out.
---@param x tenon.Tensor
---@param values any[]
---@return any
local function gather(x, values)
  local shape, edge, index = x.shape, edge_for(x), {}
  local function visit(dim)
    if dim > #shape then
      values[#values + 1] = x:get(table.unpack(index, 1, #shape))
      return #values
    end
    local items, i = {}, 0
    while i < shape[dim] do
      if edge and i == math.max(edge, 1) and shape[dim] > math.max(2 * edge, 1) then
        items[#items + 1], i = GAP, shape[dim] - edge
      else
        index[dim] = i
        items[#items + 1], i = visit(dim + 1), i + 1
      end
    end
    return items
  end
  return visit(1)
end

--- Picks one format that suits all of `numbers`, with no more decimals than they need.
---@param numbers number[]
---@return fun(number: number): string
local function float_formatter(numbers)
  local smallest, largest, decimals = math.huge, 0, 0
  for _, number in ipairs(numbers) do
    local size = math.abs(number)
    if size > 0 and size < math.huge then
      smallest, largest = math.min(smallest, size), math.max(largest, size)
      decimals = math.max(decimals, #("%." .. DIGITS .. "f"):format(size):match("%p(%d-)0*$"))
    end
  end
  local is_wide = largest >= 1e8 or smallest < 1e-4 or (decimals > 0 and largest > 1e5 * smallest)
  local format = is_wide and "%." .. DIGITS .. "e" or "%#." .. decimals .. "f"
  return function(number)
    if number ~= number then return "nan" end
    return math.abs(number) == math.huge and (number > 0 and "inf" or "-inf") or format:format(number)
  end
end

---@param value integer
---@return string
local function unsigned_text(value)
  if value >= 0 then return tostring(value) end
  local tens = (value >> 1) // 5
  return ("%d%d"):format(tens, value - tens * 10)
end

---@param values any[]
---@param dtype string
---@return fun(value: any): string
local function formatter(values, dtype)
  local kind = core.dtypes[dtype].kind
  if kind == "float" then return float_formatter(values) end
  if kind ~= "complex" then return dtype == "uint64" and unsigned_text or tostring end
  local parts = {}
  for i, value in ipairs(values) do
    parts[2 * i - 1], parts[2 * i] = value.re, value.im
  end
  local format = float_formatter(parts)
  return function(value) return format(value.re) .. format(value.im):gsub("^[^-]", "+%0") .. "i" end
end

---@param items any
---@param texts string[] All of one width.
---@param indent integer
---@param dims integer
---@return string
local function layout(items, texts, indent, dims)
  if dims == 0 then return texts[items] end
  local margin = (" "):rep(indent + 1)
  local per_line = math.max((LINE_WIDTH - #margin) // (#texts[1] + 2), 1)
  local pieces = { "[" }
  for i, item in ipairs(items) do
    if i > 1 then
      local breaks = dims > 1 and dims - 1 or ((i - 1) % per_line == 0 and 1 or 0)
      pieces[#pieces + 1] = breaks == 0 and ", " or "," .. ("\n"):rep(breaks) .. margin
    end
    pieces[#pieces + 1] = item == GAP and "..." or layout(item, texts, indent + 1, dims - 1)
  end
  return table.concat(pieces) .. "]"
end

---@param x tenon.Tensor
---@return string
local function elements_text(x)
  local values, texts, width = {}, {}, 0
  local items = gather(x, values)
  local format = formatter(values, x.dtype)
  for i, value in ipairs(values) do
    texts[i] = format(value)
    width = math.max(width, #texts[i])
  end
  for i, text in ipairs(texts) do
    texts[i] = (" "):rep(width - #text) .. text
  end
  return layout(items, texts, #PREFIX, x.ndim)
end

--- A script that reads a text without the elements could act on it. `tn.jit` can then run the function plainly.
local function report_missing_elements()
  local interpreter = stack.current()
  while interpreter and not interpreter.can_run_plainly do
    interpreter = interpreter.parent
  end
  if not interpreter then
    local format = "the text of a tensor needs its values, which %s does not have; give the tensor itself to print"
    return errors.raise(format, assert(stack.current()).name)
  end
  interpreter.reads_text = true
end

---@param x tenon.Tensor
---@param is_read boolean? A script gets the text, which is otherwise only shown.
---@return string
function printing.format(x, is_read)
  if x:is_deleted() then return PREFIX .. "<deleted>)" end
  -- Showing a tensor that is being differentiated drops no derivative. One that has escaped cannot be detached.
  if core.is_traced() then
    local is_detached, detached = pcall(x.detach, x)
    x = is_detached and detached or x
  end
  local is_empty = x:numel() == 0
  -- Meta tensors have no elements, and nor have those that a transform is recording or batching.
  local is_readable = is_empty
    or pcall(x.get, x, table.unpack({ 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, 1, x.ndim))
  if is_read and not is_readable and core.is_traced() and x.device ~= "meta" then report_missing_elements() end
  local parts = { is_empty and "[]" or is_readable and elements_text(x) or "..." }
  if not is_readable or edge_for(x) or (is_empty and x.ndim > 1) then
    parts[#parts + 1] = "shape=" .. errors.list(x.shape)
  end
  local is_implied = x.dtype == "int64" or x.dtype == "bool" or x.dtype == core.get_default_dtype()
  if is_empty or not is_readable or not is_implied then parts[#parts + 1] = "dtype=" .. x.dtype end
  if x.device ~= "cpu" then parts[#parts + 1] = "device=" .. x.device end
  return PREFIX .. table.concat(parts, ", ") .. ")"
end

return printing
