-- What the C functions that a recorded function may call read and write. Any other C function is refused, since it may
-- give another result, or change something, at each call.
local access = require("tenon.transforms.state.access")
local core = require("tenon.core")
local describe_op = require("tenon.registry.describing")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")

local library = {}

---@alias tenon.CallModel fun(footprint: tenon.Footprint, ...: any): any

---@type table<function, tenon.CallModel>
local models = {}

--- For the closures that a library function makes, by the address of their code. These also get the closure.
---@type table<lightuserdata, tenon.CallModel>
local closure_models = {}

--- Voids the recording. The function cannot undo that by catching the error.
---@param footprint tenon.Footprint
---@param format string
---@param ... any
function library.refuse(footprint, format, ...)
  footprint.refusal = footprint.refusal or ("inside %s, %s"):format(footprint.name, format:format(...))
  errors.raise("%s", footprint.refusal)
end

local refuse = library.refuse

---@param functions table?
---@param names string? By default, all of them.
---@param model tenon.CallModel
local function declare(functions, names, model)
  for name, f in next, functions or {} do
    local is_named = not names or (" " .. names .. " "):find(" " .. tostring(name) .. " ", 1, true)
    if is_named and type(f) == "function" then models[f] = model end
  end
end

--- Declares a function whose first argument must be a table.
---@param f function
---@param model tenon.CallModel
local function declare_for_table(f, model)
  models[f] = function(footprint, object, ...)
    if type(object) == "table" then model(footprint, object, ...) end
  end
end

local function reads_no_table() end

--- The safe model for a pure function, which may read any table among its arguments.
---@type tenon.CallModel
local function reads_arguments(footprint, ...)
  for _, value in next, { ... } do
    if type(value) == "table" then access.read_whole(footprint, value) end
  end
end

--- The text of a table without `__tostring` is its address.
---@type tenon.CallModel
local function makes_text(footprint, ...)
  for _, value in next, { ... } do
    if type(value) == "table" and access.metamethod(footprint, value, "__tostring") == nil then
      footprint:guard_once(value, "identity")
    end
  end
end

---@param what string
---@return tenon.CallModel
local function needs_new(what)
  return function(footprint, object)
    if not footprint.slots[object] then return end
    refuse(footprint, "%s from outside cannot be used, since it moves on at each call; pass in what it gives", what)
  end
end

---@type tenon.CallModel
local function changes_list(footprint, list, _, _, _, target)
  footprint.stores_tables = footprint.stores_tables or (footprint.slots[list] or footprint.slots[target]) ~= nil
  reads_arguments(footprint, list, target)
end

declare(_ENV, "assert error ipairs load print rawequal require select tonumber type warn", reads_no_table)
declare(_ENV, "pcall xpcall", access.call)
declare(_ENV, "tostring", makes_text)
declare(math, nil, reads_arguments)
models[math.random], models[math.randomseed] = nil, nil
declare(string, nil, reads_arguments)
declare(string, "format", function(footprint, format, ...)
  makes_text(footprint, ...)
  local shows_address = type(format) == "string" and format:find("%%[-%d]*p")
  for _, value in next, shows_address and { ... } or {} do
    if footprint.slots[value] then footprint:root(value) end -- so that a like object cannot take its place
  end
end)
declare(core.raw_metatable(""), nil, reads_no_table)
declare(utf8, nil, reads_no_table)
declare(coroutine, "create isyieldable running wrap yield", reads_no_table)
declare(coroutine, "close resume status", needs_new("a coroutine"))
declare(debug, "getinfo traceback", reads_no_table)
declare(table, "pack", reads_no_table)
declare(table, "concat sort unpack", function(footprint, list) reads_arguments(footprint, list) end)
declare(table, "insert move remove", changes_list)

declare_for_table(next, function(footprint, object) footprint:read_contents(object) end)
declare_for_table(pairs, function(footprint, object) access.metamethod(footprint, object, "__pairs") end)
declare_for_table(rawget, function(footprint, object, key) footprint:read(object, key) end)
declare_for_table(rawlen, function(footprint, object) footprint:read_length(object) end)
declare_for_table(rawset, function(footprint, object, key, value) footprint:write(object, key, value) end)
declare_for_table(getmetatable, function(footprint, object) access.metamethod(footprint, object, "__metatable") end)
declare_for_table(setmetatable, function(footprint, object)
  if footprint.slots[object] then
    refuse(footprint, "a table from outside cannot get a metatable; set it beforehand")
  end
end)

declare(_ENV, "collectgarbage", function(footprint, option)
  if option ~= nil and option ~= "collect" then refuse(footprint, "collectgarbage can only collect") end
end)

-- A module must not be loaded under a recording, so that stops and starts again.
declare({ core.host_require }, nil, function(footprint, name)
  local loaded = core.loaded_modules()
  footprint:root(loaded)
  if type(name) ~= "string" or footprint:read(loaded, name) then return end
  footprint.needed_module = name
  refuse(footprint, "the module '%s' could not be loaded; require it beforehand", name)
end)

closure_models[core.code_address((ipairs({})))] = function(footprint, _, list, position)
  if math.type(position) == "integer" then access.index(footprint, list, position + 1) end
end
closure_models[core.code_address((""):gmatch(""))] = needs_new("an iterator")
closure_models[core.code_address(coroutine.wrap(reads_no_table))] = needs_new("a coroutine")
for _, is_lax in ipairs(utf8 and { false, true } or {}) do
  closure_models[core.code_address((utf8.codes("", is_lax)))] = reads_no_table
end

---@type tenon.CallModel
local function reads_registry(footprint)
  footprint:root(namespaces)
  footprint:read(namespaces, "changes")
end

--- The engine's functions that depend on more than their arguments' values.
---@type table<function, tenon.CallModel>
local engine_models = {
  [core.get_num_threads] = function(footprint) footprint.reads_threads = true end,
  [core.info] = function(footprint) footprint.reads_threads = true end,
  [core.methods.stride] = function(footprint) footprint.reads_layouts = true end,
  [core.methods.storage_offset] = function(footprint) footprint.reads_layouts = true end,
  [describe_op] = reads_registry,
  [namespaces.find_op] = reads_registry,
  [namespaces.op_names] = reads_registry,
  [core.upvalue] = function(footprint, f, index)
    footprint:enter(f)
    footprint:read_upvalue(f, index)
  end,
}

local IMPURE_IN_BINDING = {
  [core.clock] = "tn.clock",
  [core.memory] = "tn.memory",
  [core.set_num_threads] = "tn.set_num_threads",
  [core.from_dlpack] = "tn.from_dlpack",
}

local ADVICE = {
  ["math.random"] = "draw with tn.rand or tn.randint, or pass the number in as a tensor",
  ["math.randomseed"] = "use tn.manual_seed",
  ["io.write"] = "to see when it records, use print",
}

---@param f function
---@return string?
local function name_of(f)
  for _, library_name in ipairs({ "math", "os", "io", "debug", "package" }) do
    local functions = rawget(core.globals(), library_name)
    for name, value in next, type(functions) == "table" and functions or {} do
      if rawequal(value, f) then return ("%s.%s"):format(library_name, name) end
    end
  end
  for name, value in next, core.globals() do
    if rawequal(value, f) and type(name) == "string" then return name end
  end
  return nil
end

---@param footprint tenon.Footprint
---@param f function
local function refuse_impure(footprint, f)
  local name = IMPURE_IN_BINDING[f] or name_of(f)
  refuse(
    footprint,
    "%s would run only once, though its result or its effect may differ at each call; %s",
    name or "a C function, such as a method of a file,",
    ADVICE[name] or "call it outside, and pass in what it gives"
  )
end

--- A host may have put its own `print` in the place of Lua's.
---@param f function
---@return tenon.CallModel?
local function model_of(f) return models[f] or (rawequal(f, rawget(core.globals(), "print")) and reads_no_table or nil) end

--- The standard library builds a long string in a userdata, which it closes by a call.
---@param value any
---@return boolean
local function is_string_buffer(value)
  return type(value) == "userdata" and rawget(core.raw_metatable(value) or {}, "__name") == "_UBOX*"
end

--- Notes a script's call of a C function that is not Tenon's.
---@param footprint tenon.Footprint
---@param f function
---@param ... any
function library.call(footprint, f, ...)
  local model, closure_model = model_of(f), closure_models[core.code_address(f)]
  if model then return model(footprint, ...) end
  if closure_model then return closure_model(footprint, f, ...) end
  if not is_string_buffer((...)) then refuse_impure(footprint, f) end
end

--- Notes that a script hands values to the engine, which may read the tables and call the functions.
---@param footprint tenon.Footprint
---@param ... any
function library.hand_over(footprint, ...)
  for _, value in next, { ... } do
    if type(value) == "table" then
      access.expose(footprint, value)
    elseif type(value) == "function" and footprint.slots[value] then
      local is_unknown = core.function_kind(value) == "library" and not model_of(value)
      if is_unknown or IMPURE_IN_BINDING[value] then refuse_impure(footprint, value) end
    end
  end
end

--- Notes a script's call of one of the engine's functions.
---@param footprint tenon.Footprint
---@param f function
---@param ... any
function library.call_engine(footprint, f, ...)
  if IMPURE_IN_BINDING[f] then refuse_impure(footprint, f) end
  if engine_models[f] then return engine_models[f](footprint, ...) end
  library.hand_over(footprint, ...)
end

return library
