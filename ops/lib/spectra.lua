-- The derivatives of eigenvalue and singular value decompositions.
--
-- Vectors turn into one another at a rate of 1 over the gap between their values. Where a value is repeated, that leaves
-- 0 / 0 or worse. The rules give 0 there only if the function cannot depend on such a turn, and otherwise NaN.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local matrices = require("ops.lib.matrices")

local aten, adjoint = bundled.aten, matrices.adjoint

local spectra = {}

local NAN = 0 / 0

--- How far rounding moves a value, relative to the largest.
---@param x tenon.Tensor
---@return number
local function rounding(x) return floats.real_dtype(x.dtype) == "float64" and 2 ^ -49 or 2 ^ -20 end

-- A matrix of pairs has item j of one vector and item i of another in row i and column j.

---@param x tenon.Tensor
---@return tenon.Tensor
local function across(x) return x:unsqueeze(-2) end

---@param x tenon.Tensor
---@return tenon.Tensor
local function down(x) return x:unsqueeze(-1) end

---@param a tenon.Tensor
---@return tenon.Tensor
local function skew(a) return a - adjoint(a) end

---@param a tenon.Tensor
---@return tenon.Tensor
local function diagonal(a) return a:diagonal(0, -2, -1) end

--- Readies a matrix to be divided by: where it is 0 but for rounding, it becomes infinite if `is_harmless`, else NaN.
---@param sizes tenon.Tensor
---@param values tenon.Tensor
---@param is_harmless tenon.Tensor?
---@return tenon.Tensor
local function divisor(sizes, values, is_harmless)
  local noise = down(values:detach():abs():amax(-1, true)) * rounding(values)
  return aten.where(sizes:abs():le(noise), is_harmless and aten.where(is_harmless, math.huge, NAN) or NAN, sizes)
end

--- `divisor` for pairs of values. A vector does not turn into itself.
---@param sizes tenon.Tensor
---@param values tenon.Tensor
---@param is_harmless tenon.Tensor?
---@return tenon.Tensor
local function pair_divisor(sizes, values, is_harmless)
  local is_itself = aten.eye(values:size(-1), { dtype = "bool", device = values.device })
  return aten.where(is_itself, math.huge, divisor(sizes, values, is_harmless))
end

--- Which pairs of vectors may turn without changing the function. If it ignores the values, those are the pairs that
--- feel no torque. If it reads them, their splitting matters too, unless it ignores both vectors and treats both values
--- alike.
---@param torques tenon.Tensor
---@param pulls tenon.Tensor The size of each vector's cotangent.
---@param for_values tenon.Tensor? Nil if the values are not used.
---@return tenon.Tensor
local function harmless_turns(torques, pulls, for_values)
  local pull = across(pulls) + down(pulls)
  if not for_values then return torques:abs():le(pull * rounding(torques)) end
  return pull:eq(0) & across(for_values):isclose(down(for_values), math.sqrt(rounding(torques)), 0)
end

---@param cotangent tenon.Tensor
---@return tenon.Tensor
local function pulls_on(cotangent) return cotangent:detach():abs():sum(-2) end

---@param cotangents table
---@param results tenon.Tensor[]
---@return tenon.Tensor
function spectra.eigh_vjp(cotangents, results)
  local values, vectors, unused = results[1], results[2], cotangents.unused
  local middle = cotangents[1]:diag_embed():to(vectors.dtype)
  if not unused[2] and values:numel() > 0 then
    local torques = skew(adjoint(vectors):matmul(cotangents[2]))
    local is_harmless = harmless_turns(torques, pulls_on(cotangents[2]), not unused[1] and cotangents[1] or nil)
    middle = middle + torques / 2 / pair_divisor(across(values) - down(values), values, is_harmless)
  end
  return vectors:matmul(middle):matmul(adjoint(vectors))
end

---@param tangents tenon.Tensor[]
---@param results tenon.Tensor[]
---@return tenon.Tensor? values
---@return tenon.Tensor? vectors
function spectra.eigh_jvp(tangents, results)
  local values, vectors = results[1], results[2]
  if values:numel() == 0 then return nil, nil end
  local change = adjoint(vectors):matmul(tangents[1]):matmul(vectors)
  local turns = (change + adjoint(change)) / 2 / pair_divisor(across(values) - down(values), values)
  return diagonal(change):real(), vectors:matmul(turns)
end

--- The first `count` columns of a basis, and their cotangent. Any further columns keep at right angles to those.
---@param basis tenon.Tensor
---@param cotangent tenon.Tensor
---@param count integer
---@return tenon.Tensor
---@return tenon.Tensor
local function leading_columns(basis, cotangent, count)
  local first, for_first = basis:slice(-1, 0, count), cotangent:slice(-1, 0, count)
  if basis:size(-1) == count then return first, for_first end
  return first, for_first - basis:slice(-1, count):matmul(adjoint(cotangent:slice(-1, count)):matmul(first))
end

--- The converse: the tangent of a whole basis from that of its first columns.
---@param basis tenon.Tensor
---@param tangent tenon.Tensor
---@return tenon.Tensor
local function with_further_columns(basis, tangent)
  local count = tangent:size(-1)
  if basis:size(-1) == count then return tangent end
  return aten.cat({ tangent, -basis:slice(-1, 0, count):matmul(adjoint(tangent):matmul(basis:slice(-1, count))) }, -1)
end

---@param cotangents table
---@param results tenon.Tensor[]
---@return tenon.Tensor?
function spectra.svd_vjp(cotangents, results)
  local values, count, unused = results[1], results[1]:size(-1), cotangents.unused
  if values:numel() == 0 then return nil end
  local u, for_u = leading_columns(results[2], cotangents[2], count)
  local v, for_v = leading_columns(adjoint(results[3]), adjoint(cotangents[3]), count)
  if unused[2] and unused[3] then return (u * across(cotangents[1])):matmul(adjoint(v)) end

  local along_u, along_v = adjoint(u):matmul(for_u), adjoint(v):matmul(for_v)
  local together, apart = skew(along_u) + skew(along_v), skew(along_u) - skew(along_v)
  local pulls, for_values = pulls_on(for_u) + pulls_on(for_v), not unused[1] and cotangents[1] or nil
  local gaps = pair_divisor(across(values) - down(values), values, harmless_turns(together, pulls, for_values))
  local sums = pair_divisor(across(values) + down(values), values, harmless_turns(apart, pulls, for_values))
  --- The values as a row, to divide what `cotangent` asks of their vectors by.
  local function lengths(cotangent)
    return divisor(across(values), values, across(pulls_on(cotangent):eq(0) & cotangents[1]:eq(0)))
  end

  local stretches = cotangents[1]
  if u:is_complex() then stretches = aten.complex(stretches, diagonal(along_u):imag() / lengths(for_u):squeeze(-2)) end
  local inside = u:matmul((together / gaps + apart / sums) / 2 + stretches:diag_embed())
  if u:size(-2) > count then inside = inside + (for_u - u:matmul(along_u)) / lengths(for_u) end
  local gradient = inside:matmul(adjoint(v))
  if v:size(-2) == count then return gradient end
  return gradient + u:matmul(adjoint((for_v - v:matmul(along_v)) / lengths(for_v)))
end

---@param tangents tenon.Tensor[]
---@param results tenon.Tensor[]
---@return tenon.Tensor? values
---@return tenon.Tensor? u
---@return tenon.Tensor? vh
function spectra.svd_jvp(tangents, results)
  local values, count, tangent = results[1], results[1]:size(-1), tangents[1]
  if values:numel() == 0 then return nil, nil, nil end
  local u, v = results[2]:slice(-1, 0, count), adjoint(results[3]):slice(-1, 0, count)
  local change, lengths = adjoint(u):matmul(tangent):matmul(v), divisor(across(values), values)
  local together = (change + adjoint(change)) / 2 / pair_divisor(across(values) - down(values), values)
  local apart = skew(change) / 2 / pair_divisor(across(values) + down(values), values)
  local of_u, of_v = u:matmul(together + apart), v:matmul(together - apart)
  if u:is_complex() then of_u = of_u + u * across(diagonal(skew(change)) / 2) / lengths end
  if u:size(-2) > count then of_u = of_u + (tangent:matmul(v) - u:matmul(change)) / lengths end
  if v:size(-2) > count then of_v = of_v + (adjoint(tangent):matmul(u) - v:matmul(adjoint(change))) / lengths end
  return diagonal(change):real(),
    with_further_columns(results[2], of_u),
    adjoint(with_further_columns(adjoint(results[3]), of_v))
end

--- For each matrix, the size up to which a singular value counts as 0, with a last dim of 1. That is the larger of `atol`
--- and `rtol` times the largest. With neither, it is what rounding may leave of a 0.
---@param a tenon.Tensor
---@param sizes tenon.Tensor Those of its singular values.
---@param atol tenon.Tensor|number|nil
---@param rtol tenon.Tensor|number|nil
---@return tenon.Tensor
function spectra.cutoff(a, sizes, atol, rtol)
  -- The sum brings a number, or a 0-d tensor of the CPU, to the matrices' device.
  local function per_matrix(x) return (sizes:new_zeros({}) + x):to(sizes.dtype):unsqueeze(-1) end
  local absolute = per_matrix(atol or 0)
  local noise = (sizes.dtype == "float64" and 2 ^ -52 or 2 ^ -23) * math.max(a:size(-2), a:size(-1))
  local relative = rtol and per_matrix(rtol) or aten.where(absolute:gt(0), 0, per_matrix(noise))
  return absolute:maximum(relative * (sizes:size(-1) > 0 and sizes:amax(-1, true) or 0))
end

return spectra
