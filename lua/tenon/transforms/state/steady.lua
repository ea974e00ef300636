-- Records a function whose Lua code will not run again: a branch, a loop's body or a prepared call. It may not change
-- the Lua state outside it, but to fill a cache.
--
-- A change counts as filling a cache if a second recording changes nothing and computes the same. The tensors that go
-- into the cache are computed beforehand, outside the function.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local fingerprints = require("tenon.transforms.state.fingerprints")
local Footprint = require("tenon.transforms.state.footprint")
local graphs = require("tenon.graph")
local objects = require("tenon.transforms.state.objects")
local recording = require("tenon.transforms.recording")
local stack = require("tenon.dispatch.stack")
local state = require("tenon.transforms.state")
local Template = require("tenon.transforms.state.template")
local tree = require("tenon.util.tree")

local steady = {}

---@class tenon.SteadySettings The recorder's settings, and more.
---@field name string
---@field advice string What to do instead of changing Lua state.
---@field varying? tenon.Tensor[] Captured tensors that differ from run to run, as its arguments do.
---@field [string] any

---@class tenon.SteadyRecording
---@field recorder tenon.Recorder
---@field changes tenon.Change[]
---@field new_tables table[] Those that the changes lead to.
---@field stored tenon.Tensor[] The recorder's tracers among all those.
---@field values tenon.Value[] What they stand for.

---@param name string
---@return fun(): tenon.Footprint
local function starter(name)
  return function()
    return Footprint.new(name, { n = 0 }, function() return 0 end)
  end
end

---@param footprint tenon.Footprint
---@param f function
---@param ... any
---@return tenon.Packed
local function observe(footprint, f, ...)
  local results = state.observe(footprint, f, table.pack(...))
  if footprint.has_caught then
    errors.raise(
      "inside %s, pcall caught an error that may be due to recording; catch it outside, or test with tn.cond",
      footprint.name
    )
  end
  return errors.check(results, "%s cannot be recorded inside a finalizer or a debug hook", footprint.name)
end

---@param settings tenon.SteadySettings
---@param f function
---@param arguments tenon.Packed
---@return tenon.Footprint
---@return tenon.SteadyRecording
local function record_once(settings, f, arguments)
  return state.attempt(starter(settings.name), function(footprint)
    local recorder, made = {}, { stored = {}, values = {} }
    for name, value in pairs(settings) do
      recorder[name] = value
    end
    made.recorder = recording.record(recorder, function(...)
      local results = observe(footprint, f, ...)
      made.changes = footprint:changes()
      local template = Template.new(footprint, { n = 0 }, made.changes)
      made.new_tables = template.new_tables
      for _, tensor in ipairs(template.tensors) do
        if core.trace_of(tensor) then
          table.insert(made.stored, tensor)
          table.insert(made.values, recorder:unwrap(tensor))
        end
      end
      return table.unpack(results, 1, results.n)
    end, arguments)
    return made
  end)
end

--- Computes the stored tensors outside the function. Gives nil if one would differ from run to run.
---@param made tenon.SteadyRecording
---@param operand_count integer
---@param varying tenon.Tensor[]
---@return tenon.Tensor[]?
local function hoist(made, operand_count, varying)
  local recorder, is_needed, is_varying, nodes = made.recorder, {}, {}, {}
  for _, value in ipairs(made.values) do
    is_needed[value.node or value] = true
  end
  for i = #recorder.nodes, 1, -1 do
    local node = recorder.nodes[i]
    if is_needed[node] and node.has_effect then return nil end
    for _, value in ipairs(is_needed[node] and node:inputs() or {}) do
      is_needed[value.node or value] = true
    end
  end
  for _, node in ipairs(recorder.nodes) do
    nodes[#nodes + 1] = is_needed[node] and node or nil
  end
  for _, tensor in ipairs(varying) do
    is_varying[tensor] = true
  end
  -- Constants are made for real where they can be, so that they outlast a transform such as vmap.
  local interpreter = stack.any(stack.current(), "records") and stack.current() or nil
  for i, input in ipairs(recorder.inputs) do
    if is_needed[input] and (i <= operand_count or is_varying[recorder.sources[i]]) then return nil end
    if is_needed[input] then interpreter = stack.current() end
  end
  return stack.run(interpreter, function()
    local tensors = graphs.new(recorder.inputs, nodes, made.values):run(recorder.sources)
    return tree.map(tensors, function(tensor, i) return made.values[i].constant and tensor:clone() or tensor end)
  end)
end

--- Puts the tensors in the places of the tracers that were stored.
---@param made tenon.SteadyRecording
---@param tensors tenon.Tensor[]
local function fill_caches(made, tensors)
  local tensor_for = {}
  for i, tracer in ipairs(made.stored) do
    tensor_for[tracer] = tensors[i]
  end
  for _, change in ipairs(made.changes) do
    if tensor_for[change.new] then objects.set(change.holder, change.key, tensor_for[change.new]) end
  end
  for _, new_table in ipairs(made.new_tables) do
    for key, value in next, new_table do
      if tensor_for[value] then rawset(new_table, key, tensor_for[value]) end
    end
  end
end

---@param settings tenon.SteadySettings
---@param change tenon.Change
local function refuse(settings, change)
  errors.raise(
    "inside %s, %s is changed, but the function is recorded once and its Lua code does not run again; %s",
    settings.name,
    objects.describe(change.holder, change.key),
    settings.advice
  )
end

--- Like `recording.record`. It may call `f` twice.
---@param settings tenon.SteadySettings
---@param f function
---@param arguments tenon.Packed
---@return tenon.Recorder
function steady.record(settings, f, arguments)
  local footprint, first = record_once(settings, f, arguments)
  if not first.changes[1] then return first.recorder end
  local is_cache = false
  local _ <close> = setmetatable({}, { __close = function() return is_cache or state.undo(footprint) end })
  local operand_count = #tree.flatten(arguments)
  local tensors = hoist(first, operand_count, settings.varying or {})
  if not tensors then refuse(settings, first.changes[1]) end
  ---@cast tensors -nil
  fill_caches(first, tensors)

  local second_footprint, second = record_once(settings, f, arguments)
  state.undo(second_footprint)
  is_cache = not second.changes[1] and fingerprints.agree(first, second.recorder, tensors, operand_count)
  if not is_cache then refuse(settings, second.changes[1] or first.changes[1]) end
  return second.recorder
end

--- Calls `f(...)`, and then undoes whatever it has changed of the Lua state outside it.
---@param name string
---@param f function
---@param ... any
---@return any ...
function steady.try_out(name, f, ...)
  local arguments = table.pack(...)
  local footprint, results = state.attempt(
    starter(name),
    function(footprint) return observe(footprint, f, table.unpack(arguments, 1, arguments.n)) end
  )
  state.undo(footprint)
  return table.unpack(results, 1, results.n)
end

return steady
