-- Calls. A Lua function is inlined, and a builtin emits its own statements.
local find_flow = require("tenon.compiler.frontend.flow")
local values = require("tenon.compiler.frontend.values")

local calls = {}

local MAX_DEPTH, MAX_VALUES = 32, 250
local CALLABLE = { is_object = true }
local ESCAPED = values.new({
  conflict = "is a function that outlives the locals that it captures; define it in the block that calls it",
})

--- Forgets the slots from `first` on, and the closures that capture them, which cannot be called any more.
---@param t tenon.Translator
---@param first integer
---@param kept tenon.Value[] Values that are not in slots.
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

--- Returns from the current function. The results go where its registers were.
---@param t tenon.Translator
---@param results tenon.Value[]
function calls.leave(t, results)
  local frame, state = t.frame, assert(t.state)
  calls.close(t, frame.base, results)
  state[frame.top] = nil
  table.move(results, 1, #results, frame.base, state)
  t:jump("return")
  local edges = t.pending["return"]
  edges[#edges].count, edges[#edges].is_ragged = #results, results.is_ragged
end

--- Where a function's returns meet. Gives its results, with `is_ragged` if some paths have fewer, and got nils.
---@param t tenon.Translator
---@return tenon.Value[]
local function gather_results(t)
  local frame, edges, count, is_ragged = t.frame, t.pending["return"] or {}, 0, nil
  for _, edge in ipairs(edges) do
    count, is_ragged = math.max(count, edge.count), is_ragged or edge.is_ragged or edge.count ~= edges[1].count
    for i = 1, frame.caller and 0 or edge.count do
      t.b.where = edge.where
      if edge.state[frame.base + i - 1].is_nil ~= true then
        values.refuse(t.b, "a kernel returns nothing; write the result to a tensor")
      end
    end
  end
  for _, edge in ipairs(edges) do
    for i = edge.count, count - 1 do
      edge.state[frame.base + i] = values.NIL
    end
  end
  t:arrive("return", nil, frame.base + count - 1)
  local results = { is_ragged = is_ragged or nil }
  for i = 1, t.state and count or 0 do
    results[i], t.state[frame.base + i - 1] = t.state[frame.base + i - 1], nil
  end
  return results
end

--- Inlines a Lua function. Afterwards there are no slots if it never returns.
---@param t tenon.Translator
---@param callee table
---@param arguments tenon.Value[]
---@return tenon.Value[]
function calls.inline(t, callee, arguments)
  local b, caller, prototype = t.b, t.frame, callee.prototype
  local outer = caller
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
  if arguments.is_ragged and prototype.is_vararg then calls.refuse_ragged(t) end
  t:spend(#prototype.code // 4)
  local pending, position, flow = t.pending, t.position, find_flow(prototype)
  t.pending, t.frame =
    {}, {
      callee = callee,
      prototype = prototype,
      flow = flow,
      base = base,
      top = base + prototype.register_count,
      varargs = table.move(arguments, prototype.parameter_count + 1, #arguments, 1, {}),
      site = site,
      caller = caller,
      called_at = b.where,
      depth = depth,
    }
  for i = 1, prototype.parameter_count do
    t:set(i - 1, arguments[i] or values.NIL)
  end
  if flow.spare then t:set(flow.spare, values.integer(0)) end
  t:run(1, #prototype.code)
  local results = gather_results(t)
  b.where, t.frame, t.pending, t.position = t.frame.called_at, caller, pending, position
  return results
end

---@param t tenon.Translator
function calls.refuse_ragged(t)
  values.refuse(t.b, "the last argument is a call that gives more results on some paths; put it in parentheses")
end

--- Calls a value, and gives its results.
---@param t tenon.Translator
---@param value tenon.Value
---@param arguments tenon.Value[]
---@return tenon.Value[]
function calls.call(t, value, arguments)
  local callable = values.expect(t.b, value, CALLABLE, "a call needs a function")
  if not callable then return {} end
  if #arguments > MAX_VALUES then values.refuse(t.b, "a call in a kernel may have %d arguments", MAX_VALUES) end
  local callee = callable.object
  if callee.prototype then return calls.inline(t, callee, arguments) end
  if callee.apply then
    if arguments.is_ragged then calls.refuse_ragged(t) end
    for _, argument in ipairs(arguments) do
      t:usable(argument)
    end
    return { callee.apply(t, table.unpack(arguments)) }
  end
  local plain = t.captures:plain_of(t, callee)
  if not plain then
    local text =
      "a kernel cannot call %s, but only `math`, tensors' get and set, and Lua functions; call it outside the kernel"
    values.refuse(t.b, text, value.name and "'" .. value.name .. "'" or "this")
  end
  calls.call(t, plain, arguments)
  return {}
end

return calls
