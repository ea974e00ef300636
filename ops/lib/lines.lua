-- For kernels that run along one dim of a tensor.
local support = require("ops.lib.support")

local lines = {}

--- `x` as [before, along, after], where `dim`, from 0, becomes the middle one. It is a view if `x` is dense.
---@param x tenon.Tensor
---@param dim integer
---@return tenon.Tensor
function lines.of(x, dim)
  local shape = x.shape
  local before, after = support.product(support.sub(shape, 1, dim)), support.product(support.sub(shape, dim + 2))
  -- An empty tensor may have a huge dim, which no kernel should walk along.
  if before == 0 or after == 0 then
    before, after = 0, 0
  end
  return x:reshape({ before, shape[dim + 1] or 1, after })
end

--- The shape of `x`, with another size for `dim`.
---@param x tenon.Tensor
---@param dim integer
---@param size integer
---@return integer[]
function lines.resized(x, dim, size)
  return support.map(x.shape, function(own, i) return i == dim + 1 and size or own end)
end

return lines
