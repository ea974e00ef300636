-- How a program is called: its arguments and results are nested in containers, and its graph has only their leaves.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local files = require("tenon.util.files")
local json = require("tenon.util.json")
local schema = require("tenon.formats.pt2.schema")
local tree = require("tenon.util.tree")

---@class tenon.pt2.Tree A container with `children`, or a `leaf`.
---@field name string Such as "batch.images[2]".
---@field leaf? integer Its place among the leaves.
---@field children? tenon.pt2.Tree[]
---@field keys? any[] For a dict or the like.
---@field fields? string[] For a named tuple.
---@field places table<any, integer> Of the children, by key and by field.
---@field is_tuple? boolean

---@class tenon.pt2.Signature
---@field parameters tenon.pt2.Tree[] The positional ones, and then the keywords.
---@field positional_count integer
---@field places table<string, integer> Of the parameters, by name.
---@field inputs tenon.pt2.Tree[] The leaves of the parameters.
---@field result tenon.pt2.Tree
---@field outputs tenon.pt2.Tree[] The leaves of the result.
local Signature = {}
Signature.__index = Signature

local TREE_VERSION, MAX_RESULTS = 1, 10000

---@param value any
---@param count integer
---@return boolean
local function is_list_of_keys(value, count)
  if getmetatable(value) ~= json.ARRAY or #value ~= count then return false end
  local seen = {}
  for _, key in ipairs(value) do
    if seen[key] or (type(key) ~= "string" and math.type(key) ~= "integer") then return false end
    seen[key] = true
  end
  return true
end

--- A dict lists its keys as its context. A defaultdict and a dataclass have them one level further in.
---@param spec table
---@return any[]?
local function keys_of(spec)
  local context = spec.context
  if type(context) == "string" then context = json.decode(context) end
  if type(context) ~= "table" then return nil end
  for _, keys in ipairs({ context, context.dict_context or context[1] }) do
    if is_list_of_keys(keys, #spec.children_spec) then return keys end
  end
end

---@param name string
---@param key any
---@return string
local function name_within(name, key)
  return files.printable((type(key) == "string" and "%s.%s" or "%s[%s]"):format(name, key))
end

---@param spec table
---@param name string
---@param leaves tenon.pt2.Tree[] Gains those of this tree.
---@param named_tuples table
---@return tenon.pt2.Tree
local function read_tree(spec, name, leaves, named_tuples)
  local node = { name = name, places = {} }
  if not spec.type then
    node.leaf = #leaves + 1
    leaves[node.leaf] = node
    return node
  end
  local fields = (named_tuples[spec.context] or {}).field_names
  node.keys, node.is_tuple = keys_of(spec), spec.type == "builtins.tuple"
  node.fields = not node.keys and is_list_of_keys(fields, #spec.children_spec) and fields or nil
  node.children = tree.map(spec.children_spec, function(child, i)
    local key = node.keys and node.keys[i] or i
    local field = node.fields and node.fields[i] or key
    node.places[key], node.places[field] = i, i
    return read_tree(child, name_within(name, field), leaves, named_tuples)
  end)
  return node
end

---@param text string
---@param what string
---@param fail tenon.Fail
---@return table
local function decode_spec(text, what, fail)
  local versioned = json.decode(text)
  if getmetatable(versioned) ~= json.ARRAY then fail("%s is damaged: it is not a list in JSON", what) end
  if versioned[1] ~= TREE_VERSION then fail("%s has the unknown version %s", what, core.describe(versioned[1])) end
  schema.check(versioned[2], schema.TREE, what, fail)
  return versioned[2]
end

---@param module table The `graph_module` of the program.
---@param fail tenon.Fail
---@return tenon.pt2.Signature
function Signature.read(module, fail)
  local call = (module.module_call_graph[1] or {}).signature or fail("it does not say how the program is called")
  local positional, keywords = table.unpack(decode_spec(call.in_spec, "in_spec", fail).children_spec, 1, 2)
  local keyword_names = keywords and keys_of(keywords) or fail("in_spec is damaged: it lacks the keywords")
  local count, named_tuples = #positional.children_spec, module.treespec_namedtuple_fields or {}
  local signature = setmetatable({ positional_count = count, places = {}, inputs = {}, outputs = {} }, Signature)
  signature.parameters = tree.map(tree.join(positional.children_spec, keywords.children_spec), function(spec, i)
    local name = tostring(keyword_names[i - count] or (call.forward_arg_names or {})[i] or "arg_" .. i - 1)
    if signature.places[name] then fail("two of its arguments are named '%s'", name) end
    signature.places[name] = i
    return read_tree(spec, files.printable(name), signature.inputs, named_tuples)
  end)
  signature.result = read_tree(decode_spec(call.out_spec, "out_spec", fail), "result", signature.outputs, named_tuples)
  if signature.result.is_tuple and #signature.result.children > MAX_RESULTS then
    fail("it has more than %d results", MAX_RESULTS)
  end
  return signature
end

---@param node tenon.pt2.Tree
---@param value any
---@param leaves any[] Gains those of the value, with `tn.none` for nil.
local function flatten(node, value, leaves)
  if node.leaf then
    leaves[node.leaf] = value == nil and core.none or value
    return
  end
  if value == nil then errors.raise("the input '%s' is missing", node.name) end
  if type(value) ~= "table" then
    errors.raise("the input '%s' must be a table of %d items, not %s", node.name, #node.children, core.describe(value))
  end
  local items = {}
  for key, item in pairs(value) do
    local place = node.places[key]
    if not place then errors.raise("the input '%s' was not in the export", name_within(node.name, tostring(key))) end
    items[place] = item
  end
  for i, child in ipairs(node.children) do
    flatten(child, items[i], leaves)
  end
end

--- A last table holds keywords unless the parameter in its place is a container that it can be.
---@param last any
---@param position integer
---@return boolean
function Signature:is_keywords(last, position)
  if type(last) ~= "table" or type((next(last))) == "number" then return false end
  local parameter, is_past_positions = self.parameters[position], position > self.positional_count
  if not parameter or parameter.leaf then return true end
  for key in pairs(last) do
    if self.places[key] and (is_past_positions or not parameter.places[key]) then return true end
  end
  return is_past_positions and next(last) == nil
end

--- Gives the leaves of a call's arguments. Any parameter may be given by position or by name.
---@param ... any
---@return any[]
function Signature:flatten(...)
  local arguments, count, keywords = { ... }, select("#", ...), {}
  if self:is_keywords(arguments[count], count) then
    keywords, arguments[count] = arguments[count], nil
  end
  for i = #self.parameters + 1, count do
    if arguments[i] ~= nil then errors.raise("the program takes %d arguments, not %d", #self.parameters, i) end
  end
  for name, value in pairs(keywords) do
    local place = self.places[name]
    if not place then errors.raise("the program has no argument '%s'%s", name, errors.suggestion(name, self.places)) end
    if arguments[place] ~= nil then errors.raise("the argument '%s' is given twice", name) end
    arguments[place] = value
  end
  local leaves = {}
  for i, parameter in ipairs(self.parameters) do
    flatten(parameter, arguments[i], leaves)
  end
  return leaves
end

--- None is nil, but for `tn.none` in a list. A named tuple is a list.
---@param node tenon.pt2.Tree
---@param leaves any[]
---@return any
local function unflatten(node, leaves)
  if node.leaf then
    if rawequal(leaves[node.leaf], core.none) then return nil end
    return leaves[node.leaf]
  end
  local container = {}
  for i, child in ipairs(node.children) do
    if node.keys then
      container[node.keys[i]] = unflatten(child, leaves)
    else
      container[i] = child.leaf and leaves[child.leaf] or unflatten(child, leaves)
    end
  end
  return container
end

--- Gives the results of a call, from their leaves.
---@param leaves any[]
---@return any ...
function Signature:unflatten(leaves)
  if not self.result.is_tuple then return unflatten(self.result, leaves) end
  local results = {}
  for i, child in ipairs(self.result.children) do
    results[i] = unflatten(child, leaves)
  end
  return table.unpack(results, 1, #self.result.children)
end

--- The input that a guard names. Guards call the items of `*args` and `**kwargs` by the names of those two.
---@param path (string|integer)[]
---@return tenon.pt2.Tree?
function Signature:input_at(path)
  local first, second = path[1], path[2]
  local node, depth = self.parameters[self.places[first]], 1
  if not node and first == "flat_args" and math.type(second) == "integer" then return self.inputs[second + 1] end
  if not node then
    node, depth = self.parameters[self.places[("%s_%s"):format(first, second)] or self.places[second]], 2
  end
  for i = depth + 1, #path do
    if not node or node.leaf then return nil end
    local is_position = not node.keys and math.type(path[i]) == "integer"
    node = node.children[node.places[is_position and path[i] + 1 or path[i]]]
  end
  return node and node.leaf and node or nil
end

---@param node tenon.pt2.Tree
---@param texts string[] One for each leaf.
---@return string
local function format_tree(node, texts)
  if node.leaf then return texts[node.leaf] end
  local items = tree.map(node.children, function(child, i)
    local key = (node.keys or node.fields or {})[i]
    return (key and files.printable(tostring(key)) .. ": " or "") .. format_tree(child, texts)
  end)
  return "{" .. table.concat(items, ", ") .. "}"
end

---@param input_texts string[]
---@param output_texts string[]
---@return string
function Signature:format(input_texts, output_texts)
  local texts = tree.map(self.parameters, function(node) return node.name .. ": " .. format_tree(node, input_texts) end)
  local positional, keywords = tree.cut(texts, #texts, self.positional_count)
  if keywords[1] then table.insert(positional, "{" .. table.concat(keywords, ", ") .. "}") end
  local result = format_tree(self.result, output_texts)
  if self.result.is_tuple then result = "(" .. result:sub(2, -2) .. ")" end
  return ("program(%s) -> %s"):format(table.concat(positional, ", "), result)
end

return Signature
