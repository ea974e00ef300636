-- Reads the files of a model's folder, which are laid out as on the Hugging Face hub.
local json = require("dkjson")
local tn = require("tenon")

local files = {}

---@param path string
---@return boolean
function files.exists(path)
  local file <close> = io.open(path, "rb")
  return file ~= nil
end

---@param path string
---@return string
function files.read(path)
  local file <close>, refusal = io.open(path, "rb")
  if not file then error(refusal, 0) end
  local text, problem = file:read("a")
  return text or error(("%s: %s"):format(path, problem), 0)
end

--- Reads a JSON object. A null is left out.
---@param path string
---@return table
function files.read_json(path)
  local is_parsed, value, _, problem = pcall(json.decode, files.read(path), 1, nil, nil)
  if is_parsed and type(value) == "table" then return value end
  error(("%s is not a JSON object: %s"):format(path, problem or "it is malformed"), 0)
end

--- Maps the weights into memory, from one file or else from the shards that an index lists. That is the order of
--- `transformers`, which leaves an old index behind when it saves one file.
---@param folder string
---@return table<string, tenon.Tensor>
function files.map_weights(folder)
  local single, index = folder .. "/model.safetensors", folder .. "/model.safetensors.index.json"
  return (tn.load((files.exists(single) or not files.exists(index)) and single or index, { mmap = true }))
end

return files
