-- The schemas of an op's derived in-place and out variants. The binding runs them through its one write path.
local errors = require("tenon.util.errors")
local schemas = require("tenon.registry.schema")

local variants = {}

---@param parameter tenon.Parameter?
---@return boolean
local function is_single_tensor(parameter) return parameter ~= nil and parameter.kind == "tensor" and not parameter.list end

---@param name string
---@param alias string
---@param is_list boolean?
---@return tenon.Parameter
local function written_tensor(name, alias, is_list)
  local text = ("Tensor(%s!)%s%s"):format(alias, is_list and "[]" or "", name == "" and "" or " " .. name)
  return { name = name, text = text, kind = "tensor", list = is_list, alias = alias, written = true }
end

---@param base tenon.Schema
---@param name string
---@param overload string
---@return table
local function copy_of(base, name, overload)
  return {
    namespace = base.namespace,
    name = name,
    overload = overload,
    arguments = table.move(base.arguments, 1, #base.arguments, 1, {}),
    positional_count = base.positional_count,
    results = {},
  }
end

--- Gives nothing where the op has no out variant.
---@param base tenon.Schema
---@param option string|boolean|nil The op's `out` option.
---@return tenon.Schema?
function variants.out(base, option)
  local results = base.results
  if option == false or base.mutates or #results == 0 then return nil end
  if #base.arguments + #results > schemas.MAX_ARGUMENTS or schemas.position(base, "out") then return nil end
  local usual_name = base.overload == "default" and "out" or base.overload .. "_out"
  local derived = copy_of(base, base.name, type(option) == "string" and option or usual_name)
  for i, result in ipairs(results) do
    if result.kind ~= "tensor" or result.alias or (result.list and #results > 1) then return nil end
    local is_free = result.name ~= "" and not schemas.position(base, result.name)
    local name = #results == 1 and "out" or is_free and result.name or "out" .. i - 1
    local alias = string.char(("a"):byte() + i - 1)
    derived.arguments[#base.arguments + i] = written_tensor(name, alias, result.list)
    derived.results[i] = written_tensor("", alias, result.list)
  end
  return schemas.complete(derived)
end

--- Gives nothing where the op has no in-place variant. One that gives a view rebinds its argument to that view.
---@param base tenon.Schema
---@param option string|boolean|table|nil The op's `inplace` option.
---@return tenon.Schema?
---@return integer? written
---@return boolean? replaces
function variants.in_place(base, option)
  if option == false then return nil end
  local settings = type(option) == "table" and option or { arg = type(option) == "string" and option or nil }
  local written = settings.arg == nil and 1 or schemas.position(base, settings.arg)
  local target, result = base.arguments[written], base.results[1]
  if
    base.mutates
    or #base.results ~= 1
    or not is_single_tensor(result)
    or not is_single_tensor(target)
    or target.optional
  then
    if not option then return nil end
    errors.raise(
      "%s: inplace needs an op with one tensor result and a tensor argument%s",
      base.name,
      settings.arg and (" named '%s'"):format(settings.arg) or " first"
    )
  end
  ---@cast written integer
  local derived = copy_of(base, base.name .. "_", base.overload)
  derived.arguments[written] = written_tensor(target.name, "a")
  derived.results[1] = written_tensor("", "a")
  derived = schemas.complete(derived)
  derived.target_count = 0
  return derived, written, settings.replace or result.alias ~= nil
end

return variants
