-- Prints a line of JSON for each deterministic aten overload: its name, and the arguments of its examples.
local tn = require("tenon")

-- Examples are no part of the public API, so this borrows the `require` of Tenon's own modules.
local function private_require()
  for i = 1, math.huge do
    local name, value = debug.getupvalue(tn.register_function, i)
    if assert(name) == "_ENV" then return value.require end
  end
end

local internal = private_require()
local json

local function joined(items) return "[" .. table.concat(items, ",") .. "]" end

local function table_json(value)
  local items = {}
  for key, item in pairs(value) do
    if type(key) == "string" and key ~= "n" then items[#items + 1] = ('"%s":%s'):format(key, json(item)) end
  end
  if #items > 0 then return "{" .. table.concat(items, ",") .. "}" end
  for i = 1, value.n or #value do
    items[i] = json(value[i])
  end
  return joined(items)
end

function json(value)
  if value == nil or value == tn.none then return "null" end
  if tn.is_tensor(value) then
    local bytes = json({ value:tobytes():byte(1, -1) })
    return ('{"bytes":%s,"dtype":"%s","shape":%s}'):format(bytes, value.dtype, json(value.shape))
  end
  if type(value) == "table" then return table_json(value) end
  if type(value) == "userdata" then return ('{"re":%s,"im":%s}'):format(json(value.re), json(value.im)) end
  if type(value) == "string" then return '"' .. value .. '"' end
  if value ~= value then return "NaN" end
  return (tostring(value):gsub("inf", "Infinity"))
end

for _, qualified in ipairs(tn.op_names("aten")) do
  local name = qualified:match("::(.*)")
  for _, definition in ipairs(internal("tenon.registry").definitions[qualified]) do
    if not definition.options.nondeterministic then
      internal("ops.lib.samples").restart()
      local schema, examples = definition.source:gsub('"', "'"), definition.options.examples()
      print(json({ name = name .. "." .. definition.overload, schema = schema, examples = examples }))
    end
  end
end
