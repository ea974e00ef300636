-- Linear algebra by elimination on a device. Each step is a launch over all the elements that it changes.
local matrices = require("tenon.devices.matrices")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

-- Makes the square on the left of each matrix upper triangular, but for what it leaves below the diagonal.
local eliminate = support.kernel(function(m, swaps)
  local order, width = m:size(1), m:size(2)
  for k = 0, order - 2 do
    for n in parallel(#m) do
      local best = k
      for i = k + 1, order - 1 do
        if math.abs(m:get(n, i, k)) > math.abs(m:get(n, best, k)) then best = i end
      end
      swaps:set(n, k, best - k)
    end
    for n in parallel(#m) do
      for j in parallel(width) do
        local other = k + swaps:get(n, k)
        local upper, lower = m:get(n, k, j), m:get(n, other, j)
        m:set(n, k, j, lower)
        m:set(n, other, j, upper)
      end
    end
    for n in parallel(#m) do
      for below in disjoint(order - k - 1) do
        for right in disjoint(width - k - 1) do
          local i, j = k + 1 + below, k + 1 + right
          local factor = m:get(n, i, k) == 0 and 0.0 or m:get(n, i, k) / m:get(n, k, k)
          m:set(n, i, j, m:get(n, i, j) - factor * m:get(n, k, j))
        end
      end
    end
  end
end)

-- Leaves each row of the right-hand sides as the solution's, times the row's pivot.
local substitute = support.kernel(function(m)
  local order = m:size(1)
  for k = order - 1, 1, -1 do
    for n in parallel(#m) do
      for i in disjoint(k) do
        for right in disjoint(m:size(2) - order) do
          local j = order + right
          m:set(n, i, j, m:get(n, i, j) - m:get(n, i, k) * (m:get(n, k, j) / m:get(n, k, k)))
        end
      end
    end
  end
end)

-- Leaves each column of the lower triangle as that of the Cholesky factor, times its own diagonal element.
local eliminate_symmetrically = support.kernel(function(m)
  local order = m:size(1)
  for k = 0, order - 2 do
    for n in parallel(#m) do
      for below in disjoint(order - k - 1) do
        for right in disjoint(order - k - 1) do
          local i, j = k + 1 + below, k + 1 + right
          if j <= i then m:set(n, i, j, m:get(n, i, j) - m:get(n, i, k) * (m:get(n, j, k) / m:get(n, k, k))) end
        end
      end
    end
  end
end)

--- Gives the matrices with their right-hand sides after elimination, a view of the pivots, and the sign that each has
--- in the determinant.
---@param a tenon.Tensor
---@param sides tenon.Tensor?
---@return tenon.Tensor
---@return tenon.Tensor
---@return tenon.Tensor
local function triangulated(a, sides)
  local m, swaps = sides and aten.cat({ a, sides }, 2) or a, prims.full({ #a, a:size(1) }, "int64", a.device, 0)
  eliminate(m, swaps)
  return m, matrices.diagonal(m), 1 - 2 * aten.sign(swaps)
end

---@param m tenon.Tensor Upper triangles, with their right-hand sides.
---@return tenon.Tensor
local function solutions(m)
  substitute(m)
  return aten.slice(m, 2, m:size(1)) / aten.unsqueeze(matrices.diagonal(m), 2)
end

local forms = {}

function forms.cholesky(result, given)
  if result:numel() == 0 then return end
  local m = matrices.copy_of(given)
  eliminate_symmetrically(m)
  local pivots = matrices.diagonal(m)
  local words = "is not positive definite: its leading minor of order %d is not positive"
  matrices.refuse_flaws(given, aten.logical_not(aten.gt(pivots, 0) & aten.isfinite(pivots)), words, 1)
  matrices.store(result, aten.tril(m / aten.unsqueeze(aten.sqrt(pivots), 1)))
end

function forms.pivots(result, given)
  if result:numel() == 0 then return end
  local _, pivots, signs = triangulated(matrices.copy_of(given))
  matrices.store(result, pivots * signs)
end

-- The adjugate is a polynomial in the matrix, so for a singular one a very near regular one serves.
function forms.adjugate(result, given)
  if result:numel() == 0 then return end
  local a = matrices.copy_of(given)
  local m, pivots, signs = triangulated(a, matrices.identities(a, a:size(1), a:size(1)))
  local is_zero = aten.eq(pivots, 0)
  local smallest = aten.clamp_max(aten.amin(aten.where(is_zero, 1, aten.abs(pivots)), 1, true), 1)
  aten.copy_(pivots, aten.where(is_zero, smallest * 0x1p-52, pivots))
  matrices.store(result, solutions(m) * aten.view(aten.prod(pivots * signs, 1), { -1, 1, 1 }))
end

function forms.solve(result, given, sides)
  if result:numel() == 0 then return end
  local a = matrices.copy_of(given)
  local m, pivots = triangulated(a, sides and matrices.copy_of(sides) or matrices.identities(a, a:size(1), a:size(1)))
  matrices.refuse_flaws(given, aten.eq(pivots, 0), "is singular: elimination finds no pivot in column %d", 0)
  matrices.store(result, solutions(m))
end

forms.inverse = forms.solve

function forms.solve_triangular(result, given, sides, is_upper, has_unit_diagonal)
  if result:numel() == 0 then return end
  local a, b = matrices.copy_of(given), matrices.copy_of(sides)
  if has_unit_diagonal then aten.fill_(matrices.diagonal(a), 1) end
  matrices.refuse_flaws(given, aten.eq(matrices.diagonal(a), 0), "is singular: its diagonal is 0 at index %d", 0)
  if is_upper then return matrices.store(result, solutions(aten.cat({ a, b }, 2))) end
  local reversed = aten.cat({ aten.flip(a, { 1, 2 }), aten.flip(b, { 1 }) }, 2)
  matrices.store(result, aten.flip(solutions(reversed), { 1 }))
end

return forms
