-- Finds the Lua text of functions and ops: bundled, in files, or typed at the prompt.
local errors = require("tenon.util.errors")
local lexer = require("tenon.util.lexer")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local scope = require("tenon.repl.scope")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local source = {}

---@alias tenon.LineRange [integer, integer]

-- A longer statement is more than the declaration of one op.
local MAX_STATEMENT_LINES = 80

--- Such as "ops/aten/shape/views.lua".
---@param chunk_name string
---@return string
function source.title(chunk_name) return chunk_name:match("^@tenon:(.*)") or chunk_name:match("^[@=](.*)") or "a string" end

--- Gives nil and the reason if the text is not to be had.
---@param chunk_name string
---@return string?
---@return string?
local function text_of(chunk_name)
  local mark, name = chunk_name:match("^([@=]?)(.*)$")
  local text = scope.texts[chunk_name] or (mark == "@" and name:find("^tenon:") and system.bundled_text(name:sub(7)))
  if text or mark == "" then return text or chunk_name end
  if mark == "=" then return nil, "the text of " .. name .. " was not kept" end
  if system.is_sandboxed then return nil, "the sandbox allows no files" end
  local stamp, problem = system.file_stamp(name)
  if not stamp then return nil, problem end
  local file <close>, refusal = io.open(name, "rb")
  return file and file:read("a"), refusal
end

---@param text string
---@return string[]
local function lines_of(text)
  local lines = {}
  for line in (text .. "\n"):gmatch("(.-)\r?\n") do
    lines[#lines + 1] = line
  end
  return lines
end

--- The first line of the comment that stands above a line.
---@param lines string[]
---@param line integer
---@return integer
local function comment_start(lines, line)
  while (lines[line - 1] or ""):find("^%s*%-%-") do
    line = line - 1
  end
  return line
end

---@param code string
---@return string
local function highlighted(code)
  local parts, at = {}, 1
  local function add_gap(last)
    parts[#parts + 1] = code:sub(at, last):gsub("%-%-[^\n]*", function(text) return style.paint("dim", text) end)
  end
  for _, token in ipairs(lexer.tokens(code)) do
    local kind = lexer.KEYWORDS[token.kind] and "keyword" or token.kind
    if kind == "keyword" or kind == "string" or kind == "number" then
      add_gap(token.first - 1)
      parts[#parts + 1], at = style.paint(kind, token.text), token.last + 1
    end
  end
  add_gap(#code)
  return table.concat(parts)
end

---@param chunk_name string
---@param text string
---@param ranges tenon.LineRange[]
---@return string
local function excerpt(chunk_name, text, ranges)
  local lines, parts = lines_of(text), {}
  for i, range in ipairs(ranges) do
    if range[2] > #lines then errors.raise("%s has changed since it was loaded", source.title(chunk_name)) end
    local first = comment_start(lines, range[1])
    local place = style.paint("dim", ("-- %s:%d"):format(source.title(chunk_name), first))
    parts[i] = place .. "\n" .. highlighted(table.concat(lines, "\n", first, range[2]))
  end
  return table.concat(parts, "\n\n")
end

---@param chunk_name string
---@return string
local function needed_text(chunk_name)
  local text, problem = text_of(chunk_name)
  return text or errors.check(nil, "cannot show the source: %s", problem)
end

---@param f function A Lua function.
---@return string
function source.of_function(f)
  local chunk_name, first, last = system.locate(f)
  ---@cast chunk_name string
  local text = needed_text(chunk_name)
  return excerpt(chunk_name, text, { first > 0 and { first, last } or { 1, #lines_of(text) } })
end

--- The comment above a line: its prose, and then its parameters and results.
---@param text string
---@param first integer
---@return string?
local function comment_above(text, first)
  local lines, prose, annotations = lines_of(text), {}, {}
  for i = comment_start(lines, first), first - 1 do
    local line = lines[i]:gsub("^%s*%-+ ?", "")
    local name, described = line:match("^@param (%S+) (.*)")
    local result = line:match("^@return (.*)")
    annotations[#annotations + 1] = (name or result) and { "  " .. (name or "->"), described or result } or nil
    prose[#prose + 1] = not line:find("^@") and line or nil
  end
  local parts = { prose[1] and style.wrap(table.concat(prose, " ")) }
  parts[#parts + 1] = annotations[1] and style.table(annotations)
  return parts[1] and table.concat(parts, "\n")
end

---@param f function
---@return string?
function source.comment(f)
  local chunk_name, first = system.locate(f)
  local text = chunk_name and text_of(chunk_name)
  return text and comment_above(text, first)
end

--- Adds a row for each field of a class in the definitions for editors, and then those of its parent.
---@param rows string[][]
---@param text string
---@param class string
---@return string[][]
local function add_fields(rows, text, class)
  local parent, lines = text:match("\n%-%-%-@class " .. class .. "%f[:\n]:? ?([^\n]*)(.-)\n\n")
  for name, kind, meaning in lines:gmatch("@field ([%w_]+)%?? (%S+) ?([^\n]*)") do
    rows[#rows + 1] = { "  " .. name, kind, meaning ~= "" and meaning or nil }
  end
  return parent ~= "" and add_fields(rows, text, parent) or rows
end

--- The signature and the comment that the definitions for editors give a function, if they have it.
---@param name string Such as "tn.grad" or "Tensor:size".
---@return string? signature
---@return string? comment
function source.definition(name)
  local text = require("types.tn.cats")
  local method = name:match("^Tensor:([%w_]+)$")
  local field = method and text:match("\n%-%-%-@field " .. method .. " (%(?fun%(self: tenon.Tensor[^\n]*)")
  if field then return name, style.wrap((field:gsub("self: tenon.Tensor,? ?", ""):gsub("fun%(", method .. "("))) end
  local at = text:find("\nfunction " .. name .. "(", 1, true)
  if not at then return nil end
  local comment = comment_above(text, #lines_of(text:sub(1, at)))
  local class = comment and comment:match("options%? +(tenon%.%a+Options)")
  if class then comment = comment .. "\nOptions:\n" .. style.table(add_fields({}, text, class)) end
  return text:match("^\n([^\n]*%))", at), comment
end

---@param ranges tenon.LineRange[]
---@param outer tenon.LineRange
---@return tenon.LineRange?
local function first_within(ranges, outer)
  for _, range in ipairs(ranges) do
    if range[1] >= outer[1] and range[1] <= outer[2] then return range end
  end
end

--- Whether a statement holds a schema of the op.
---@param statement tenon.Token[]
---@param name string Without its namespace.
---@return boolean
local function has_schema(statement, name)
  for _, token in ipairs(statement) do
    local unqualified = token.kind == "string" and token.text:gsub("^([^%w_]+)[%w_]+::", "%1")
    if unqualified and unqualified:match("^[^%w_]+([%w_]+)[.(]") == name then return true end
  end
  return false
end

--- The top-level statements that declare an op, and after them any others that hold its bodies.
---@param text string
---@param name string
---@param bodies tenon.LineRange[]
---@param declarations tenon.LineRange[] Those that the index knows, since a bundled op's name may be computed.
---@return tenon.LineRange[]
local function ranges_of(text, name, bodies, declarations)
  local declaring, others, line, at = {}, {}, 1, 1
  local function line_at(place)
    line, at = line + select(2, text:sub(at, place - 1):gsub("\n", "")), place
    return line
  end
  for _, tokens in ipairs(lexer.statements(lexer.tokens(text))) do
    local range = { line_at(tokens[1].first), line_at(tokens[#tokens].last) }
    local body = first_within(bodies, range)
    local declares = first_within(declarations, range) or (not declarations[1] and has_schema(tokens, name))
    if body and not declarations[1] and range[2] - range[1] > MAX_STATEMENT_LINES then range = body end
    local ranges = declares and declaring or body and others or {}
    local previous = ranges[#ranges]
    if previous and range[1] <= previous[2] + 1 then
      previous[2] = range[2]
    else
      ranges[#ranges + 1] = range
    end
  end
  return table.move(others, 1, #others, #declaring + 1, declaring)
end

--- The declarations and the impls of an op's overloads.
---@param definitions tenon.Definition[]
---@return string
function source.of_op(definitions)
  local chunk_names, bodies_in, name = {}, {}, definitions[1].name
  local function bodies_of(chunk_name)
    if not bodies_in[chunk_name] then
      chunk_names[#chunk_names + 1], bodies_in[chunk_name] = chunk_name, {}
    end
    return bodies_in[chunk_name]
  end
  local index, declarations, primitives = require("op_index"), {}, {}
  local module = namespaces.family_of(name)
  local family = module and "@tenon:" .. module:gsub("%.", "/") .. ".lua"
  if family then bodies_of(family) end
  for line in index.declarations:gmatch(" " .. name .. "=%d+:(%d+)") do
    declarations[#declarations + 1] = { tonumber(line), tonumber(line) }
  end
  for _, definition in ipairs(definitions) do
    for _, impl in ipairs(registry.impls_of(definition)) do
      local chunk_name, first, last = system.locate(impl.body)
      local is_own = chunk_name and (bodies_in[chunk_name] or not impl.library.is_bundled)
      if is_own then table.insert(bodies_of(chunk_name), { first, last }) end
      if impl.primitive and impl.library.is_bundled then primitives[#primitives + 1] = impl.primitive end
    end
  end
  local parts = {}
  for _, chunk_name in ipairs(chunk_names) do
    local text = needed_text(chunk_name)
    local ranges =
      ranges_of(text, name:match("[^:]*$"), bodies_in[chunk_name], chunk_name == family and declarations or {})
    parts[#parts + 1] = ranges[1] and excerpt(chunk_name, text, ranges)
  end
  if not parts[1] then errors.raise("%s has no Lua source", name) end
  parts[#parts + 1] = primitives[1] and style.paint("dim", ("-- '%s' names a primitive in C."):format(primitives[1]))
  return table.concat(parts, "\n\n")
end

return source
