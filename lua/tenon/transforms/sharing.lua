-- Results of control flow that may share memory. A plain `tn.cond` whose branch returns its operand returns that very
-- tensor, but a recorded one returns a new value. The two differ only if one of the tensors is then written and the
-- other is still used, so that is an error.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local strided = require("tenon.tensor.strided")

---@alias tenon.Link { base: tenon.Base, name: string, view: tenon.StridedView? } `view` is the part of the origin.

local sharing = {}

---@param name string
function sharing.refuse(name)
  errors.raise(
    "a result of a recorded %s may share memory with another tensor, and one of the two is written in place while the "
      .. "other is still in use; return a clone from the function, or do not write in place",
    name
  )
end

--- Notes that a tracer may be, or be a view of, another tensor.
---@param result tenon.Tensor
---@param source tenon.Tensor
---@param name string The construct that made it.
function sharing.link(result, source, name)
  local trace = core.trace_of(result)
  if not trace or source:is_read_only() and not core.trace_of(source) then return end
  local _, origin = trace.interpreter:own(source)
  if origin.base == trace.base then return end
  trace.base.origins, origin.base.sharers = trace.base.origins or {}, origin.base.sharers or {}
  table.insert(trace.base.origins, { base = origin.base, name = name })
  table.insert(origin.base.sharers, { base = trace.base, name = name, view = origin.view })
end

--- Returns a base and all those whose memory it may show, each with the name of the construct that linked it.
---@param base tenon.Base
---@return { base: tenon.Base, name: string? }[]
function sharing.origins(base)
  local found, is_found = { { base = base } }, { [base] = true }
  for _, item in ipairs(found) do
    for _, link in ipairs(item.base.origins or {}) do
      if not is_found[link.base] then
        found[#found + 1], is_found[link.base] = link, true
      end
    end
  end
  return found
end

---@param a tenon.StridedView?
---@param b tenon.StridedView?
---@return boolean
local function are_apart(a, b)
  if not (a and b) then return false end
  local _, low_a, high_a = core.locate(strided.meta(a))
  local _, low_b, high_b = core.locate(strided.meta(b))
  return a.offset + high_a <= b.offset + low_b or b.offset + high_b <= a.offset + low_a
end

--- Call on a write to a tracer whose base has links. Every tensor that might have seen the write becomes unusable.
---@param trace tenon.Trace
function sharing.note_write(trace)
  local written, is_found = trace.base, {}
  local found = sharing.origins(written)
  for _, item in ipairs(found) do
    is_found[item.base] = true
  end
  for _, item in ipairs(found) do
    local base, kept = item.base, {}
    for _, link in ipairs(base.sharers or {}) do
      if base == written and are_apart(link.view, trace.view) then
        kept[#kept + 1] = link
      elseif not is_found[link.base] then
        found[#found + 1], is_found[link.base] = link, true
      end
    end
    base.origins, base.sharers = nil, kept[1] and kept
    if base ~= written then
      if base.external and not base.is_private then sharing.refuse(item.name) end
      base.is_stale, base.refresh = true, function() sharing.refuse(item.name) end
    end
  end
end

return sharing
