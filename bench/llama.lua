-- The two things that are timed of the Llama example: reading a prompt, and adding one token to it.
package.path = "examples/?.lua;" .. package.path
local Model = require("llama.model")

---@param folder string
---@param activations string
---@param ids integer[]
---@param length integer How many tokens follow the prompt before it starts again.
---@return { prompt: (fun(): tenon.Tensor), decode: (fun(): tenon.Tensor) }
return function(folder, activations, ids, length)
  local model = Model.load(folder, { precision = "int4", activations = activations })
  local cache, work, decoded = model:new_cache(), {}, 0

  function work.prompt()
    cache:truncate(0)
    return model:forward(cache, ids)
  end

  function work.decode()
    cache:truncate(#ids + decoded % length)
    decoded = decoded + 1
    return model:forward(cache, { ids[(decoded - 1) % length + 1] })
  end

  work.prompt()
  return work
end
