-- Labels for graph nodes and profiles. Scopes belong to their coroutine.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@alias tenon.Labels table<string, string> Never changed once made, so they can be shared.

local metadata = {}

local NO_LABELS = {}

---@class tenon.Scope
---@field [1] string? The labels as text, for the signatures of compiled functions.
---@field labels tenon.Labels
---@field thread thread
---@field outer tenon.Scope?
local Scope = { __name = "tenon.Scope" }

---@type table<thread, tenon.Scope?>
local innermost = setmetatable(core.innermost_scopes, { __mode = "k" })

--- It allocates nothing, so it works when memory has run out.
function Scope:__close() innermost[self.thread] = self.outer end

---@return tenon.Labels
function metadata.current()
  local scope = innermost[coroutine.running()]
  return scope and scope.labels or NO_LABELS
end

--- Gives "a=1, b=2", in the order of the keys.
---@param labels tenon.Labels
---@param format string? For one key and its value.
---@return string
function metadata.text(labels, format)
  local entries = {}
  for key, value in pairs(labels) do
    entries[#entries + 1] = (format or "%s=%s"):format(key, value)
  end
  table.sort(entries)
  return table.concat(entries, ", ")
end

--- Gives the labels of both. The inner ones win.
---@param outer tenon.Labels
---@param inner tenon.Labels
---@return tenon.Labels
function metadata.merge(outer, inner)
  local merged = {}
  for _, labels in ipairs({ outer, inner }) do
    for key, value in pairs(labels) do
      merged[key] = value
    end
  end
  return merged
end

local LABEL_TYPES = { string = true, number = true, boolean = true }

---@param given any
---@return tenon.Labels
function metadata.normalise(given)
  if type(given) ~= "table" then errors.raise("labels must be a table, not %s", core.describe(given)) end
  local labels = {}
  for key, value in pairs(given) do
    if type(key) ~= "string" or not LABEL_TYPES[type(value)] then
      errors.raise("a label needs a name, and a string, number or boolean; '%s' is %s", key, core.describe(value))
    end
    labels[key] = tostring(value):lower()
  end
  return labels
end

--- Makes `labels` the whole of this coroutine's until the result is closed. Gives nil if they are already.
---@param labels tenon.Labels
---@return table?
function metadata.use(labels)
  if labels == metadata.current() then return nil end
  local thread, text = coroutine.running(), next(labels) and metadata.text(labels, "%q=%q")
  local scope = setmetatable({ text, labels = labels, thread = thread, outer = innermost[thread] }, Scope)
  innermost[thread] = scope
  return scope
end

--- For `local _ <close> = tn.metadata({ stage = "encoder" })`.
---@param labels table<string, string|number|boolean>
---@return table
function metadata.scope(labels)
  return metadata.use(metadata.merge(metadata.current(), metadata.normalise(labels))) --[[@as table]]
end

--- Labels the ops that made the tensors in `value`, and gives `value`.
---@generic T
---@param value T
---@param given table<string, string|number|boolean>
---@return T
function metadata.tag(value, given)
  local labels, interpreter = metadata.normalise(given), require("tenon.dispatch.stack").current()
  if not interpreter then return value end
  for _, tensor in ipairs((require("tenon.util.tree").flatten(value))) do
    interpreter:tag(tensor, labels)
  end
  return value
end

return metadata
