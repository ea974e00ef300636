-- Differentiating and batching give a function copies of the tables that hold its tensors. An assignment to a copy
-- would not reach the caller's table, so it is an error unless the function returns the copy.
local errors = require("tenon.util.errors")
local tree = require("tenon.util.tree")

local copies = {}

---@alias tenon.Snapshot { copy: table, fields: table }

---@param structure tenon.Structure
---@param copy any
---@param snapshots tenon.Snapshot[]
local function take_snapshots(structure, copy, snapshots)
  for i, key in ipairs(structure.keys) do
    local child, inner = structure.children[i], rawget(copy, key)
    if child.keys then
      local fields = {}
      for name, value in next, inner do
        fields[name] = value
      end
      snapshots[#snapshots + 1] = { copy = inner, fields = fields }
      take_snapshots(child, inner, snapshots)
    end
  end
end

---@param snapshot tenon.Snapshot
---@return any key Nil if none has changed.
local function changed_key(snapshot)
  for key, old in next, snapshot.fields do
    local new = rawget(snapshot.copy, key)
    if not rawequal(old, new) and (rawequal(old, old) or rawequal(new, new)) then return key end
  end
  for key in next, snapshot.copy do
    if snapshot.fields[key] == nil then return key end
  end
  return nil
end

---@param results table
---@param wanted table
---@return boolean
local function is_among(results, wanted)
  local queue, is_queued = { results }, {}
  for _, holder in ipairs(queue) do
    for _, value in next, holder do
      if type(value) == "table" and not is_queued[value] then
        queue[#queue + 1], is_queued[value] = value, true
      end
    end
  end
  return is_queued[wanted] == true
end

--- Like `tree.unflatten` for a list of arguments. Also gives a function to pass the results through.
---@param name string The transform's.
---@param structure tenon.Structure
---@param tracers tenon.Tensor[]
---@return table arguments
---@return fun(...): ... checked
function copies.make(name, structure, tracers)
  local arguments, snapshots = tree.unflatten(structure, tracers), {}
  take_snapshots(structure, arguments, snapshots)
  local function checked(...)
    for _, snapshot in ipairs(snapshots) do
      local key = changed_key(snapshot)
      if key ~= nil and not is_among({ ... }, snapshot.copy) then
        errors.raise(
          "inside %s, the field '%s' of an argument was assigned, but the function has only a copy of that table; "
            .. "return the table, use a local, or write in place with copy_",
          name,
          key
        )
      end
    end
    return ...
  end
  return arguments, checked
end

return copies
