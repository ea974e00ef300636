-- What Tab offers: variables, fields, methods, ops, keyword arguments and files.
local core = require("tenon.core")
local fields = require("tenon.repl.fields")
local lexer = require("tenon.util.lexer")
local namespaces = require("tenon.registry.namespaces")
local scope = require("tenon.repl.scope")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local completion = {}

---@alias tenon.Candidates table<string, boolean|string> A string is what to add after the name once it is whole.

local MAX_LISTED = 120
local CLOSING = { [")"] = true, ["]"] = true, ["}"] = true }

---@param tokens tenon.Token[]
---@param at integer
---@return string?
local function kind_at(tokens, at) return tokens[at] and tokens[at].kind end

--- The value of the path, such as `model.layers[1].weight`, that ends at a token. What a call gives is taken for a
--- tensor.
---@param tokens tenon.Token[]
---@param at integer
---@return any
function completion.value_ending_at(tokens, at)
  local keys, value = {}, nil
  while true do
    local kind, before = kind_at(tokens, at), kind_at(tokens, at - 1)
    if kind == "name" and (before == "." or before == ":") then
      keys[#keys + 1], at = tokens[at].text, at - 2
    elseif kind == "]" and (before == "number" or before == "string") and kind_at(tokens, at - 2) == "[" then
      local literal = tokens[at - 1].text
      keys[#keys + 1], at = tonumber(literal) or literal:sub(2, -2), at - 3
    else
      break
    end
  end
  if kind_at(tokens, at) == "name" then value = scope.get(tokens[at].text) end
  if CLOSING[kind_at(tokens, at)] then value = fields.ANY_TENSOR end
  for i = #keys, 1, -1 do
    value = fields.get(value, keys[i])
  end
  return value
end

--- The place of the innermost bracket that is open at a token.
---@param tokens tenon.Token[]
---@param at integer
---@return integer?
local function open_bracket(tokens, at)
  local depth = 0
  for i = at, 1, -1 do
    local kind = tokens[i].kind
    depth = depth + (CLOSING[kind] and 1 or (kind == "(" or kind == "[" or kind == "{") and -1 or 0)
    if depth < 0 then return i end
  end
end

--- The keywords of the op whose last argument is the table that is open at the last token.
---@param tokens tenon.Token[]
---@return tenon.Candidates
local function keywords(tokens)
  local brace, last = open_bracket(tokens, #tokens), kind_at(tokens, #tokens)
  if not brace or tokens[brace].kind ~= "{" or (last ~= "{" and last ~= ",") then return {} end
  local is_argument = kind_at(tokens, brace - 1) == "," or kind_at(tokens, brace - 1) == "("
  local call = is_argument and open_bracket(tokens, brace - 1) or brace
  local record, names = core.record_of(completion.value_ending_at(tokens, call - 1)), {}
  for _, overload in ipairs(record and (record.overloads or { record }) or {}) do
    local schema = overload.schema
    for i = 1, #schema.arguments - schema.target_count do
      names[schema.arguments[i].keyword_alias or schema.arguments[i].name] = " = "
    end
    if schema.target_count > 0 then names.out = " = " end
  end
  names.self = nil
  return names
end

---@param names tenon.Candidates
---@param prefix string
---@return string[]
local function starting_with(names, prefix)
  local matches = {}
  for name in pairs(names) do
    if name:sub(1, #prefix) == prefix then matches[#matches + 1] = name end
  end
  table.sort(matches)
  return matches
end

--- Drops what cannot be typed as a name, and names with a leading underscore until one is typed.
---@param names tenon.Candidates
---@param prefix string
---@return tenon.Candidates
local function typable(names, prefix)
  for name in pairs(names) do
    if not name:find(prefix == "" and "^%a[%w_]*$" or "^[%a_][%w_]*$") then names[name] = nil end
  end
  return names
end

--- The folders and the files that a path could go on to.
---@param path string
---@param pattern string For the names of the files.
---@return tenon.Candidates
---@return string prefix
local function files_at(path, pattern)
  local folder, prefix = path:match("^(.*/)(.*)$")
  prefix = prefix or path
  if system.is_sandboxed then return {}, prefix end
  local names = system.list_folder(folder or ".")
  for name in pairs(names) do
    local is_hidden = name:find("^%.") and not prefix:find("^%.")
    if is_hidden or name:find("%c") or not (name:find("/$") or name:find(pattern)) then names[name] = nil end
  end
  return names, prefix
end

--- In an open string that is a call's first argument, files whose names need no escapes there.
---@param tokens tenon.Token[]
---@return tenon.Candidates
---@return string prefix
local function in_string(tokens)
  local quote, path = (kind_at(tokens, #tokens) == "string" and tokens[#tokens].text or ""):match("^([\"'])([^\\]*)$")
  if not quote or kind_at(tokens, #tokens - 1) ~= "(" then return {}, "" end
  local names, prefix = files_at(path, "")
  for name in pairs(names) do
    names[name] = not name:find("[\\" .. quote .. "]") and (name:find("/$") and true or quote) or nil
  end
  return names, prefix
end

--- The names that could stand at the end of some Lua code, and what has been typed of them.
---@param code string
---@return tenon.Candidates
---@return string prefix
function completion.in_code(code)
  local tokens, is_open = lexer.tokens(code)
  if is_open then return in_string(tokens) end
  local last, prefix = tokens[#tokens], ""
  if last and last.last == #code and last.text:find("^[%a_]") then prefix = table.remove(tokens).text end
  local before = kind_at(tokens, #tokens)
  if before == "." or before == ":" then
    return typable(fields.names(completion.value_ending_at(tokens, #tokens - 1), before, prefix), prefix), prefix
  end
  local names = keywords(tokens)
  if prefix == "" or starting_with(names, prefix)[1] then return names, prefix end
  names = fields.names(core.globals(), ".", prefix)
  for _, more in ipairs({ scope.locals, lexer.KEYWORDS }) do
    for name in pairs(more) do
      names[name] = true
    end
  end
  return typable(names, prefix), prefix
end

--- After a question mark, ops go by their bare and their qualified names too.
---@param topic string
---@return tenon.Candidates
---@return string prefix
function completion.in_topic(topic)
  local namespace, rest = topic:match("^([%w_]+)::([%w_]*)$")
  if namespace then return namespaces.names(namespace), rest end
  local names, prefix = completion.in_code(topic)
  if prefix ~= topic then return names, prefix end
  for _, name in ipairs(namespaces.op_names()) do
    names[name:match("[^:]*$")] = true
  end
  return names, prefix
end

---@param path string
---@return tenon.Candidates
---@return string prefix
function completion.in_path(path)
  return files_at(system.is_sandboxed and path or require("tenon.repl.reloading").expand(path), "%.lua$")
end

--- Gives the text that all the matches go on with or, if there is none, a listing of them.
---@param names tenon.Candidates
---@param prefix string
---@return string? insertion
---@return string? listing
function completion.offer(names, prefix)
  local matches = starting_with(names, prefix)
  local first, last = matches[1], matches[#matches]
  if not first then return nil end
  if first == last then return first:sub(#prefix + 1) .. (names[first] == true and "" or names[first]) end
  local shared = #prefix
  while shared < #first and first:byte(shared + 1) == last:byte(shared + 1) do
    shared = shared + 1
  end
  local common = style.head(first, shared)
  if #common > #prefix then return common:sub(#prefix + 1) end
  local more = #matches > MAX_LISTED and ("... and %d more\n"):format(#matches - MAX_LISTED) or ""
  return nil, style.columns(table.move(matches, 1, MAX_LISTED, 1, {})) .. "\n" .. more
end

return completion
