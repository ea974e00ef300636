-- JSON, through dkjson, which the build compiles in.
local core = require("tenon.core")
local dkjson = require("dkjson")

local json = {}

json.OBJECT, json.ARRAY = { __jsontype = "object" }, { __jsontype = "array" }

local MAX_DEPTH = 64

---@param value any
---@param key_order string[]? Keys to put first, in this order.
---@return string
function json.encode(value, key_order) return dkjson.encode(value, { keyorder = key_order }) end

--- Objects get the metatable OBJECT, arrays ARRAY, and null is `tn.none`. Gives nil and the reason for a bad text.
---@param text string
---@return any
---@return string?
function json.decode(text)
  local depth = 0
  for bracket in text:gsub("\\.", ""):gsub('"[^"]*"', ""):gmatch("[][{}]") do
    depth = depth + ((bracket == "[" or bracket == "{") and 1 or -1)
    if depth > MAX_DEPTH then return nil, ("it is nested more than %d deep"):format(MAX_DEPTH) end
  end
  local is_parsed, value, stop, problem = pcall(dkjson.decode, text, 1, core.none, json.OBJECT, json.ARRAY)
  if not is_parsed or value == nil then return nil, problem or "it is malformed" end
  if text:find("%S", stop) then return nil, "there is text after its end" end
  return value
end

return json
