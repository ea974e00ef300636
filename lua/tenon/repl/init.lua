-- The prompt. src/repl/session.c reads the input, and calls these functions with the entry so far.
local commands = require("tenon.repl.commands")
local completion = require("tenon.repl.completion")
local core = require("tenon.core")
local display = require("tenon.repl.display")
local help = require("tenon.repl.help")
local reloading = require("tenon.repl.reloading")
local scope = require("tenon.repl.scope")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local repl = {
  is_watching = reloading.is_watching,
  has_settled_change = reloading.has_settled_change,
  reload_changed = reloading.reload_changed,
  -- For the `tenon` program.
  run_first = reloading.run_first,
  list_ops = help.list_ops,
}

local INDENT = "  "

--- What newcomers try, for as long as no variable has the name.
local SYNONYMS = { help = "%help", exit = "%quit", quit = "%quit" }

local COMPLETERS = { CODE = completion.in_code, TOPIC = completion.in_topic, ["[FILE]"] = completion.in_path }

--- A typed entry that starts with a method call or a binary operator goes on from the last result. In a pipe it may be
--- the rest of a statement that has already run, so there it stays an error.
---@param text string
---@return string
local function continued(text)
  local is_continuation = text:find("^%s*[:.][%a_]") or text:find("^%s*[+*/^&|]") or text:find("^%s*%.%.[^.]")
  return system.is_typed and is_continuation and scope.locals._ and "_" .. text or text
end

---@param text string
---@return boolean
function repl.is_unfinished(text)
  local name, argument = commands.split(text)
  if not name then return scope.is_unfinished(continued(text)) end
  return commands.by_name[name] ~= nil and commands.by_name[name].takes == "CODE" and scope.is_unfinished(argument)
end

---@param text string
---@return string? insertion
---@return string? listing
function repl.complete(text)
  if text:find("^%s*$") or text:find("\n[ \t]*$") then return INDENT end
  local start = text:match("^%s*(%%%w*)$")
  if start then
    local names = {}
    for name, command in pairs(commands.by_name) do
      names[name] = command.takes and " " or true
    end
    return completion.offer(names, start)
  end
  local name, argument = commands.split(text)
  if not name then return completion.offer(completion.in_code(continued(text))) end
  local completer = commands.by_name[name] and COMPLETERS[commands.by_name[name].takes]
  if completer then return completion.offer(completer(argument)) end
end

---@param text string
---@return boolean? is_over
function repl.evaluate(text)
  local word = text:match("^%s*(%a+)$") or text:match("^%s*(%a+)%(%)$")
  local name, argument = commands.split(SYNONYMS[word] and scope.get(word) == nil and SYNONYMS[word] or text)
  if name then return commands.run(name, argument) end
  local run, is_silent = scope.compile(continued(text))
  local results = table.pack(reloading.run_entry(run))
  core.check_stop()
  if results[1] ~= nil then scope.set("_", results[1]) end
  if results.n > 0 and not is_silent then style.say(display.results(results)) end
end

return repl
