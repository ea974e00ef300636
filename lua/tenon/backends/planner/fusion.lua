-- Decides which group each fusable node joins. A group stays open, and can grow, until something needs one of its
-- results in memory. Open groups depend only on finished steps, so any two may be merged and any may be closed.
local core = require("tenon.core")
local Group = require("tenon.backends.planner.group")
local strided = require("tenon.tensor.strided")

local fusion = {}

-- Every temporary holds a whole row, and one thread works on it.
local MAX_ROW_LENGTH = 1 << 16

---@param node tenon.Node
---@return boolean
function fusion.is_reduction(node) return node.overload.role == "reduction" end

--- The dims that a reduction covers, if they make rows that lie in memory one after another.
---@param node tenon.Node
---@return table<integer, boolean>?
local function rows_of(node)
  local input, reduced, length, innermost = node.arguments[1], {}, 1, 0
  for _, dim in ipairs(#input.shape > 0 and node.arguments[2] or {}) do
    local d = dim % #input.shape + 1
    if input.shape[d] ~= 1 then
      reduced[d], length, innermost = true, length * input.shape[d], math.max(innermost, d)
    end
  end
  return length > 1 and length <= MAX_ROW_LENGTH and input.meta:stride(innermost - 1) == 1 and reduced or nil
end

--- An integer divisor in a tensor has to be checked for zeros first, which the op's own primitive does.
---@param node tenon.Node
---@return boolean
local function needs_checking(node)
  if node.overload.role ~= "division" or core.dtypes[node.results[1].dtype].kind ~= "integer" then return false end
  local divisor = node.arguments[2].number
  return not divisor or divisor == 0
end

--- Gives the shape that a node's loop runs over and the dims that it reduces, or nothing if it cannot be fused.
---@param node tenon.Node
---@return integer[]?
---@return table<integer, boolean>?
local function iteration_of(node)
  local op = node.overload
  if op.role == "cast" or (op.traits.elementwise and not needs_checking(node)) then return node.results[1].shape end
  local reduced = fusion.is_reduction(node) and rows_of(node)
  if reduced then return node.arguments[1].shape, reduced end
end

--- Whether a strided view only repeats its base, as broadcasting would.
---@param base tenon.StridedView
---@param geometry tenon.StridedView
---@return boolean
local function is_broadcast(base, geometry)
  local added = #geometry.shape - #base.shape
  if added < 0 or geometry.offset ~= 0 or geometry.dtype ~= base.dtype then return false end
  for d, size in ipairs(geometry.shape) do
    local own = base.shape[d - added] or 1
    local expected = own > 1 and base.strides[d - added] or 0
    if (own ~= 1 and own ~= size) or (size > 1 and geometry.strides[d] ~= expected) then return false end
  end
  return true
end

---@param planner tenon.Planner
---@param value tenon.Value
---@return tenon.Value
local function source_of(planner, value)
  while true do
    value = planner.facts.same_as[value] or value
    local base_value, base, geometry = planner:geometry_of(value)
    if not (base_value and is_broadcast(base, geometry)) then return value end
    value = base_value
  end
end

---@param group tenon.Group
---@param shape integer[]
---@param reduced table?
---@return boolean
local function suits(group, shape, reduced)
  return strided.same_shape(group.shape, shape)
    or (not reduced and group.row_shape ~= nil and strided.same_shape(group.row_shape, shape))
end

--- The open group that has made some of `sources`, with any others that have merged into it.
---@param planner tenon.Planner
---@param sources tenon.Value[]
---@param shape integer[]
---@param reduced table?
---@return tenon.Group?
local function producing_group(planner, sources, shape, reduced)
  for _, source in ipairs(sources) do
    local group = planner:open_group_of(source)
    if not (group and suits(group, shape, reduced)) then planner:view_of(source) end
  end
  local chosen
  for _, source in ipairs(sources) do
    local group = planner:open_group_of(source)
    if group and chosen and group ~= chosen then
      chosen = planner:merge(chosen, group)
    else
      chosen = chosen or group
    end
  end
  return chosen
end

--- An open group that reads one of `sources` already, so that joining it saves a pass over that.
---@param planner tenon.Planner
---@param sources tenon.Value[]
---@param shape integer[]
---@return tenon.Group?
local function sibling_group(planner, sources, shape)
  local chosen
  for _, source in ipairs(sources) do
    local loaders = strided.same_shape(source.shape, shape) and planner.loaders[source] or {}
    while loaders[1] and (loaders[1].is_closed or not strided.same_shape(loaders[1].shape, shape)) do
      table.remove(loaders, 1)
    end
    if loaders[1] and (not chosen or loaders[1].number < chosen.number) then chosen = loaders[1] end
  end
  return chosen
end

--- Adds a node to a group, unless that would outgrow it or its strides would not make rows.
---@param planner tenon.Planner
---@param group tenon.Group
---@param member tenon.Member
---@param sources tenon.Value[]
---@param reduced table?
---@return boolean
local function admit(planner, group, member, sources, reduced)
  local result, loads, more = member.node.results[1], {}, { strided.whole(member.node.results[1].meta) }
  for _, source in ipairs(sources) do
    if planner:open_group_of(source) ~= group and not group.loads[source] then
      loads[source] = planner:view_of(source)
      more[#more + 1] = loads[source]
    end
  end
  if not (group:has_room(1, #more) and group:can_fold(reduced or group.reduced, more)) then return false end
  group:set_rows(reduced)
  for _, source in ipairs(sources) do
    if loads[source] then
      group:load(source, loads[source])
      planner.loaders[source] = planner.loaders[source] or {}
      table.insert(planner.loaders[source], group)
    end
    if group.unread[source] then group.unread[source] = group.unread[source] - 1 end
  end
  group.members[#group.members + 1], group.unread[result] = member, planner.facts.readers[result] or 0
  planner.group_of[result] = group
  return true
end

--- Gives false if the node has to run by itself.
---@param planner tenon.Planner
---@param node tenon.Node
---@return boolean
function fusion.join(planner, node)
  local shape, reduced = iteration_of(node)
  if not shape then return false end
  local member, sources = { node = node, sources = {} }, {}
  for _, operand in ipairs(node:inputs()) do
    if operand.number == nil or not node.overload.traits.elementwise then
      member.sources[operand] = source_of(planner, operand)
      sources[#sources + 1] = member.sources[operand]
    end
  end
  local group = producing_group(planner, sources, shape, reduced) or sibling_group(planner, sources, shape)
  if group and admit(planner, group, member, sources, reduced) then return true end
  group = Group.new(shape)
  if not admit(planner, group, member, sources, reduced) then return false end
  group.number, planner.groups[#planner.groups + 1] = #planner.groups + 1, group
  return true
end

return fusion
