-- Compiles a host's prepared call to a plan that writes its results to lasting tensors, and does so again whenever a
-- library is loaded. A call that takes blocks gets a plan for each length.
local backends = require("tenon.backends")
local blocks = require("tenon.host.blocks")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local host = require("tenon.host")
local loading = require("tenon.registry.loading")
local stack = require("tenon.dispatch.stack")
local steady = require("tenon.transforms.state.steady")
local tn = require("tenon")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

local preparing = {}

---@class tenon.PreparedCall
---@field slot userdata Its C side.
---@field name string
---@field wholes tenon.Tensor[] The tensors among its arguments.
---@field tensors tenon.Tensor[] The same, cut to the length that is being compiled.
---@field whole_of table<tenon.Tensor, tenon.Tensor> For each tensor that has been cut to that length, the whole one.
---@field is_shortened boolean Whether that length is less than the longest.
---@field dim_of? table<tenon.Tensor, integer> For a call that takes blocks, the dim that varies in each whole tensor.
---@field longest integer
---@field structure table
---@field results? tenon.Tensor[]
---@field replay userdata|false The one that it runs now.
---@field is_target table<integer, boolean> Which results are arguments that an op writes.

---@type table<tenon.PreparedCall, boolean> The host keeps each alive.
local calls = setmetatable({}, { __mode = "k" })

---@param call tenon.PreparedCall
---@param format string
---@param ... any
local function refuse(call, format, ...) errors.raise("cannot prepare %s: %s", call.name, format:format(...)) end

--- A tensor that the host gives twice arrives as two values, which would count as overlapping.
---@param tensors tenon.Tensor[]
---@return tenon.Tensor[]
local function with_twins_merged(tensors)
  local by_view = {}
  return tree.map(tensors, function(tensor)
    local view = ("%d %s %s"):format(
      select(4, core.locate(tensor)),
      core.describe(tensor),
      errors.list(tensor:stride())
    )
    if tensor:is_read_only() then return tensor end
    by_view[view] = by_view[view] or tensor
    return by_view[view]
  end)
end

---@param call tenon.PreparedCall
---@param results table Packed.
---@param is_op boolean
local function make_results(call, results, is_op)
  call.results = {}
  for i = 1, results.n do
    local result = results[i]
    for _, tensor in ipairs(is_op and call.tensors or {}) do
      call.is_target[i] = call.is_target[i] or rawequal(tensor, result)
    end
    call.results[i] = call.is_target[i] and (call.whole_of[result] or result)
      or stack.run(nil, tn.zeros, result.shape, { dtype = result.dtype })
  end
end

---@param call tenon.PreparedCall
---@param results table Packed.
local function store_results(call, results)
  if results.n ~= #call.results then
    refuse(call, "it gave %d results, and would now give %d", #call.results, results.n)
  end
  for i, kept in ipairs(call.results) do
    local result = results[i]
    local fits = (call.is_shortened and blocks.fits or strided.same_shape)(result.shape, kept.shape)
    if result.dtype ~= kept.dtype or not fits then
      refuse(call, "result %d was %s, and would now be %s", i, core.describe(kept), core.describe(result))
    end
    if call.is_target[i] and not rawequal(call.whole_of[result] or result, kept) then
      refuse(call, "result %d is no longer its argument", i)
    end
  end
  for i, kept in ipairs(call.results) do
    if not call.is_target[i] then core.assign(stack.run(nil, blocks.cut, call, kept, results[i].shape), results[i]) end
  end
end

---@param call tenon.PreparedCall
local function run(call)
  local is_found, f = pcall(host.find, call.name)
  if not is_found then error(call.results and "a prepared call needs it, but " .. f or f, 0) end
  local results = table.pack(f(tree.unpack(call.structure, call.tensors)))
  for i = 1, results.n do
    if not core.is_tensor(results[i]) then
      refuse(call, "result %d is %s, not a tensor", i, core.describe(results[i]))
    end
  end
  if not call.results then make_results(call, results, core.record_of(f) ~= nil) end
  store_results(call, results)
end

---@param call tenon.PreparedCall
---@return userdata plan
---@return tenon.Tensor[] inputs
local function compile_plan(call)
  local settings = { name = "tenon_prepare", has_exact_inputs = true, varying = call.tensors }
  settings.advice = "keep what changes in a tensor, and write to that in place"
  local recorder = steady.record(settings, function() run(call) end, { n = 0 })
  if recorder.has_aliases then refuse(call, "it writes to a tensor that overlaps another in part") end
  for _, source in ipairs(recorder.sources) do
    if source.device == "meta" then refuse(call, "it uses a meta tensor, which has no elements") end
  end
  local graph = recorder:graph()
  if graph.outputs[1] then refuse(call, "it resizes or replaces a tensor") end
  -- Constants that differ by length would keep the plans for blocks from sharing a variant.
  local plan, node = backends.whole_plan(graph, not call.dim_of and recorder.sources)
  if node then refuse(call, "%s would run Lua, as a CPU body in Lua does", node.overload.name) end
  return assert(plan), recorder.sources
end

---@param call tenon.PreparedCall
---@return userdata replay
local function compile(call)
  local replay = core.new_replay(blocks.compile_each(call, compile_plan))
  core.give_streams(replay, call.replay)
  return replay
end

---@param call tenon.PreparedCall
---@param replay userdata
local function publish(call, replay)
  core.publish(call.slot, replay)
  call.replay = replay
end

function loading.before_keeping()
  local replays = {}
  for call in pairs(calls) do
    replays[call] = core.is_wanted(call.slot)
  end
  for call, is_wanted in pairs(replays) do
    replays[call] = is_wanted and compile(call) or nil
  end
  return function()
    for call, replay in pairs(replays) do
      publish(call, replay)
    end
  end
end

---@param slot userdata
---@param name string
---@param dims table<integer, integer>|false By argument, the dim whose length varies.
---@param ... any
---@return tenon.PreparedCall
---@return tenon.Tensor ... Its results.
function preparing.prepare(slot, name, dims, ...)
  local tensors, structure = tree.flatten(table.pack(...))
  local call = {
    slot = slot,
    name = name,
    wholes = with_twins_merged(tensors),
    structure = structure,
    is_target = {},
    replay = false,
  }
  blocks.set_dims(call, dims)
  publish(call, compile(call))
  calls[call] = true
  return call, table.unpack(call.results)
end

return preparing
