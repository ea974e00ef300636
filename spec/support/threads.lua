-- Running code at a given thread count.
local expect = require("spec.support.expect")
local tn = require("tenon")

local threads = {}

--- Gives the results of `f` in a list.
function threads.with(count, f)
  local before = tn.get_num_threads()
  local _ <close> = setmetatable({}, { __close = function() tn.set_num_threads(before) end })
  tn.set_num_threads(count)
  return { f() }
end

--- Gives the tensors that `f` does, after checking that they are the same on one thread and on three.
---@param f fun(): tenon.Tensor, ...
---@return tenon.Tensor ...
function threads.agreed(f)
  local alone, shared = threads.with(1, f), threads.with(3, f)
  for i, result in ipairs(alone) do
    expect.equal(shared[i], result)
  end
  return table.unpack(alone)
end

return threads
