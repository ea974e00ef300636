-- What a recorded function returned and stored outside itself, in a form that each later call can make again: with its
-- own tensors, with the outside objects that it finds, and with new tables.
--
-- Each value has a number, which stands for a constant, a slot, a tensor of the recording or a new table.
local core = require("tenon.core")
local objects = require("tenon.transforms.state.objects")

---@class tenon.Template
---@field slots integer[] Those that it needs.
---@field tensors tenon.Tensor[] Those that are not outside, each once.
---@field new_tables table[] As the recording made them.
---@field is_repeatable boolean Not if it has a new closure, coroutine or userdata.
---@field is_flat boolean It does nothing but return its tensors, in order.
---@field numbers { slots: integer[], tensors: integer[], tables: integer[], results: integer[] }
---@field constants table<integer, any>
---@field stores integer[] A holder, a key and a value for each variable to set.
---@field metatables table<integer, integer> By new table.
local Template = {}
Template.__index = Template

---@param value any
---@return boolean
local function is_immutable(value)
  return not objects.is_object(value) or rawequal(value, core.none) or core.is_cnumber(value) or core.record_of(value)
end

---@generic T
---@param list T[]
---@param item T
local function append(list, item) list[#list + 1] = item end

---@param footprint tenon.Footprint
---@param results tenon.Packed
---@param changes tenon.Change[]
---@return tenon.Template
function Template.new(footprint, results, changes)
  local numbers = { slots = {}, tensors = {}, tables = {}, results = {} }
  local self = { numbers = numbers, slots = {}, tensors = {}, constants = {}, stores = {}, metatables = {} }
  self.new_tables, self.is_repeatable = {}, true
  local count, known = 0, {}

  local function number_of(value)
    if known[value] then return known[value] end
    count = count + 1
    if objects.is_object(value) then known[value] = count end
    if is_immutable(value) then
      self.constants[count] = value
    elseif footprint.slots[value] then
      append(self.slots, footprint.slots[value])
      append(numbers.slots, count)
    elseif core.is_tensor(value) then
      append(self.tensors, value)
      append(numbers.tensors, count)
    elseif type(value) == "table" and not objects.is_engines(value) then
      append(self.new_tables, value)
      append(numbers.tables, count)
    else
      self.is_repeatable = false
    end
    return count
  end

  local function add_store(holder, key, value)
    table.move({ number_of(holder), number_of(key), number_of(value) }, 1, 3, #self.stores + 1, self.stores)
  end

  for i = 1, results.n do
    numbers.results[i] = number_of(results[i])
  end
  for _, change in ipairs(changes) do
    add_store(change.holder, change.key, change.new)
  end
  for _, new_table in ipairs(self.new_tables) do -- the list grows as it goes
    for key, value in next, new_table do
      add_store(new_table, key, value)
    end
    local metatable = core.raw_metatable(new_table)
    self.metatables[known[new_table]] = metatable and number_of(metatable)
  end
  self.is_flat = count == results.n and #self.tensors == results.n
  return setmetatable(self --[[@as tenon.Template]], Template)
end

--- Lets go of what the recording made.
function Template:release()
  self.tensors, self.new_tables = {}, {}
end

--- Carries out the stores, and gives the results.
---@param inputs any[] It has the values of `self.slots` after `skipped` others.
---@param skipped integer
---@param tensors tenon.Tensor[] To stand for `self.tensors`.
---@return any ...
function Template:apply(inputs, skipped, tensors)
  local numbers, constants, stores, values = self.numbers, self.constants, self.stores, {}
  for i, number in ipairs(numbers.slots) do
    values[number] = inputs[skipped + i]
  end
  for i, number in ipairs(numbers.tensors) do
    values[number] = tensors[i]
  end
  for _, number in ipairs(numbers.tables) do
    values[number] = {}
  end
  for i = 1, #stores, 3 do
    local key, value = stores[i + 1], stores[i + 2]
    objects.set(values[stores[i]], values[key] or constants[key], values[value] or constants[value])
  end
  for number, metatable in next, self.metatables do
    setmetatable(values[number], values[metatable])
  end
  local results = {}
  for i, number in ipairs(numbers.results) do
    results[i] = values[number] or constants[number]
  end
  return table.unpack(results, 1, #numbers.results)
end

return Template
