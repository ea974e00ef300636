-- What pooling, resampling and patches share: their arguments, and the rules of the primitives in src/prims/nn/pooling.c.
local bundled = require("tenon.registry.bundled")
local support = require("ops.lib.support")

local prims, check = bundled.prims, support.check

local windows = {}

--- A list with an item for each of `count` dims, from one that may hold a single item for them all.
---@param name string
---@param list integer[]
---@param count integer
---@return integer[]
function windows.per_dim(name, list, count)
  if #list == count then return list end
  check(#list == 1, "%s needs one item, or one for each of %d dims, not %s", name, count, list)
  return support.sub({ list[1], list[1], list[1] }, 1, count)
end

--- Checks that `x` is channels of `count` dims each, or a batch of such.
---@param x tenon.Tensor
---@param count integer
function windows.check_image(x, count)
  local leading = x.ndim - count
  if leading == 1 or leading == 2 then return end
  check(false, "the input needs %d dims, or %d with a batch, but its shape is %s", count + 1, count + 2, x.shape)
end

--- The sizes of the last `count` dims.
---@param x tenon.Tensor
---@param count integer
---@return integer[]
function windows.extent(x, count) return support.sub(x.shape, x.ndim - count + 1) end

--- Defines a primitive that is linear in `self`, and that runs as its own adjoint when given `adjoint_size`.
---@param name string Also that of its primitive.
---@param parameters string The rest of its schema, starting with a list that has an item for each dim.
---@param examples fun(): any[][]
function windows.linear_primitive(name, parameters, examples)
  prims:op(("%s(Tensor self, int[]? adjoint_size, %s) -> Tensor"):format(name, parameters), name, {
    vjp = function(cotangent, _, x, adjoint_size, per_dim, ...)
      return prims[name](cotangent, not adjoint_size and windows.extent(x, #per_dim) or nil, per_dim, ...)
    end,
    jvp = function(tangents, _, _, ...) return prims[name](tangents[1], ...) end,
    batch = function(_, ...) return prims[name](...) end,
    examples = examples,
    inplace = false,
  })
end

return windows
