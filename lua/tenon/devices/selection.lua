-- Grids over a selection, which src/prims/indexing/selection.h describes. A thread takes a few elements of its last dim.
local builder = require("tenon.compiler.ir.builder")
local grids = require("tenon.backends.device.grids")
local ir = require("tenon.compiler.ir")
local loops = require("tenon.compiler.ir.loops")
local support = require("tenon.devices.support")

local aten, prims = support.aten, support.prims

local selections = { PICKED = -1 }

local UNROLL = 4

---@class tenon.DeviceSelection
---@field indices tenon.Tensor[]
---@field places integer[]
---@field size integer[]
local Selection = {}
Selection.__index = Selection

---@param indices tenon.Tensor[]
---@param places integer[]
---@param size integer[]
---@return tenon.DeviceSelection
function selections.new(indices, places, size)
  return setmetatable({ indices = indices, places = places, size = size }, Selection)
end

--- What a thread does at one element. `address` has the indices into `x`, and `at` those into the other tensors.
---@alias tenon.SelectionAction fun(b: tenon.ir.Builder, address: tenon.ir.Operand[], at: tenon.ir.Operand[], ...: any)

---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param address tenon.ir.Operand[]
---@return tenon.ir.Variable
local function load_picked(b, x, address)
  return b:define("int64", { op = "load", is_checked = true, x, table.unpack(address) })
end

---@type table<string, tenon.SelectionAction>
local ACTIONS = {}

function ACTIONS.check(b, address, _, x) load_picked(b, x, address) end
function ACTIONS.read(b, address, at, x, result) b:store(result, at, load_picked(b, x, address)) end
function ACTIONS.write(b, address, at, x, values) b:store(x, address, b:load("int64", values, at)).is_checked = true end

function ACTIONS.write_last(b, address, at, x, values, order, lasts)
  local is_last = b:op("eq", b:load("int64", order, at), load_picked(b, lasts, address))
  b:branch(is_last, function() ACTIONS.write(b, address, at, x, values) end)
end

for _, op in ipairs({ "add", "mul", "maximum", "minimum" }) do
  ACTIONS[op] = function(b, address, at, x, values)
    local update = b:store(x, address, b:load(x.dtype, values, at), "accumulate")
    update.name, update.is_checked = op, true
  end
end

--- The grid's parameters are the sizes, with the steps along the last dim after them, the indices and the operands.
---@param action string
---@param places integer[]
---@param ndim integer
---@param tensors tenon.Tensor[]
---@param index_count integer
---@return tenon.ir.Grid
local function new_grid(action, places, ndim, tensors, index_count)
  local b, index, parameters = builder.new(), ir.variable("int64"), {}
  for d = 1, ndim + 1 do
    parameters[d] = ir.variable("int64")
  end
  for i, tensor in ipairs(tensors) do
    parameters[ndim + 1 + i] = ir.tensor(tensor.dtype, tensor.ndim)
  end
  local steps, at = parameters[ndim + 1], {}
  local rest, step = loops.divide(b, index, steps)
  for d = ndim - 1, 2, -1 do
    rest, at[d] = loops.divide(b, rest, parameters[d])
  end
  at[1] = rest
  b:count(UNROLL, function(turn)
    at[ndim] = b:op("add", step, b:op("mul", turn, steps))
    b:branch(b:op("lt", at[ndim], parameters[ndim]), function()
      local address, next_index = {}, ndim + 2
      for d, place in ipairs(places) do
        address[d] = at[place + 1] or b:load("int64", parameters[next_index], at)
        next_index = next_index + (place == selections.PICKED and 1 or 0)
      end
      ACTIONS[action](b, address, at, table.unpack(parameters, ndim + 2 + index_count))
    end)
  end)
  return { name = action, parameters = parameters, index = index, body = b.body, is_in_range = true }
end

---@type table<string, tenon.ir.Grid>
local known_grids = {}

--- Launches an action on `x` and its other operands.
---@param action string
---@param waits boolean Whether to wait, and raise the error of an index that is out of range.
---@param x tenon.Tensor
---@param other tenon.Tensor? It broadcasts to the selection, and so does `order`.
---@param order tenon.Tensor?
---@param lasts tenon.Tensor? It has the shape of `x`.
function Selection:launch(action, waits, x, other, order, lasts)
  local size, tensors, count = self.size[1] and self.size or { 1 }, {}, 1
  for i, index in ipairs(self.indices) do
    tensors[i] = aten.expand(index, size)
  end
  for _, operand in ipairs({ x, other and aten.expand(other, size), order and aten.expand(order, size), lasts }) do
    tensors[#tensors + 1] = operand
  end
  local key = { action, tostring(waits), #size, table.concat(self.places, ",") }
  for i, tensor in ipairs(tensors) do
    key[4 + i] = tensor.dtype
  end
  local name, arguments = table.concat(key, " "), table.move(size, 1, #size, 1, { n = #size + 1 + #tensors })
  if not known_grids[name] then
    known_grids[name] = new_grid(action, self.places, #size, tensors, #self.indices)
    known_grids[name].can_stop = waits
  end
  arguments[#size + 1] = (size[#size] + UNROLL - 1) // UNROLL
  table.move(tensors, 1, #tensors, #size + 2, arguments)
  for d = 1, #size do
    count = count * arguments[d == #size and d + 1 or d]
  end
  grids.launch(known_grids[name], x.device, count, arguments)
end

--- The same selection with 1 for the size of each dim along which no index changes, unless `keeps(dim)` holds.
---@param keeps (fun(dim: integer): boolean)?
---@return tenon.DeviceSelection
function Selection:narrowed(keeps)
  local size = {}
  for d, length in ipairs(self.size) do
    local changes = keeps and keeps(d - 1)
    for _, index in ipairs(self.indices) do
      changes = changes or (index.ndim > #self.size - d and index:size(d - 1 - #self.size) ~= 1)
    end
    size[d] = changes and length or 1
  end
  return selections.new(self.indices, self.places, size)
end

--- Raises the error of the first index that is out of range, even where the selection is empty.
---@param x tenon.Tensor
function Selection:check(x)
  if not self.indices[1] then return end
  local shape = x.shape
  for d, place in ipairs(self.places) do
    if place ~= selections.PICKED then shape[d] = math.max(shape[d], 1) end
  end
  self:narrowed():launch("check", true, aten.expand(prims.empty({}, "int8", x.device), shape))
end

--- Writes values to a selection whose indices are in range. Where an element is selected again, the last value wins.
---@param x tenon.Tensor
---@param values tenon.Tensor
function Selection:write_in_order(x, values)
  local is_place = {}
  for _, place in ipairs(self.places) do
    is_place[place] = true
  end
  -- Two slices are the same or share nothing, so it is enough to find the last of each.
  local slices, shape, can_repeat = self:narrowed(function(dim) return not is_place[dim] end), x.shape, false
  for d, length in ipairs(slices.size) do
    can_repeat = can_repeat or (length > 1 and not is_place[d - 1])
  end
  if not can_repeat then return self:launch("write", false, x, values) end
  for d, place in ipairs(self.places) do
    shape[d] = slices.size[place + 1] == 1 and 1 or shape[d]
  end
  local order = prims.iota(slices.size, "int64", x.device, 0, 1)
  local lasts = aten.expand(prims.empty(shape, "int64", x.device), x.shape)
  slices:launch("write", false, lasts, order)
  slices:launch("maximum", false, lasts, order)
  self:launch("write_last", false, x, values, order, lasts)
end

return selections
