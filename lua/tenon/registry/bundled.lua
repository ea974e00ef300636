-- The libraries that ops/aten/ fills. They work like `tn.Library`, but can name primitives, and they check nothing
-- until an op is first used, which keeps start-up short. Their ops are their fields: `prims.convert(x, ...)`.
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")

---@class tenon.BundledLibrary: tenon.Library
---@field [string] any
local Bundled = {}

---@type table<string, function> By primitive, the `composite` of its op, if that has one result.
local composites = {}

--- Defines an op whose impl is a body, or the name of a primitive. Besides those of `tn.Library`, the options are:
---
--- * `composite`: beside a primitive, the same op in terms of others, for transforms with no rule and devices with no form.
--- * `same_as`: another overload with arguments in the same order, which this one only calls. Give no impl then.
--- * `role`, `structural`, `reduction`, `epilogue`, `bounds`: what the graph passes and the planner need to know.
--- * `dynamic_view`: for a view whose position is a tensor, pure functions to `read` and `write` it.
--- * `worth`: beside `fuse`, the size and the count of like calls that repay compiling, if those are not the usual ones.
--- * `recompute`: outside other transforms, its backward pass runs its body again, fused, and keeps no intermediate. It
---   suits a cheap body with one result, no list of tensors and no randomness.
--- * `stops_gradient`: its derivative is always zero, so its result is not being differentiated.
--- * `reads_offset`: the result depends on where in its storage the argument lies.
--- * `value_dependent`: the result's shape depends on values, so `opcheck` neither records nor batches it.
---
--- A gradient that `vjp` gives may be a function that computes it, which is called only if the gradient is needed.
---@param source string
---@param impl function|string|nil
---@param options table
function Bundled:op(source, impl, options)
  local name, overload = source:match("^([%w_]+)%.?([%w_]*)")
  if options.same_as then impl = function(...) return core.invoke(self[name][options.same_as], ...) end end
  if type(impl) == "string" and source:find("%-> Tensor$") then composites[impl] = options.composite end
  registry.define({
    name = self.namespace .. "::" .. name,
    overload = overload == "" and "default" or overload,
    library = self,
    options = options,
    source = source,
  }, {
    library = self,
    key = type(impl) == "string" and "CPU" or options.key or "CompositeImplicitAutograd",
    primitive = type(impl) == "string" and impl or nil,
    body = type(impl) ~= "string" and impl or nil,
  })
end

---@param namespace string
---@return tenon.BundledLibrary
local function new_library(namespace)
  local library = { namespace = namespace, is_bundled = true, op = Bundled.op }
  return setmetatable(library, { __index = namespaces.table(namespace) })
end

return {
  aten = new_library("aten"),
  prims = new_library(namespaces.INTERNAL),
  tenon = new_library("tenon"),
  composites = composites,
}
