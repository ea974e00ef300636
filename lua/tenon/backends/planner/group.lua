-- A group of nodes that becomes one tile program: elementwise ops of one shape, reductions of its rows, and elementwise
-- ops on what those give.
local core = require("tenon.core")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

---@class tenon.Member
---@field node tenon.Node
---@field sources table<tenon.Value, tenon.Value> For each operand, the value that it is or that it broadcasts.

---@class tenon.Group
---@field shape integer[]
---@field reduced? table<integer, boolean> The dims of a row, counted from 1.
---@field row_shape? integer[]
---@field members tenon.Member[]
---@field loads table<tenon.Value, tenon.BufferView>
---@field loaded tenon.BufferView[] The same views, in order.
---@field number? integer Its place among the groups, in the order in which they were opened.
---@field stores { value: tenon.Value, view: tenon.BufferView }[]
---@field unread table<tenon.Value, number> For each member's result, how many reads are not the group's own.
---@field is_closed? boolean
local Group = {}
Group.__index = Group

-- These stay within the executor's limits on operands and registers, whatever casts the members need.
local MAX_OPERANDS, MAX_MEMBERS = core.limits.operands - 2, 32
local SHORTEST_ROW = 32 -- that repays a loop of its own
local RANKS, PACKED = core.enums.rank, core.packed_forms()

---@param shape integer[]
---@return tenon.Group
function Group.new(shape)
  return setmetatable({ shape = shape, members = {}, loads = {}, loaded = {}, stores = {}, unread = {} }, Group)
end

--- Returns a group that only copies a value.
---@param value tenon.Value
---@param source tenon.BufferView
---@param target tenon.BufferView
---@return tenon.Group
function Group.copying(value, source, target)
  local group = Group.new(target.shape)
  group.loads[value], group.loaded[1], group.stores[1] = source, source, { value = value, view = target }
  return group
end

--- Gives a strided view with a row's dims moved to the end and merged, or nil if its strides do not allow that.
---@param geometry tenon.StridedView
---@param shape integer[]
---@param reduced table<integer, boolean>
---@return integer[]? shape
---@return integer[] strides
local function fold_rows(geometry, shape, reduced)
  local sizes, strides, added = {}, {}, #shape - #geometry.shape
  local length, row_stride, is_repeated = 1, 0, false
  for d = #shape, 1, -1 do
    local size = geometry.shape[d - added] or 1
    local stride = size > 1 and geometry.strides[d - added] or 0
    if not reduced[d] then
      table.insert(sizes, 1, size)
      table.insert(strides, 1, stride)
    elseif shape[d] > 1 then
      if length == 1 then
        row_stride, is_repeated = stride, size == 1
      elseif stride ~= row_stride * length then
        return nil, strides
      end
      length = length * shape[d]
    end
  end
  sizes[#sizes + 1], strides[#strides + 1] = is_repeated and 1 or length, row_stride
  return sizes, strides
end

--- Whether the group could run with these rows, if it also had the given strided views.
---@param reduced table<integer, boolean>?
---@param more table<any, tenon.StridedView>
---@return boolean
function Group:can_fold(reduced, more)
  if not reduced then return true end
  local function folds(geometry) return fold_rows(geometry, self.shape, reduced) ~= nil end
  for _, geometry in pairs(more) do
    if not folds(geometry) then return false end
  end
  if self.reduced then
    for d = 1, #self.shape do
      if self.reduced[d] ~= reduced[d] then return false end
    end
    return true
  end
  for _, geometry in pairs(self:views()) do
    if not folds(geometry) then return false end
  end
  return true
end

--- All that it reads, and all that it writes or may come to.
---@return tenon.StridedView[]
function Group:views()
  local all = {}
  for _, view in pairs(self.loads) do
    all[#all + 1] = view
  end
  for _, store in ipairs(self.stores) do
    all[#all + 1] = store.view
  end
  for value, count in pairs(self.unread) do
    all[#all + 1] = count > 0 and strided.whole(value.meta) or nil
  end
  return all
end

--- How many operands its program may come to have.
---@return integer
function Group:operand_count()
  local count = #self.loaded + #self.stores
  for _, unread in pairs(self.unread) do
    count = count + (unread > 0 and 1 or 0)
  end
  return count
end

---@param members integer
---@param operands integer
---@return boolean
function Group:has_room(members, operands)
  return #self.members + members <= MAX_MEMBERS and self:operand_count() + operands <= MAX_OPERANDS
end

---@param reduced table<integer, boolean>?
function Group:set_rows(reduced)
  if not reduced or self.reduced then return end
  self.reduced, self.row_shape = reduced, {}
  for d, size in ipairs(self.shape) do
    self.row_shape[d] = reduced[d] and 1 or size
  end
end

--- The dims along which its first result lies innermost and `view` is constant, and how many elements they have.
---@param view tenon.StridedView
---@return table<integer, boolean>
---@return integer
function Group:constant_dims(view)
  local strides, added, dims, length = self.stores[1].view.strides, #self.shape - #view.shape, {}, 1
  for d = #self.shape, 1, -1 do
    if self.shape[d] > 1 then
      local moves = (view.shape[d - added] or 1) > 1 and view.strides[d - added] ~= 0
      if moves then return dims, length end
      if strides[d] ~= length then break end
      dims[d], length = true, length * self.shape[d]
    end
  end
  return dims, 1
end

--- Gives the group with rows along which some inputs are constant, as a channel's scale is over an image, or else the
--- group itself. Packed loops keep such inputs in registers, and so nothing repeats them into tiles.
---@return tenon.Group
function Group:with_rows()
  if self.reduced or #self.members < 2 or not PACKED[self.stores[1].view.dtype] then return self end
  local chosen, shortest = nil, math.huge
  for _, view in ipairs(self.loaded) do
    local dims, length = self:constant_dims(view)
    if length >= SHORTEST_ROW and length < shortest then
      chosen, shortest = dims, length
    end
  end
  if not (chosen and self:can_fold(chosen, {})) then return self end
  return setmetatable({ reduced = chosen }, { __index = self })
end

---@param value tenon.Value
---@param view tenon.BufferView
function Group:load(value, view)
  if self.loads[value] then return end
  self.loads[value], self.loaded[#self.loaded + 1] = view, view
  view.buffer.readers[self] = true
end

--- Takes over the work of another open group of the same shape, if it can.
---@param other tenon.Group
---@return boolean
function Group:absorb(other)
  local reduced = self.reduced or other.reduced
  if
    not (strided.same_shape(self.shape, other.shape) and self:has_room(#other.members + 1, other:operand_count() + 4))
  then
    return false
  end
  if not (self:can_fold(reduced, {}) and other:can_fold(reduced, {})) then return false end
  self:set_rows(reduced)
  table.move(other.members, 1, #other.members, #self.members + 1, self.members)
  for _, store in ipairs(other.stores) do
    self.stores[#self.stores + 1] = store
    store.view.buffer.writers[other], store.view.buffer.writers[self] = nil, true
  end
  for value, view in pairs(other.loads) do
    view.buffer.readers[other] = nil
    self:load(value, view)
  end
  for value, count in pairs(other.unread) do
    self.unread[value] = count
  end
  return true
end

---@param view tenon.BufferView
---@return tenon.BufferView
function Group:as_operand(view)
  if not self.reduced then return view end
  local shape, strides = fold_rows(view, self.shape, self.reduced)
  return { buffer = view.buffer, offset = view.offset, dtype = view.dtype, shape = shape, strides = strides }
end

---@param view tenon.BufferView As an operand.
---@param by_rows boolean
---@return string
local function width_of(view, by_rows)
  local last = #view.shape
  for d = last, 1, -1 do
    if view.shape[d] > 1 and view.strides[d] ~= 0 then return by_rows and d < last and "row" or "element" end
  end
  return "uniform"
end

---@param value tenon.Value
---@return integer
local function rank_of(value)
  if #value.shape > 0 then return RANKS.dimensioned end
  return core.is_weak(value.meta) and RANKS.weak or RANKS.zero_dim
end

--- Adds the group's program to a plan.
---@param plan userdata
---@param meta_of fun(view: tenon.BufferView): tenon.Tensor
function Group:emit(plan, meta_of)
  local by_rows, registers, loaded = self.reduced ~= nil, {}, {}
  local everywhere = { shape = self.shape, strides = tree.map(self.shape, function() return 0 end) }
  core.begin_program(plan, by_rows and fold_rows(everywhere, self.shape, self.reduced) or self.shape, by_rows)
  local function register_of(value)
    if not registers[value] then
      local view = self:as_operand(self.loads[value])
      loaded[#loaded + 1], registers[value] = view, core.emit_load(plan, view.dtype, width_of(view, by_rows))
    end
    return registers[value]
  end

  for _, member in ipairs(self.members) do
    local op, arguments, result = member.node.overload, member.node.arguments, member.node.results[1]
    if op.traits.elementwise then
      local terms = {}
      for i = 1, #op.schema.arguments do
        local term = arguments[i]
        if type(term) == "table" and term.number ~= nil then
          term = term.number
        elseif type(term) == "table" then
          term = { register_of(member.sources[term]), rank_of(term) }
        end
        terms[i] = term
      end
      registers[result] = core.emit_map(plan, op.primitive, table.unpack(terms))
    elseif op.role == "cast" then
      registers[result] = core.emit_cast(plan, register_of(member.sources[arguments[1]]), result.dtype)
    else
      registers[result] = core.emit_reduce(plan, op.primitive, register_of(member.sources[arguments[1]]), result.dtype)
    end
  end

  local operands = {}
  for i, store in ipairs(self.stores) do
    local is_per_row = by_rows and not strided.same_shape(store.view.shape, self.shape)
    core.emit_store(plan, core.emit_cast(plan, register_of(store.value), store.view.dtype), is_per_row)
    operands[i] = meta_of(self:as_operand(store.view))
  end
  for _, view in ipairs(loaded) do
    operands[#operands + 1] = meta_of(view)
  end
  core.end_program(plan, operands)
end

return Group
