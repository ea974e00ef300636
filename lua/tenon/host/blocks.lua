-- Prepared calls that take blocks of any length. A function may do anything with its arguments' sizes, so it is
-- compiled for every length. The plans mostly differ only in their numbers, and those that do share one variant.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tn = require("tenon")
local tree = require("tenon.util.tree")

local blocks = {}

-- Each length is compiled and warmed up, so more would take minutes.
local MAX_LENGTH = 8192

--- Checks which dims of a call's arguments vary, and notes them and the longest length.
---@param call tenon.PreparedCall
---@param dims table<integer, integer>|false
function blocks.set_dims(call, dims)
  call.longest, call.dim_of = 1, dims and {} or nil
  if not dims then return end
  local arguments, longest = tree.unflatten(call.structure, call.wholes), nil
  local function check(condition, format, ...)
    if not condition then errors.raise("cannot prepare %s: %s", call.name, format:format(...)) end
  end
  for i = 1, arguments.n do
    local x, dim = arguments[i], dims[i]
    if dim then
      check(
        core.is_tensor(x) and dim >= 0 and dim < x.ndim,
        "args[%d] is %s, which has no dim %d",
        i - 1,
        core.describe(x),
        dim
      )
      check(
        x:size(dim) == (longest or x:size(dim)),
        "args[%d] has the length %d, but another has %s",
        i - 1,
        x:size(dim),
        longest
      )
      longest, call.dim_of[x] = x:size(dim), dim
    end
  end
  for i = 1, arguments.n do
    local is_alike = not core.is_tensor(arguments[i]) or call.dim_of[arguments[i]] == dims[i]
    check(is_alike, "args[%d] is given twice, with different dims", i - 1)
  end
  check(longest and longest > 0, "a call that takes blocks needs a dim that varies, with a length of at least 1")
  check(longest <= MAX_LENGTH, "a block may have a length of at most %d, not %d; cut it in pieces", MAX_LENGTH, longest)
  call.longest = longest --[[@as integer]]
end

--- Whether a result of the first shape can be written to the start of a tensor of the second.
---@param shape integer[]
---@param room integer[]
---@return boolean
function blocks.fits(shape, room)
  for d, size in ipairs(shape) do
    if size > (room[d] or -1) then return false end
  end
  return #shape == #room
end

--- Returns the start of a tensor, with the given shape, and notes which tensor that is a part of.
---@param call tenon.PreparedCall
---@param whole tenon.Tensor
---@param shape integer[]
---@return tenon.Tensor
function blocks.cut(call, whole, shape)
  if not call.dim_of then return whole end
  local part = tn.ops.aten.alias(whole)
  for d, size in ipairs(shape) do
    part = size < part:size(d - 1) and part:narrow(d - 1, 0, size) or part
  end
  call.whole_of[part] = whole
  return part
end

---@param call tenon.PreparedCall
---@param length integer
local function set_length(call, length)
  local part_of = {}
  call.whole_of, call.is_shortened = {}, length < call.longest
  call.tensors = tree.map(call.wholes, function(whole)
    local dim, shape = call.dim_of and call.dim_of[whole], whole.shape
    if not dim then return whole end
    shape[dim + 1] = length
    part_of[whole] = part_of[whole] or blocks.cut(call, whole, shape)
    return part_of[whole]
  end)
end

--- Returns what `core.new_replay` needs to know of a plan's inputs.
---@param call tenon.PreparedCall
---@param plan userdata
---@param sources tenon.Tensor[]
---@param constants tenon.Tensor[]
---@return table
local function new_variant(call, plan, sources, constants)
  local arguments, position_of, input_of_slot, is_result = tree.unflatten(call.structure, call.tensors), {}, {}, {}
  local inputs = tree.map(sources, function(source, position)
    position_of[source] = position
    return call.whole_of[source] or source
  end)
  for i = 1, arguments.n do
    input_of_slot[i] = core.is_tensor(arguments[i]) and (position_of[arguments[i]] or 0) or -1
  end
  for i, result in ipairs(call.results) do
    input_of_slot[arguments.n + i] = 0
    for position, input in ipairs(inputs) do
      if rawequal(input, result) then
        input_of_slot[arguments.n + i], is_result[position] = position, not call.is_target[i] or nil
      end
    end
  end
  return { plan = plan, inputs = tree.join(inputs, constants), input_of_slot = input_of_slot, is_result = is_result }
end

--- Compiles a call for each of its lengths, and returns the description that `core.new_replay` takes.
---@param call tenon.PreparedCall
---@param compile_plan fun(call: tenon.PreparedCall): userdata, tenon.Tensor[]
---@return table
function blocks.compile_each(call, compile_plan)
  local variants, variant_of, words_of, number_of = {}, {}, {}, {}
  for length = call.longest, 1, -1 do
    set_length(call, length)
    local is_compiled, plan, sources = pcall(compile_plan, call)
    if not is_compiled then
      error(call.is_shortened and type(plan) == "string" and ("at the length %d: %s"):format(length, plan) or plan, 0)
    end
    local structure, words, constants = core.split_plan(plan)
    local parts = { structure }
    for _, source in ipairs(call.dim_of and sources or {}) do
      parts[#parts + 1] = ("%p %s"):format(call.whole_of[source] or source, call.whole_of[source] ~= nil)
    end
    for _, constant in ipairs(call.dim_of and constants or {}) do
      parts[#parts + 1] = string.pack("s", errors.list(constant:stride()) .. constant:tobytes())
    end
    local key = table.concat(parts)
    if not number_of[key] then
      variants[#variants + 1], number_of[key] = new_variant(call, plan, sources, constants), #variants + 1
    end
    variant_of[length], words_of[length] = number_of[key], words
  end
  local slot_count, takes_blocks = #variants[1].input_of_slot, call.dim_of ~= nil
  return {
    variants = variants,
    variant_of = variant_of,
    words_of = words_of,
    slot_count = slot_count,
    takes_blocks = takes_blocks,
  }
end

return blocks
