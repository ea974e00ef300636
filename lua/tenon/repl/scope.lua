-- Compiles entries so that their top-level locals last. Each is kept as a closure that has it for its one upvalue, and
-- a later entry that names it gets that very upvalue, so functions old and new share it as they would in a file.
local core = require("tenon.core")
local hints = require("tenon.repl.hints")
local lexer = require("tenon.util.lexer")
local system = require("tenon.repl.system")

local scope = {}

---@type table<string, { get: function, is_constant: boolean? }>
scope.locals = {}

---@type table<string, string> The latest entries, by chunk name.
scope.texts = {}

local KEPT_TEXTS = 1000
local entries = { count = 0 }

---@param name string
---@param value any
---@param is_constant boolean?
function scope.set(name, value, is_constant)
  scope.locals[name] = { get = function() return value end, is_constant = is_constant }
end

--- What a name stands for, found without running a metamethod.
---@param name string
---@return any
function scope.get(name)
  if scope.locals[name] then return scope.locals[name].get() end
  return rawget(core.globals(), name)
end

--- What compiled entries call.
local helpers = {}

--- The compiler may have folded a constant, which leaves no upvalue to share.
function helpers.keep(name, get, is_constant)
  if is_constant then return scope.set(name, get(), true) end
  scope.locals[name] = { get = get }
end

--- A tail call would take the entry's line out of errors.
function helpers.pass(...) return ... end

--- Code that keeps the variables of a `local` statement.
---@param statement tenon.Token[]
---@param helper string
---@return string
local function keeping(statement, helper)
  local calls, is_function = {}, statement[2].kind == "function"
  local at = is_function and 3 or 2
  repeat
    local name, is_constant = statement[at].text, statement[at + 1] ~= nil and statement[at + 1].kind == "<"
    if name ~= "_ENV" then
      calls[#calls + 1] = (";%s.keep(%q, function() return %s end, %s);"):format(helper, name, name, is_constant)
    end
    at = at + (is_constant and 5 or 2)
  until not (statement[at - 1] and statement[at - 1].kind == ",")
  return table.concat(calls)
end

--- Declares the lasting locals that the entry names. It has no newline, so line numbers hold.
---@param names table<string, boolean>
---@return string
local function declarations(names)
  local parts = {}
  for name in pairs(names) do
    local variable = scope.locals[name]
    parts[#parts + 1] = variable and ("local %s%s = ...;"):format(name, variable.is_constant and " <const>" or "")
  end
  return table.concat(parts)
end

---@class tenon.Entry
---@field text string
---@field statements tenon.Token[][]
---@field names table<string, boolean>
---@field preamble string
---@field expression? tenon.Token[] The last statement, if it is an expression.

--- Gives nil, the syntax error and whether more lines could mend it, if the text is not an entry.
---@param text string
---@param chunk_name string
---@return tenon.Entry?
---@return string? problem
---@return boolean? is_unfinished
local function parse(text, chunk_name)
  local tokens, names = lexer.tokens(text), {}
  for _, token in ipairs(tokens) do
    if token.kind == "name" then names[token.text] = true end
  end
  local entry = { text = text, statements = lexer.statements(tokens), names = names, preamble = declarations(names) }
  local last, problems = entry.statements[#entry.statements], {}
  local function compiles(code)
    local chunk, problem = load(entry.preamble .. code, chunk_name, "t")
    problems[#problems + 1] = problem
    return chunk ~= nil
  end
  if last and last[1].kind ~= ";" then
    entry.expression = compiles(text:sub(1, last[1].first - 1) .. " return " .. text:sub(last[1].first)) and last or nil
  end
  if entry.expression or compiles(text) then return entry end
  local is_unfinished = false
  for _, problem in ipairs(problems) do
    is_unfinished = is_unfinished or problem:find("near <eof>$") ~= nil
  end
  local is_like_expression = problems[#problems]:find(": syntax error near")
    or (last and not lexer.KEYWORDS[last[1].kind] and last[1].kind ~= "name")
  local is_clear = is_like_expression and not problems[1]:find("near 'return'$")
  return nil, problems[is_clear and 1 or #problems], is_unfinished
end

---@param text string
---@return boolean
function scope.is_unfinished(text)
  -- This is asked after every line of a long block, and the compiler alone is quick to tell.
  local _, problem = load(text, "=input", "t")
  if problem and problem:find("'[%a})]+' expected.* near <eof>$") then return true end
  return select(3, parse(text, "=input")) or false
end

--- The entry's text, with its last expression returned and, unless it is `bare`, its locals kept.
---@param entry tenon.Entry
---@param helper string
---@param is_bare boolean?
---@return string
local function rewrite(entry, helper, is_bare)
  local parts, at = {}, 1
  local function insert(place, code)
    parts[#parts + 1], at = entry.text:sub(at, place - 1) .. code, place
  end
  for _, statement in ipairs(entry.statements) do
    local final = statement[#statement]
    if statement == entry.expression then
      insert(statement[1].first, is_bare and " return " or (" return %s.pass("):format(helper))
      if not is_bare then insert(final.kind == ";" and final.first or final.last + 1, ")") end
    elseif statement[1].kind == "local" and not is_bare then
      insert(final.last + 1, keeping(statement, helper))
    end
  end
  return table.concat(parts) .. entry.text:sub(at)
end

---@param number integer
---@return string
local function chunk_name_of(number) return ("=input[%d]"):format(number) end

--- Gives a function that runs the entry, and whether the entry asks for silence by ending in a semicolon.
---@param text string
---@param is_bare boolean? For timing: nothing is added, and its own locals do not last.
---@return function
---@return boolean is_silent
function scope.compile(text, is_bare)
  entries.count = entries.count + 1
  local chunk_name = chunk_name_of(entries.count)
  local entry, problem = parse(text, chunk_name)
  if not entry then
    error(hints.explain(problem --[[@as string]], text), 0)
  end
  scope.texts[chunk_name], scope.texts[chunk_name_of(entries.count - KEPT_TEXTS)] = text, nil
  -- The entry must not be able to name the helpers, which could hand it the upvalues of the engine's functions.
  local helper = "_PROMPT"
  while entry.names[helper] do
    helper = helper .. "_"
  end
  local code = ("local %s = ...;%s return function(...) %s\nend"):format(
    helper,
    entry.preamble,
    rewrite(entry, helper, is_bare)
  )
  local maker, refusal = load(code, chunk_name, "t")
  if not maker then error(refusal, 0) end
  local run = maker(helpers)
  for name in pairs(entry.names) do
    if scope.locals[name] then system.share_upvalue(run, name, scope.locals[name].get) end
  end
  local last = entry.statements[#entry.statements]
  return run, last ~= nil and last[#last].kind == ";"
end

--- Memory may be full, and the entry that would free some must still compile.
scope.compile, scope.is_unfinished = core.uninterruptible(scope.compile), core.uninterruptible(scope.is_unfinished)

return scope
