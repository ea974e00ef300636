-- Enough of Lua's syntax to find tokens and top-level statements. It accepts any text, finished or not.
local lexer = {}

---@class tenon.Token
---@field kind string "name", "number", "string", "label", or the keyword or the symbol itself.
---@field text string
---@field first integer Its place in the source, in bytes.
---@field last integer

---@param words string
---@return table<string, boolean>
local function set_of(words)
  local set = {}
  for word in words:gmatch("%S+") do
    set[word] = true
  end
  return set
end

lexer.KEYWORDS = set_of(
  "and break do else elseif end false for function goto if in local nil not or repeat return then true until while"
)

local OPENERS, CLOSERS = set_of("( [ { function if do repeat for while"), set_of(") ] } end until")
local STARTERS = set_of("local if for while do repeat return goto break label")
-- These start a statement, or an expression by itself, only after something that could end one.
local OPERANDS = set_of("name function number true false nil not #")
local ENDERS = set_of("name number string label ) ] } end true false nil ... break")
local SYMBOLS = { "^%.%.?%.?", "^[=~<>]=", "^<<", "^>>", "^//", "^::", "^." }

--- Gives the last byte of a long bracket that starts here, or nil if none does. One left open ends past the source.
---@param source string
---@param at integer
---@return integer?
local function long_bracket_end(source, at)
  local level = source:match("^%[(=*)%[", at)
  return level and (select(2, source:find("]" .. level .. "]", at + #level + 2, true)) or #source + 1)
end

---@param source string
---@param at integer
---@return integer
local function quoted_end(source, at)
  local stoppers = "[\\" .. source:sub(at, at) .. "]"
  local found = source:find(stoppers, at + 1)
  while found and source:sub(found, found) == "\\" do
    found = source:find(stoppers, found + 2)
  end
  return found or #source + 1
end

---@param source string
---@param at integer
---@return string? kind Nil for a symbol.
---@return integer last
local function scan(source, at)
  local _, last = source:find("^[%a_][%w_]*", at)
  if last then return "name", last end
  _, last = source:find("^%.?%d[%w.]*", at)
  if last then
    local is_cut = source:sub(at, last):find(source:find("^0[xX]", at) and "[pP]$" or "[eE]$")
    return "number", is_cut and select(2, source:find("^[+-]%d+", last + 1)) or last
  end
  if source:find("^%-%-", at) then
    return "comment", long_bracket_end(source, at + 2) or source:find("\n", at, true) or #source + 1
  end
  last = source:find("^[\"']", at) and quoted_end(source, at) or long_bracket_end(source, at)
  if last then return "string", last end
  _, last = source:find("^::%s*[%a_][%w_]*%s*::", at)
  if last then return "label", last end
  for _, symbol in ipairs(SYMBOLS) do
    last = last or select(2, source:find(symbol, at))
  end
  return nil, last --[[@as integer]]
end

---@param source string
---@return tenon.Token[]
---@return boolean is_open Whether the source ends inside a string or a comment.
function lexer.tokens(source)
  local tokens, at, is_open = {}, source:find("%S"), false
  while at do
    local kind, last = scan(source, at)
    local text = source:sub(at, last)
    if not kind or lexer.KEYWORDS[text] then kind = text end
    if kind ~= "comment" then tokens[#tokens + 1] = { kind = kind, text = text, first = at, last = last } end
    at, is_open = source:find("%S", last + 1), last > #source
  end
  return tokens, is_open
end

---@param previous string? The kinds of two neighbours outside every block and bracket.
---@param kind string
---@return boolean
local function is_boundary(previous, kind)
  if previous == nil or previous == ";" then return kind ~= ";" or previous == nil end
  return STARTERS[kind] or (ENDERS[previous] and OPERANDS[kind]) or false
end

--- Splits tokens into top-level statements. One that starts with a bracket stays with the one before it.
---@param tokens tenon.Token[]
---@return tenon.Token[][]
function lexer.statements(tokens)
  local statements, open, previous = {}, {}, nil
  for _, token in ipairs(tokens) do
    local kind = token.kind
    if #open == 0 and is_boundary(previous, kind) then statements[#statements + 1] = {} end
    table.insert(statements[#statements], token)
    if kind == "do" and (open[#open] == "for" or open[#open] == "while") then
      open[#open] = kind
    elseif OPENERS[kind] then
      open[#open + 1] = kind
    elseif CLOSERS[kind] then
      open[#open] = nil
    end
    previous = kind
  end
  return statements
end

return lexer
