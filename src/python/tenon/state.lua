-- What a VM's ops read beside their arguments: their upvalues, the globals that they name, and all that those lead to.
-- `capture` writes it down as plain data. `restore` brings another VM, which has defined the same ops, to that state.
--
-- A value is written as itself if it is a number, a boolean or a string, and otherwise as `{ place }` in a list of
-- nodes, where place 0 is nil.
local tn = require("tenon")

local STANDARD = "_G coroutine debug io math os package string table tn utf8"
local COMPLEX, GENERATOR = getmetatable(tn.cnumber(0, 0)), getmetatable(tn.default_generator)

---@param value any
---@return boolean
local function is_plain(value) return type(value) == "number" or type(value) == "boolean" or type(value) == "string" end

---@param value any
---@return boolean
local function is_script_function(value)
  local about = type(value) == "function" and debug.getinfo(value, "S")
  return about and about.what ~= "C" and not about.source:find("^@tenon:")
end

--- A table's keys, those that are plain in an order that does not change from one process to the next.
---@param fields table
---@return any[]
local function keys_of(fields)
  local keys, others = {}, {}
  for key in next, fields do
    table.insert(is_plain(key) and keys or others, key)
  end
  table.sort(keys, function(a, b) return type(a) .. tostring(a) < type(b) .. tostring(b) end)
  return table.move(others, 1, #others, #keys + 1, keys)
end

--- The way from the globals to each value that every VM has.
---@return table<any, string[]>
local function standard_paths()
  local paths = {}
  for name in STANDARD:gmatch("%S+") do
    paths[_G[name]] = { name }
  end
  for name in STANDARD:gmatch("%S+") do
    for _, key in ipairs(keys_of(_G[name])) do
      local value = _G[name][key]
      local is_own = name == "tn" and not is_script_function(value)
        or type(value) == "function" and debug.getinfo(value, "S").what == "C"
      if is_own and not is_plain(value) then paths[value] = paths[value] or { name, key } end
    end
  end
  return paths
end

--- The functions that scripts have given to the registry, by a name for each.
---@param namespaces string[]
---@param words table<string, true> Those in the scripts. No other `aten` op can have been overridden by name.
---@return table<string, function>
local function roots_of(namespaces, words)
  local roots = {}
  for _, namespace in ipairs(namespaces) do
    for _, name in ipairs(tn.op_names(namespace)) do
      local overloads = (namespace ~= "aten" or words[name:match("::(.*)")]) and tn.describe_op(name).overloads or {}
      for _, overload in ipairs(overloads) do
        for i, f in ipairs(overload.functions) do
          roots[("%s, function %d"):format(overload.schema, i)] = is_script_function(f) and f or nil
        end
      end
    end
  end
  for name, f in next, tn do
    if is_script_function(f) then roots["tn." .. name] = f end
  end
  return roots
end

---@param namespaces string[]
---@param words table<string, true>
---@return table
local function capture(namespaces, words)
  local nodes, places, cells, named, paths = {}, {}, { count = 0 }, {}, standard_paths()
  local pending = {}

  local function reference(value)
    if is_plain(value) then return value end
    if value ~= nil and not places[value] then
      pending[#pending + 1] = value
      places[value] = #pending
    end
    return { places[value] or 0 }
  end

  local function function_node(f)
    local node = { code = string.dump(f, true), upvalues = {}, cells = {} }
    for i = 1, debug.getinfo(f, "u").nups do
      local cell = debug.upvalueid(f, i)
      cells.count = cells.count + 1
      cells[cell] = cells[cell] or cells.count
      node.upvalues[i], node.cells[i] = reference((select(2, debug.getupvalue(f, i)))), cells[cell]
    end
    -- The names of the globals that it uses are among the strings in its code.
    for word in node.code:gmatch("[%a_][%w_]*") do
      named[word] = true
    end
    for name in next, named._G and _G or {} do
      named[name] = true
    end
    return node
  end

  local function node_of(value)
    local metatable = getmetatable(value)
    if paths[value] then return { path = paths[value] } end
    if is_script_function(value) then return function_node(value) end
    if metatable == COMPLEX or metatable == GENERATOR then return { value = value } end
    if tn.is_tensor(value) and not value:is_deleted() and value.device ~= "meta" then
      return { value = value, is_read_only = value:is_read_only() }
    end
    local is_op, op = pcall(tn.describe_op, type(value) == "userdata" and value)
    if is_op then
      return {
        op = #op.overloads == 1 and op.overloads[1].schema == tostring(value) and tostring(value):match("^[^(]*")
          or op.name,
      }
    end
    local is_engines = type(metatable) == "table" and tostring(rawget(metatable, "__name")):find("^tenon")
    if type(value) ~= "table" or is_engines or metatable ~= nil and type(metatable) ~= "table" then
      return { opaque = type(value) }
    end
    local node = { entries = {}, metatable = reference(metatable) }
    for _, key in ipairs(keys_of(value)) do
      table.insert(node.entries, { reference(key), reference(rawget(value, key)) })
    end
    return node
  end

  local roots, globals, carried = roots_of(namespaces, words), {}, {}
  local functions = {}
  for i, name in ipairs(keys_of(roots)) do
    functions[i] = { name, reference(roots[name]) }
  end
  while pending[#nodes + 1] do
    while pending[#nodes + 1] do
      nodes[#nodes + 1] = node_of(pending[#nodes + 1])
    end
    for _, name in ipairs(keys_of(named)) do
      if not carried[name] then table.insert(globals, { name, reference(rawget(_G, name)) }) end
      carried[name] = true
    end
  end
  return { nodes = nodes, functions = functions, globals = globals }
end

--- Tables and functions that the VM has already are changed in place, since its ops and compiled functions hold them.
---@param namespaces string[]
---@param words table<string, true>
---@param state table
local function restore(namespaces, words, state)
  local made, claimed, cells = {}, {}, {}
  local value_of ---@type fun(reference: any, present: any, name: string): any

  local function fill_function(f, node, name)
    for i, cell in ipairs(node.cells) do
      if cells[cell] then
        debug.upvaluejoin(f, i, table.unpack(cells[cell]))
      else
        cells[cell] = { f, i }
        debug.setupvalue(f, i, value_of(node.upvalues[i], select(2, debug.getupvalue(f, i)), name))
      end
    end
  end

  local function fill_table(fields, node, name)
    local kept = {}
    for _, entry in ipairs(node.entries) do
      local key = value_of(entry[1], nil, name)
      kept[key] = true
      rawset(fields, key, value_of(entry[2], rawget(fields, key), name))
    end
    for key in next, fields do
      if not kept[key] then rawset(fields, key, nil) end
    end
    setmetatable(fields, value_of(node.metatable, getmetatable(fields), name))
  end

  local function object_for(node, present, name)
    if node.path then return node.path[2] and _G[node.path[1]][node.path[2]] or _G[node.path[1]] end
    if node.op then return tn.find_op(node.op) end
    if node.value then return node.is_read_only and node.value:frozen() or node.value end
    if node.opaque then
      local message = "%s leads to a %s that cannot be copied; make it in the chunk that defines the op"
      tn.check(type(present) == node.opaque, message, name, node.opaque)
      return present
    end
    if claimed[present] then present = nil end
    if node.entries then return type(present) == "table" and present or {} end
    local is_same = is_script_function(present) and string.dump(present, true) == node.code
    return is_same and present or assert(load(node.code, name, "b"))
  end

  function value_of(reference, present, name)
    if is_plain(reference) then return reference end
    local place, node = reference[1], state.nodes[reference[1]]
    if not node or made[place] then return made[place] end
    made[place] = object_for(node, present, name)
    claimed[made[place]] = true
    if node.entries then fill_table(made[place], node, name) end
    if node.code then fill_function(made[place], node, name) end
    return made[place]
  end

  local roots = roots_of(namespaces, words)
  for _, entry in ipairs(state.functions) do
    local name, present = entry[1], roots[entry[1]]
    local message = "%s comes out differently when its chunk runs by itself; define it in a chunk that needs no other"
    tn.check(value_of(entry[2], present, name) == present, message, name)
  end
  for _, entry in ipairs(state.globals) do
    local name, saved = entry[1], entry[2]
    rawset(_G, name, value_of(saved, rawget(_G, name), "the global " .. name))
  end
end

return function(job, ...) return (job == "capture" and capture or restore)(...) end
