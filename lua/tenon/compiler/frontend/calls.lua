-- Calls. A Lua function is inlined, and a builtin emits its own statements.
local find_flow = require("tenon.compiler.frontend.flow")
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local calls = {}

local MAX_DEPTH, MAX_VALUES = 32, 250
local CALLABLE, NONE = { is_object = true }, values.integer(0)
local ESCAPED = values.new({
  conflict = "is a function that outlives the locals that it captures; define it in the block that calls it",
})

--- Forgets the registers from the slot `first` on, and the closures that capture them, which cannot be called any more.
---@param t tenon.Translator
---@param first integer
---@param kept tenon.LuaValues Values that are not in slots.
function calls.close(t, first, kept)
  for _, list in ipairs({ t.state, kept }) do
    for key, value in pairs(list) do
      if value.is_object and (value.object.last_slot or 0) >= first then list[key] = ESCAPED end
    end
  end
  for slot = first, t.frame.base + t.frame.prototype.register_count - 1 do
    t.state[slot] = nil
  end
end

--- Ends the current path with an edge that carries results.
---@param t tenon.Translator
---@param results tenon.LuaValues
local function give_results(t, results)
  t:jump("return")
  local edges = t.pending["return"]
  edges[#edges].results = results
end

--- Goes on where the edges that carry results meet, and gives the results. It merges them in the slots from `first` on.
---@param t tenon.Translator
---@param first integer
---@return tenon.LuaValues
local function gather_results(t, first)
  local b, edges, count = t.b, t.pending["return"] or {}, 0
  for _, edge in ipairs(edges) do
    count = math.max(count, #edge.results)
  end
  for _, edge in ipairs(edges) do
    for i = 1, count do
      edge.state[first + i - 1] = edge.results[i] or values.NIL
    end
    b.body = edge.body
    local lacking = values.integer(count - #edge.results)
    edge.state[first + count] = numbers.arithmetic(b, "add", edge.results.missing or NONE, lacking)
  end
  t:arrive("return", nil, first + count)
  local state, results = t.state, {}
  if not state then return results end
  results.missing, state[first + count] = state[first + count].high > 0 and state[first + count] or nil, nil
  for i = 1, count do
    results[i], state[first + i - 1] = state[first + i - 1], nil
  end
  return results
end

--- Returns from the current function.
---@param t tenon.Translator
---@param results tenon.LuaValues
function calls.leave(t, results)
  for _, result in ipairs(t.frame.caller and {} or results) do
    if result.is_nil ~= true then values.refuse(t.b, "a kernel returns nothing; write the result to a tensor") end
  end
  calls.close(t, t.frame.base, results)
  t.state[t.frame.top] = nil
  give_results(t, results)
end

--- Inlines a Lua function. Afterwards there are no slots if it never returns.
---@param t tenon.Translator
---@param callee table
---@param arguments tenon.LuaValues
---@return tenon.LuaValues
function calls.inline(t, callee, arguments)
  local b, caller, prototype = t.b, t.frame, callee.prototype
  local outer = caller ---@type tenon.Frame?
  while outer do
    if outer.callee.identity == callee.identity then values.refuse(b, "a kernel cannot use recursion; write a loop") end
    outer = outer.caller
  end
  local depth, base, site = 1, 1, {}
  if caller then
    depth, base, site = caller.depth + 1, caller.top + 1, caller.site[t.position] or site
    caller.site[t.position] = site
  end
  if depth > MAX_DEPTH then values.refuse(b, "a kernel's helpers may call each other %d deep; use fewer", MAX_DEPTH) end
  local pending, position, where, flow = t.pending, t.position, b.where, find_flow(prototype)
  t.pending = {}
  t.frame = {
    callee = callee,
    prototype = prototype,
    flow = flow,
    base = base,
    top = base + prototype.register_count,
    varargs = table.move(arguments, prototype.parameter_count + 1, #arguments, 1, {}),
    site = site,
    caller = caller,
    called_at = assert(where),
    depth = depth,
  }
  for i = 1, prototype.parameter_count do
    t:set(i - 1, arguments[i] or values.NIL)
  end
  if flow.spare then t:set(flow.spare, NONE) end
  t:run(1, #prototype.code)
  local results = gather_results(t, base)
  b.where, t.frame, t.pending, t.position = where, caller, pending, position
  return results
end

--- Calls a function that counts its arguments, in a branch for each number of them.
---@param t tenon.Translator
---@param value tenon.LuaValue
---@param arguments tenon.LuaValues
---@param missing tenon.LuaValue
---@return tenon.LuaValues
local function call_for_each_count(t, value, arguments, missing)
  local b, pending = t.b, t.pending
  t.pending = {}
  for lacking = missing.low, missing.high do
    if lacking < missing.high then
      t:branch(b:op("eq", missing.integer, lacking), "this", "next")
      t:arrive("this")
    end
    t:spend(#arguments)
    local results = calls.call(t, value, table.move(arguments, 1, #arguments - lacking, 1, {}))
    if t.state and not b.failed[b.body] then give_results(t, results) end
    t.state = nil
    t:arrive("next")
  end
  local results = gather_results(t, t.frame.top + 1)
  t.pending = pending
  return results
end

--- Calls a value, and gives its results.
---@param t tenon.Translator
---@param value tenon.LuaValue
---@param arguments tenon.LuaValues
---@return tenon.LuaValues
function calls.call(t, value, arguments)
  local callable = values.expect(t.b, value, CALLABLE, "a call needs a function")
  if not callable then return {} end
  if #arguments > MAX_VALUES then values.refuse(t.b, "a call in a kernel may have %d arguments", MAX_VALUES) end
  local callee = callable.object
  if arguments.missing and (callee.apply or callee.prototype and callee.prototype.is_vararg) then
    return call_for_each_count(t, callable, arguments, arguments.missing)
  end
  if callee.prototype then return calls.inline(t, callee, arguments) end
  if callee.apply then
    for _, argument in ipairs(arguments) do
      t:usable(argument)
    end
    return { callee.apply(t, table.unpack(arguments)) }
  end
  local plain = t.captures:plain_of(t, callee)
  if plain then
    calls.call(t, plain, arguments)
  else
    local name = value.name and ("'%s'"):format(value.name) or "this"
    values.refuse(t.b, "a kernel can call `math` and Lua functions, but not %s; call it outside the kernel", name)
  end
  return {}
end

return calls
