-- What the forms of linear algebra share. They work on copies in doubles, as one batch of matrices.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local support = require("tenon.devices.support")

local aten, prims = support.aten, support.prims

local matrices = {}

---@param x tenon.Tensor
---@return tenon.Tensor
function matrices.copy_of(x)
  support.refuse_complex(x)
  local count = support.sizes_around(x, -2)[1]
  return aten.view(prims.convert(x, "float64", false), { count, x:size(-2), x:size(-1) })
end

--- An identity for each matrix of a batch.
---@param batch tenon.Tensor
---@param rows integer
---@param columns integer
---@return tenon.Tensor
function matrices.identities(batch, rows, columns)
  local identities = prims.full({ #batch, rows, columns }, "float64", batch.device, 0)
  aten.fill_(matrices.diagonal(identities), 1)
  return identities
end

---@param batch tenon.Tensor
---@return tenon.Tensor
function matrices.diagonal(batch) return aten.diagonal(batch, 0, 1, 2) end

---@param result tenon.Tensor
---@param batch tenon.Tensor
function matrices.store(result, batch) core.assign(result, aten.reshape(batch, result.shape)) end

--- Waits for the device, and raises for the first matrix that has a flaw.
---@param given tenon.Tensor The op's argument.
---@param flaws tenon.Tensor A row of bools for each matrix.
---@param words string They take the place of the first flaw in its row, counted from `origin`.
---@param origin integer
function matrices.refuse_flaws(given, flaws, words, origin)
  if not aten.any(flaws):item() then return end
  local place, length = support.first_true(flaws), flaws:size(1)
  local which = given.ndim == 2 and "" or ("at batch element %d "):format(place // length)
  errors.raise("the matrix %s%s", which, words:format(place % length + origin))
end

return matrices
