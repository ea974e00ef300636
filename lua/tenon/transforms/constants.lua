-- Tensors that a function makes under a derivative or a batch, but that carry neither, such as a table of sines that it
-- caches or a detached loss that it logs. When the transform ends, each of their tracers becomes the parent's tensor, so
-- the function may store them.
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local strided = require("tenon.tensor.strided")
local views = require("tenon.transforms.views")

local prims = namespaces.table(namespaces.INTERNAL)

local constants = {}

local WEAK_KEYS = { __mode = "k" }

--- Call on a new tracer. An interpreter takes part by having `is_constant(traced)`.
---@param interpreter tenon.TracingInterpreter
---@param tracer tenon.Tensor
---@param base tenon.Base
function constants.note(interpreter, tracer, base)
  if not (interpreter.is_constant and interpreter:is_constant(base.traced)) then return end
  interpreter.constants = interpreter.constants or setmetatable({}, WEAK_KEYS)
  interpreter.constants[tracer] = true
end

--- Call under the interpreter as the function ends. Gives the tracers that are still constant, with their traces.
---@param interpreter tenon.TracingInterpreter
---@return table<tenon.Tensor, tenon.Trace>
function constants.collect(interpreter)
  local traces = {}
  for tracer in next, interpreter.constants or {} do
    traces[tracer] = not tracer:is_deleted() and core.trace_of(tracer) or nil
  end
  for tracer, trace in next, traces do
    local base = trace.base
    local is_usable = trace.interpreter == interpreter and not (base.is_stale or base.write_back)
    if is_usable and base.refresh then is_usable = pcall(base.refresh) end
    if not (is_usable and interpreter:is_constant(base.traced)) then traces[tracer] = nil end
  end
  return traces
end

--- Call under the parent, once the function's writes have been carried out.
---@param traces table<tenon.Tensor, tenon.Trace>
---@param is_literal fun(tensor: tenon.Tensor): boolean Whether nothing may ever write to it.
function constants.release(traces, is_literal)
  local whole_of = {}
  for tracer, trace in next, traces do
    local base, view = trace.base, trace.view
    if not whole_of[base] then
      local whole = base.external or base.traced.value
      whole_of[base] = is_literal(whole) and whole:clone() or whole
    end
    local whole = whole_of[base]
    local fits = view and strided.same(strided.whole(whole), views.layout(base))
    if fits or (not view and strided.same_shape(whole.shape, tracer.shape)) then
      core.rebind(tracer, view and prims.restride(whole, view.shape, view.strides, view.offset, view.dtype) or whole)
      local outer = core.trace_of(tracer)
      if outer then constants.note(outer.interpreter, tracer, outer.base) end
    end
  end
end

return constants
