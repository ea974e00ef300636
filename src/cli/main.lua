-- The command line of the `tenon` program. It uses the public API, and two of the engine's modules.
local words, input_is_terminal, load_repl, load_definitions = ...
local tn = require("tenon")

local USAGE = [=[
usage: tenon [options] [script [arguments]]

Runs Lua 5.4 with Tenon loaded as the global `tn`. With no script, it opens a
prompt, or runs standard input if that is not a terminal.

  -e CODE      run CODE
  -i           open the prompt afterwards
  -l MODULE    require MODULE into the global of that name (or -l NAME=MODULE)
  -            run standard input, and stop reading options
  --           stop reading options
  --check WHAT test the variants and rules of every op that a file defines,
               of a library (aten), or of one op (aten::add)
  --ops [PATTERN]
               list the ops, or those whose names match a Lua pattern
  --types [FILE]
               print definitions for editors, with the ops that FILE defines
  --info       show the instruction set, the threads and the BLAS in use
  --version    show the version
  --help       show this text

Environment:
  TENON_NUM_THREADS    how many threads kernels use (default: all processors)
  TENON_ISA=NAME       use the baseline, avx2, avx512 or neon kernels
  TENON_HISTORY        the prompt's history file (empty: keep none)
  NO_COLOR=1           use no colour
]=]

local SUCCESS, FAILURE, MISUSE = 0, 1, 2

local function show_help() io.write(USAGE) end

local function show_version() print(("Tenon %s (%s)"):format(tn.info().version, _VERSION)) end

local function show_info()
  local info = tn.info()
  show_version()
  print("instruction set: " .. info.isa)
  print("threads:         " .. info.threads)
  print("BLAS:            " .. info.blas)
  print("BLAS kernel:     " .. info.blas_kernel)
  if info.blas_fell_back then
    print("warning: OpenBLAS has fallen back to a generic kernel, so linear algebra will be several times slower.")
    print("         This processor has AVX2: set OPENBLAS_CORETYPE=Haswell.")
  end
end

---@param chunk function?
---@param problem string?
---@return function
local function loaded(chunk, problem) return chunk or error({ unloadable = problem }) end

---@param code string
local function run_code(code) loaded(load(code, "=(command line)", "t"))() end

---@param text string
local function require_global(text)
  local name, module = text:match("^([^=]+)=(.*)$")
  _G[name or text] = require(module or text)
end

--- Runs a file, and gives the names of the ops that it defined.
---@param path string
---@return string[]
local function ops_defined_by(path)
  local Library, existing, names = tn.Library, {}, {}
  tn.Library = function(namespace, ...)
    local library = Library(namespace, ...)
    existing[namespace] = existing[namespace] or (" %s "):format(table.concat(tn.op_names(namespace), " "))
    return library
  end
  loaded(loadfile(path, "t"))()
  tn.Library = Library
  for namespace, before in pairs(existing) do
    for _, name in ipairs(tn.op_names(namespace)) do
      names[#names + 1] = not before:find(" " .. name .. " ", 1, true) and name or nil
    end
  end
  table.sort(names)
  return names
end

local checked = { passed = 0, failed = 0 }

---@param what string
local function check(what)
  local names = what:find("^[%w_]+::") and { what } or tn.op_names(what)
  if #names == 0 then names = ops_defined_by(what) end
  if #names == 0 then loaded(nil, what .. " defines no ops") end
  for _, name in ipairs(names) do
    local is_right, problem = pcall(tn.opcheck, name)
    checked[is_right and "passed" or "failed"] = checked[is_right and "passed" or "failed"] + 1
    if not is_right then print("FAIL " .. tostring(problem):gsub("^opcheck: ", "")) end
  end
end

---@param pattern string
local function list_ops(pattern) io.write(load_repl(false).list_ops(pattern), "\n") end

--- Whatever the file prints is kept out of the definitions.
---@param path string
local function print_types(path)
  io.output(io.stderr)
  _G.print = function() end
  if path ~= "" then loaded(loadfile(path, "t"))() end
  io.stdout:write(load_definitions()())
end

---@type table<string, fun(value: string)> Their value is "" if none follows.
local LISTINGS = { ["--ops"] = list_ops, ["--types"] = print_types }

local wants = { prompt = false }

---@type table<string, fun()>
local FLAGS = {
  ["--help"] = show_help,
  ["-h"] = show_help,
  ["--version"] = show_version,
  ["-v"] = show_version,
  ["--info"] = show_info,
}

---@type table<string, fun(value: string)>
local OPTIONS = { ["-e"] = run_code, ["-l"] = require_global, ["--check"] = check }

---@return fun()[]? actions
---@return integer|string script The place of the script among the words, or else what is wrong with them.
local function read_options()
  local actions, at = {}, 1
  while words[at] and words[at]:find("^%-.") do
    local word = words[at]
    at = at + 1
    if word == "--" then break end
    local name = OPTIONS[word] and word or word:sub(1, 2)
    if word == "-i" then
      wants.prompt = true
    elseif LISTINGS[word] then
      local has_value = words[at] and not words[at]:find("^%-")
      local value = has_value and words[at] or ""
      actions[#actions + 1], at = function() LISTINGS[word](value) end, has_value and at + 1 or at
    elseif FLAGS[word] then
      actions[#actions + 1] = FLAGS[word]
    elseif OPTIONS[name] then
      local value = word:sub(#name + 1)
      if value == "" then
        value, at = words[at], at + 1
      end
      if not value then return nil, name .. " needs an argument" end
      actions[#actions + 1] = function() OPTIONS[name](value) end
    else
      return nil, "unknown option " .. word
    end
  end
  return actions, at
end

--- Adds the frames of the user's code to an error. The engine's own would only hide them.
---@param problem any
---@return string
local function with_traceback(problem)
  if type(problem) == "table" and problem.unloadable then return problem.unloadable end
  local frames = {}
  for line in debug.traceback("", 2):gmatch("\n\t([^\n]*)") do
    if not (line:find("^tenon:") or line:find("^%[C%]") or line:find("^%(%.%.%.tail")) then
      frames[#frames + 1] = "\n\t" .. line
    end
  end
  return tostring(problem) .. (#frames > 1 and "\nstack traceback:" .. table.concat(frames) or "")
end

local actions, script = read_options()
if not actions then
  io.stderr:write("tenon: ", script, "; see tenon --help\n")
  return MISUSE
end
---@cast script integer

-- Whatever follows the options of a check is more to check.
while words[script] and words[script - 2] == "--check" do
  local what = table.remove(words, script)
  actions[#actions + 1] = function() check(what) end
end

local path = words[script]
_G.arg = table.move(words, 0, #words, path and -script or 0, {})
local is_idle = not path and #actions == 0
local repl = (wants.prompt or (is_idle and input_is_terminal)) and load_repl(true)
if repl and input_is_terminal then
  print(
    ("Tenon %s (%s). Type ?softmax for an op, %%help for more, Ctrl-D to quit."):format(tn.info().version, _VERSION)
  )
end
if path or (is_idle and not repl) then
  local from_input = path == nil or (path == "-" and words[script - 1] ~= "--")
  local function run() loaded(loadfile(not from_input and path or nil, "t"))(table.unpack(words, script + 1)) end
  actions[#actions + 1] = repl and not from_input and function() repl.run_first(path, run) end or run
end

for _, action in ipairs(actions) do
  local ok, message = xpcall(action, with_traceback)
  if not ok then
    io.stdout:flush()
    io.stderr:write("tenon: ", tostring(message), "\n")
    return FAILURE
  end
end
if checked.passed + checked.failed > 0 then print(("%d passed, %d failed"):format(checked.passed, checked.failed)) end
return checked.failed == 0 and SUCCESS or FAILURE
