-- How a tracing interpreter reads and writes views.
--
-- A write to a view gives its base a new value. Outside a recording that would copy the whole base each time, and a
-- loop over its rows would take quadratic time. So a large base whose value came from the last write, and has not been
-- handed out since, is overwritten in place, and small views of it are read as copies.
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local prims = namespaces.table(namespaces.INTERNAL)

local views = {}

-- Copying a base with fewer elements costs less than the bookkeeping does.
local LEAST_LARGE = 1 << 12

---@param base tenon.Tensor
---@return boolean
function views.is_large(base) return base:numel() >= LEAST_LARGE end

--- Whether a view is a small part of a large base, so that it pays to touch only that part.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return boolean
function views.is_small_part(base, view)
  local bytes = strided.bytes(base)
  return view.dtype == base.dtype
    and bytes >= LEAST_LARGE * core.dtypes[base.dtype].size
    and 2 * strided.bytes(view) <= bytes
end

--- Returns the part of `x` that `view` shows when `x` is taken to be laid out as `base`, or nil if no strides show it.
---@param x tenon.Tensor
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return tenon.Tensor?
function views.part_of(x, base, view)
  local found = strided.compose(base, view, x:stride())
  return found and prims.restride(x, found.shape, found.strides, found.offset, found.dtype)
end

--- A copy whose tangent is a copy too, so that nothing in it refers to a base that will be overwritten.
local snapshot ---@type tenon.Overload
snapshot = engine_op.new({
  name = "prims::convert",
  arguments = { engine_op.parameter("tensor", "self") },
  results = { engine_op.parameter("tensor") },
  body = function(x) return prims.convert(x, x.dtype, true) end,
  rules = {
    vjp = function(cotangent) return cotangent end,
    jvp = function(tangents) return stack.call(snapshot, tangents) end,
    batch = function(_, x) return stack.call(snapshot, { x }) end,
  },
})

local overwrite ---@type tenon.Overload?

--- Returns the op that is `prims::as_strided_scatter` for a base that nothing else will read.
---@return tenon.Overload
local function overwrite_op()
  if overwrite then return overwrite end
  local scatter = core.record_of(prims.as_strided_scatter.default)
  overwrite = engine_op.new({
    name = scatter.name,
    arguments = scatter.schema.arguments,
    results = scatter.schema.results,
    body = function(x, source, ...)
      local is_writable = not (x:is_read_only() or core.overlaps_itself(x))
      local part = is_writable and views.part_of(x, strided.from_arguments(x, ...))
      if not part then return prims.as_strided_scatter(x, source, ...) end
      part:copy_(source)
      return x
    end,
    rules = scatter.definition.options.rules_with(function(...) return stack.call(overwrite_op(), { ... }) end),
  })
  overwrite.structural = "scatter"
  return overwrite
end

--- Returns the traced value of a view of `traced`, which is laid out as `base`.
---@param interpreter tenon.TracingInterpreter
---@param traced table
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return table
function views.read(interpreter, traced, base, view)
  return (interpreter:apply(core.record_of(prims.as_strided.default), { traced, strided.arguments(base, view) }))
end

--- Returns the traced value of `traced` with `source` in the place of a view.
---@param interpreter tenon.TracingInterpreter
---@param traced table
---@param source table
---@param base tenon.StridedView
---@param view tenon.StridedView
---@param is_owned boolean? Nothing else will read `traced`.
---@return table
function views.write(interpreter, traced, source, base, view, is_owned)
  local inverse = strided.inverse(base, view)
  if inverse then return views.read(interpreter, source, view, inverse) end
  local op = is_owned and overwrite_op() or core.record_of(prims.as_strided_scatter.default)
  return (interpreter:apply(op, { traced, source, strided.arguments(base, view) }))
end

--- The layout of a base's abstract value, which its views refer to.
---@param base tenon.Base
---@return tenon.StridedView
function views.layout(base)
  base.layout = base.layout or strided.whole(base.abstract)
  return base.layout
end

--- Returns the current traced value of a tracer.
---@param interpreter tenon.TracingInterpreter
---@param trace tenon.Trace
---@return table
function views.current(interpreter, trace)
  local base, view = trace.base, trace.view
  if base.refresh then base.refresh() end
  if base.owned and not (view and views.is_small_part(base.layout, view)) then base.owned = nil end
  if not view then return base.traced end
  if trace.seen ~= base.traced then
    local traced = views.read(interpreter, base.traced, views.layout(base), view)
    if base.owned then traced = interpreter:apply(snapshot, { traced }) end
    trace.traced, trace.seen = traced, base.traced
  end
  return trace.traced
end

--- Makes `traced` the value of a tracer.
---@param interpreter tenon.TracingInterpreter
---@param trace tenon.Trace
---@param traced table
function views.assign(interpreter, trace, traced)
  local base, view = trace.base, trace.view
  if base.refresh then base.refresh() end
  local can_own = view
    and views.is_small_part(views.layout(base), view)
    and not (interpreter.has_aliases or stack.any(interpreter, "records"))
  if view then
    traced = views.write(interpreter, base.traced, traced, base.layout, view, can_own and base.owned == base.traced)
  end
  base.traced, base.owned = traced, can_own and traced or nil
  if base.write_back then base.write_back() end
end

--- Makes a view that an op with rules returned, as `detach` does, show later writes to the op's first argument.
---@param interpreter tenon.TracingInterpreter
---@param view tenon.Tensor
---@param source tenon.Tensor
---@param op tenon.Overload
---@param traced_values any[] The op's arguments.
function views.follow(interpreter, view, source, op, traced_values)
  -- The source gets a tracer of its own, since the program may free or rebind it.
  local base, watched = core.trace_of(view).base, core.tracer(interpreter:own(source))
  function base.refresh()
    local traced = interpreter:unwrap(watched)
    if traced == traced_values[1] then return end
    traced_values = table.move(traced_values, 2, #op.schema.arguments, 2, { traced })
    base.traced = interpreter:apply(op, traced_values)
  end
end

--- For an op with the option `dynamic_view`, whose result is a view at a position that other tensors give. Returns nil
--- if their values are known. Otherwise the result is read from the first argument, and writes go back to that.
---@param interpreter tenon.TracingInterpreter
---@param op tenon.Overload
---@param arguments any[]
---@return tenon.Tensor?
function views.dynamic(interpreter, op, arguments)
  local forms, count, is_known = op.definition.options.dynamic_view, #op.schema.arguments, true
  for i = 2, count do
    is_known = is_known and (not core.is_tensor(arguments[i]) or pcall(interpreter.read, interpreter, arguments[i], ""))
  end
  if is_known then return nil end
  local watched = core.tracer(interpreter:own(arguments[1]))
  local position = tree.map_tensors(
    op.schema.arguments,
    arguments,
    function(x) return (interpreter:wrap(interpreter:unwrap(x))) end
  )
  local function read() return interpreter:unwrap(forms.read(watched, table.unpack(position, 2, count))) end
  local result, base = interpreter:wrap(read(), watched:is_read_only())
  local seen = interpreter:unwrap(watched)
  function base.refresh()
    local traced = interpreter:unwrap(watched)
    if traced ~= seen then
      seen, base.traced = traced, read()
    end
  end
  function base.write_back()
    base.owned = nil
    interpreter:write(watched, forms.write(watched, interpreter:wrap(base.traced), table.unpack(position, 2, count)))
    seen = interpreter:unwrap(watched)
  end
  return result
end

return views
