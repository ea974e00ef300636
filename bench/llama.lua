-- The two things that are timed of the Llama example: reading a prompt, and adding one token to it.
package.path = "examples/?.lua;" .. package.path
local linear = require("llama.linear")
local Model = require("llama.model")
local tn = require("tenon")

---@param folder string
---@param activations string
---@param ids integer[]
---@param length integer How many tokens follow the prompt before it starts again.
---@return table<"prompt"|"decode"|"matrices", function>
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

  --- The rounded weights, for the reference to run on.
  function work.matrices()
    local matrices = {}
    local function add(layer) matrices[#matrices + 1] = linear.apply(layer, tn.eye(2 * layer.weight:size(1))).T:half() end
    for _, layer in ipairs(model.layers) do
      for _, name in ipairs({ "query_key_value", "attention_output", "gate_and_up", "down" }) do
        add(layer[name])
      end
    end
    add(model.head)
    return matrices
  end

  work.prompt()
  return work
end
