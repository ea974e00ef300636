-- Shows any value readably and within bounds. Of its metamethods only `__tostring` is run, and that may fail.
local core = require("tenon.core")
local lexer = require("tenon.util.lexer")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local display = {}

local MAX_DEPTH, MAX_FIELDS, MAX_VALUES, MAX_KEYS_SEEN = 5, 50, 400, 100000
local MAX_TEXT, MAX_STRING, MAX_INNER_TEXT, MAX_INNER_ELEMENTS = 1 << 16, 2000, 200, 8
local ESCAPES = { ["\n"] = "\\n", ["\t"] = "\\t", ["\r"] = "\\r", ['"'] = '\\"', ["\\"] = "\\\\" }

---@param byte string
---@return string
local function escape(byte) return ESCAPES[byte] or ("\\x%02X"):format(byte:byte()) end

---@param text string
---@param shown string Its start.
---@return string
local function remainder(text, shown)
  return #shown < #text and style.paint("dim", (" ... (%d bytes)"):format(#text)) or ""
end

---@param text string
---@param limit integer
---@return string
local function quoted(text, limit)
  local head = style.head(text, limit)
  local escaped = head:gsub(utf8.len(head) and '[\0-\31\127"\\]' or '[\0-\31\127-\255"\\]', escape)
  return style.paint("string", '"' .. escaped .. '"') .. remainder(text, head)
end

---@param value any
---@param limit integer
---@return string
local function own_text(value, limit)
  local is_text, text = pcall(tostring, value)
  core.check_stop()
  if not is_text then
    local reason = type(text) == "string" and ": " .. style.head(text, MAX_INNER_TEXT) or ""
    return ("<a %s whose __tostring failed%s>"):format(type(value), reason)
  end
  local head = style.head(text, limit)
  return head .. remainder(text, head)
end

--- Such as "float32[2, 3]".
---@param x tenon.Tensor
---@return string
function display.tensor_type(x)
  if x:is_deleted() then return "deleted tensor" end
  return ("%s%s[%s]"):format(x.device == "meta" and "meta " or "", x.dtype, table.concat(x.shape, ", "))
end

--- Such as "function(x, y)".
---@param f function
---@param name string?
---@return string
function display.signature(f, name)
  local chunk_name, _, _, parameters = system.locate(f)
  return ("function%s(%s)"):format(name and " " .. name or "", chunk_name and table.concat(parameters, ", ") or "...")
end

---@param value any
---@return boolean
function display.is_plain_table(value)
  return type(value) == "table" and rawget(system.raw_metatable(value) or {}, "__tostring") == nil
end

---@param value any
---@param is_inner boolean
---@return string
local function leaf(value, is_inner)
  local kind = type(value)
  if kind == "string" then return quoted(value, is_inner and MAX_INNER_TEXT or MAX_STRING) end
  if kind == "number" then return style.paint("number", tostring(value)) end
  if kind == "nil" or kind == "boolean" then return style.paint("keyword", tostring(value)) end
  if kind == "function" then return display.signature(value) end
  if
    is_inner
    and core.is_tensor(value)
    and (value:is_deleted() or value.ndim > 1 or value:numel() > MAX_INNER_ELEMENTS)
  then
    return "<" .. display.tensor_type(value) .. ">"
  end
  return own_text(value, is_inner and MAX_INNER_TEXT or MAX_TEXT)
end

local RANKS = { number = 1, string = 2 }

local function comes_before(a, b)
  local rank_a, rank_b = RANKS[type(a)] or 3, RANKS[type(b)] or 3
  if rank_a ~= rank_b then return rank_a < rank_b end
  return rank_a < 3 and a < b
end

--- Gives the length of the table's list, its other keys in order, and whether there are yet more.
---@param fields table
---@return integer
---@return any[]
---@return boolean
local function keys_of(fields)
  local length, keys, seen = 0, {}, 0
  while length < MAX_KEYS_SEEN and rawget(fields, length + 1) ~= nil do
    length = length + 1
  end
  for key in next, fields do
    seen = seen + 1
    if seen > MAX_KEYS_SEEN then break end
    if not (math.type(key) == "integer" and key >= 1 and key <= length) then keys[#keys + 1] = key end
  end
  table.sort(keys, comes_before)
  return length, keys, seen > MAX_KEYS_SEEN
end

--- On one line if the items fit. Else a list's are filled into lines, and a record's get a line each.
---@param items string[]
---@param indent string
---@param is_list boolean
---@return string
local function arrange(items, indent, is_list)
  if #items == 0 then return "{}" end
  local room, joined = system.width() - #indent - 4, table.concat(items, ", ")
  if style.width(joined) + (indent == "" and 0 or 16) <= room and not joined:find("\n") then
    return "{ " .. joined .. " }"
  end
  local lines = {}
  for _, item in ipairs(items) do
    local longer = is_list and lines[1] and lines[#lines] .. " " .. item .. ","
    local fits = longer and style.width(longer) <= room and not longer:find("\n")
    lines[fits and #lines or #lines + 1] = fits and longer or item .. ","
  end
  return ("{\n%s  %s\n%s}"):format(indent, table.concat(lines, "\n  " .. indent), indent)
end

---@param value any
---@param depth integer
---@param walk { budget: integer, enclosing: table<table, boolean> }
---@return string
local function render(value, depth, walk)
  walk.budget = walk.budget - 1
  if not display.is_plain_table(value) then return leaf(value, depth > 0) end
  if walk.enclosing[value] then return style.paint("dim", "<cycle>") end
  local name = rawget(system.raw_metatable(value) or {}, "__name")
  local title = type(name) == "string" and style.head(name, MAX_INNER_TEXT) .. " " or ""
  if next(value) ~= nil and (depth >= MAX_DEPTH or walk.budget <= 0) then return title .. "{ ... }" end

  walk.enclosing[value] = true
  local length, keys, has_more = keys_of(value)
  local items, count = {}, length + #keys
  while #items < math.min(count, MAX_FIELDS) and walk.budget > 0 do
    local key, label = #items + 1, ""
    if key > length then
      key = keys[key - length]
      local is_name = type(key) == "string" and #key < MAX_INNER_TEXT and key:find("^[%a_][%w_]*$")
      label = (is_name and not lexer.KEYWORDS[key] and key or "[" .. render(key, MAX_DEPTH, walk) .. "]") .. " = "
    end
    items[#items + 1] = label .. render(rawget(value, key), depth + 1, walk)
  end
  if #items < count then
    items[#items + 1] = style.paint("dim", ("... %s%d more"):format(has_more and "over " or "", count - #items))
  end
  walk.enclosing[value] = nil
  return title .. arrange(items, ("  "):rep(depth), #keys == 0)
end

---@param value any
---@return string
function display.value(value) return render(value, 0, { budget = MAX_VALUES, enclosing = {} }) end

--- Several results share a line if each takes only one.
---@param results table Packed.
---@return string
function display.results(results)
  local texts = {}
  for i = 1, math.min(results.n, MAX_FIELDS) do
    texts[i] = display.value(results[i])
  end
  texts[#texts + 1] = results.n > MAX_FIELDS and ("... %d more"):format(results.n - MAX_FIELDS) or nil
  local joined = table.concat(texts, ", ")
  return (joined:find("\n") or style.width(joined) > system.width()) and table.concat(texts, "\n") or joined
end

return display
