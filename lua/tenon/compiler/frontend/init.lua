-- The front end: from a Lua function and its arguments to a program of the kernel IR, and the arguments for that.
local add_fast_paths = require("tenon.compiler.passes.fast_paths")
local bytecode = require("tenon.util.bytecode")
local calls = require("tenon.compiler.frontend.calls")
local captures = require("tenon.compiler.frontend.captures")
local check_lifetimes = require("tenon.compiler.frontend.lifetimes")
local clean_up = require("tenon.compiler.passes.clean_up")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local independence = require("tenon.compiler.passes.independence")
local instructions = require("tenon.compiler.frontend.instructions")
local ir = require("tenon.compiler.ir")
local library = require("tenon.compiler.frontend.library")
local loops = require("tenon.compiler.frontend.loops")
local new_translator = require("tenon.compiler.frontend.translator")

local frontend = { declare = library.declare }

local type_code, builtins = core.type_code, library.builtins

--- How many programs are kept for one function and one list of argument types. They differ in what they capture.
local MAX_VARIANTS = 16

---@class tenon.Specialisation
---@field program tenon.ir.Program
---@field reads tenon.Read[]
---@field sources integer[] For each parameter, the read that gives it, or its argument's place negated.

--- Keeps the parameters that are arguments or that the program uses, and gives their sources.
---@param program tenon.ir.Program
---@param captured tenon.Captures
---@return integer[]
local function choose_parameters(program, captured)
  local is_used, sources = {}, {}
  ir.walk(program.body, function(statement)
    for _, operand in ipairs(statement) do
      if ir.is_variable(operand) then is_used[operand] = true end
    end
  end)
  program.parameters = {}
  for _, parameter in ipairs(captured.parameters) do
    if is_used[parameter] or captured.sources[parameter] < 0 then
      program.parameters[#sources + 1], sources[#sources + 1] = parameter, captured.sources[parameter]
    end
  end
  return sources
end

---@param f function
---@param prototype tenon.Prototype
---@param given table The arguments, with their count in `n`.
---@return tenon.Specialisation
---@return table<integer, any> found What each read gave.
local function translate(f, prototype, given)
  local captured = captures.new(f, builtins)
  local t, arguments = new_translator(captured, instructions, loops.repeat_from), {}
  local name, body = prototype.source .. ":" .. prototype.first_line, t.b.body
  t.b.where = name
  for i = 1, math.max(given.n, prototype.parameter_count) do
    local parameter_name = i <= prototype.parameter_count and prototype.locals[i] and prototype.locals[i].name
    arguments[i] = captured:parameter(t.b, given[i], -i, parameter_name or ("argument" .. i))
    if not arguments[i] then
      local text = "a kernel takes tensors, numbers, booleans and nil, but argument %d is %s; capture it instead"
      errors.raise(text, i, core.describe(given[i]))
    end
  end
  local whole = t.structure:emit({ op = "block", body = {} })
  t.b.body = whole.body
  calls.inline(t, { read = 0, prototype = prototype, identity = f }, arguments)
  t.b:leave(whole)
  local prologue = t.prologue.body
  local program =
    { name = name, parameters = captured.parameters, body = table.move(body, 1, #body, #prologue + 1, prologue) }
  clean_up(program)
  check_lifetimes(program)
  independence.check(program)
  if add_fast_paths(program) then clean_up(program) end
  return { program = program, reads = captured.reads, sources = choose_parameters(program, captured) }, captured.found
end

--- For each prototype, a tree whose keys are the types of the arguments in turn. Each node lists its specialisations.
---@type table<tenon.Prototype, table>
local cache = setmetatable({}, { __mode = "k" })

---@param parent table
---@param key any
---@return table
local function add_node(parent, key)
  parent[key] = { variants = {} }
  return parent[key]
end

--- Gives the program for a call of `f`, and the arguments for its parameters.
--- Calls with the same types share one program, so leave it unchanged. So do the closures of one prototype.
---@param f function A Lua function.
---@param ... any
---@return tenon.ir.Program program
---@return any[] arguments
function frontend.specialise(f, ...)
  local prototype, given, count = assert(bytecode.read(f)), { ... }, select("#", ...)
  local node = cache[prototype] or add_node(cache, prototype)
  for i = 1, count do
    local code = type_code(given[i])
    node = node[code] or add_node(node, code)
  end
  local variants, chosen, found = node.variants, nil, nil
  for i = 1, #variants do
    chosen, found = variants[i], captures.read_again(variants[i].reads, f, builtins)
    if found then break end
  end
  if not found then
    chosen, found = translate(f, prototype, table.pack(...))
    table.insert(variants, 1, chosen)
    variants[MAX_VARIANTS + 1] = nil
  end
  ---@cast chosen -?
  -- The arguments come first and in order, so they can move down in place.
  local sources = chosen.sources
  for i = 1, #sources do
    local source = sources[i]
    if source < 0 then
      given[i] = given[-source]
    else
      given[i] = found[source]
    end
  end
  for i = #sources + 1, count do
    given[i] = nil
  end
  return chosen.program, given
end

return frontend
