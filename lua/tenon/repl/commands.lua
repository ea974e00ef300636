-- The prompt's commands.
local errors = require("tenon.util.errors")
local help = require("tenon.repl.help")
local measuring = require("tenon.repl.measuring")
local reloading = require("tenon.repl.reloading")
local style = require("tenon.repl.style")

local commands = {}

---@class tenon.Command
---@field name string
---@field takes? "TOPIC"|"CODE"|"[FILE]"|"[PATTERN]"
---@field doc string
---@field run fun(argument: string): boolean? True ends the session.

local KEYS = [[
An expression prints its value, unless it ends in a semicolon; _ is the last one.
Tab completes, Ctrl-R searches the history, Ctrl-C stops, and Ctrl-D quits.]]

---@param describe fun(argument: string): string
---@return fun(argument: string)
local function saying(describe)
  return function(argument) style.say(describe(argument)) end
end

local function show_help()
  local rows = {}
  for i, command in ipairs(commands.ALL) do
    local gap = command.takes and command.name:find("^%%") and " " or ""
    rows[i] = { style.paint("bold", command.name) .. gap .. (command.takes or ""), command.doc }
  end
  style.say(style.table(rows) .. "\n\n" .. KEYS)
end

---@type tenon.Command[]
commands.ALL = {
  { name = "?", takes = "TOPIC", doc = "describe an op, a function or any value", run = saying(help.about) },
  { name = "??", takes = "TOPIC", doc = "show the Lua source of an op or a function", run = saying(help.source) },
  { name = "%ops", takes = "[PATTERN]", doc = "list the ops whose names match", run = saying(help.list_ops) },
  { name = "%vars", doc = "list the variables, with shapes and bytes", run = measuring.variables },
  { name = "%time", takes = "CODE", doc = "time it, over many calls", run = measuring.time },
  { name = "%profile", takes = "CODE", doc = "run it once, and show where the time went", run = measuring.profile },
  { name = "%graph", takes = "CODE", doc = "show its graph, and how it would be fused", run = measuring.graph },
  { name = "%reload", takes = "[FILE]", doc = "load an op file again, all or nothing", run = reloading.reload },
  { name = "%watch", takes = "[FILE]", doc = "load it now, and whenever it changes", run = reloading.watch },
  { name = "%unwatch", doc = "stop watching files", run = reloading.unwatch },
  { name = "%help", doc = "show this", run = show_help },
  { name = "%quit", doc = "leave", run = function() return true end },
}

---@type table<string, tenon.Command>
commands.by_name = {}
for _, command in ipairs(commands.ALL) do
  commands.by_name[command.name] = command
end

--- Gives nothing if the text is Lua.
---@param text string
---@return string? name
---@return string argument
function commands.split(text)
  local name, argument = text:match("^%s*(%?%??)%s*(.*)$")
  if name then return name, argument end
  return text:match("^%s*(%%%a%w*)%s*(.*)$")
end

---@param name string
---@param argument string
---@return boolean? is_over
function commands.run(name, argument)
  local command = commands.by_name[name]
  if not command then
    local suggestion = errors.suggestion(name, commands.by_name)
    errors.raise("there is no command %s%s", name, suggestion ~= "" and suggestion or "; %help lists them")
  end
  if argument == "" and command.takes == "TOPIC" then return show_help() end
  if argument == "" and command.takes == "CODE" then errors.raise("%s needs some code, as in: %s x + 1", name, name) end
  if argument ~= "" and not command.takes then errors.raise("%s takes no argument", name) end
  return command.run(argument)
end

return commands
