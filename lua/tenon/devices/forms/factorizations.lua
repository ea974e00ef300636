-- Linear algebra by orthogonal transformations on a device: Householder's for QR, and Jacobi's for eigenvalues and
-- singular values. Both suit batches of small matrices better than one large one.
local errors = require("tenon.util.errors")
local matrices = require("tenon.devices.matrices")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

local MOST_SWEEPS = 60

--- The square of a column's length, in a matrix whose largest element is near 1, below which it counts as zero.
local NEGLIGIBLE <const> = 0x1p-200

--- Applies reflector `k`, which lies below the diagonal of `m`, to a column.
---@param target tenon.Tensor
---@param column integer
---@param m tenon.Tensor
---@param k integer
---@param scale number
local function reflect(target, column, m, k, scale)
  local along = target:get(k, column)
  for i = k + 1, #m - 1 do
    along = along + m:get(i, k) * target:get(i, column)
  end
  target:set(k, column, target:get(k, column) - scale * along)
  for i = k + 1, #m - 1 do
    target:set(i, column, target:get(i, column) - scale * along * m:get(i, k))
  end
end

--- Replaces a column by its reflector, with LAPACK's signs, and gives the reflector's scale.
---@param m tenon.Tensor
---@param k integer
---@return number
local function make_reflector(m, k)
  local head, unit, squares = m:get(k, k), 0.0, 0.0
  for i = k + 1, #m - 1 do
    unit = math.max(math.abs(m:get(i, k)), unit)
  end
  if unit == 0 then return 0.0 end
  unit = math.max(unit, math.abs(head))
  for i = k, #m - 1 do
    squares = squares + (m:get(i, k) / unit) ^ 2
  end
  local length = unit * math.sqrt(squares) * ((head < 0 or 1 / head < 0) and 1 or -1)
  for i = k + 1, #m - 1 do
    m:set(i, k, m:get(i, k) / (head - length))
  end
  m:set(k, k, length)
  return (length - head) / length
end

local factor = support.kernel(function(m, scales)
  for k = 0, scales:size(1) - 1 do
    for n in parallel(#m) do
      scales:set(n, k, make_reflector(m[n], k))
    end
    for n in parallel(#m) do
      for j in disjoint(m:size(2)) do
        if j > k then reflect(m[n], j, m[n], k, scales:get(n, k)) end
      end
    end
  end
end)

local apply_reflectors = support.kernel(function(q, m, scales)
  for n in parallel(#q) do
    for j in parallel(q:size(2)) do
      for k = scales:size(1) - 1, 0, -1 do
        reflect(q[n], j, m[n], k, scales:get(n, k))
      end
    end
  end
end)

--- Gives some columns of Q, and leaves R in the upper triangle of `m`.
---@param m tenon.Tensor
---@param columns integer
---@return tenon.Tensor
local function orthogonalised(m, columns)
  local q = matrices.identities(m, m:size(1), columns)
  if m:numel() == 0 then return q end
  local scales = prims.empty({ #m, math.min(m:size(1), m:size(2)) }, "float64", m.device)
  factor(m, scales)
  if columns > 0 then apply_reflectors(q, m, scales) end
  return q
end

--- Turns two columns so that their first `length` elements are orthogonal. Gives false if they were already.
---@param m tenon.Tensor
---@param length integer
---@param p integer
---@param q integer
---@return boolean
local function rotate(m, length, p, q)
  local first, second, product = 0.0, 0.0, 0.0
  for i = 0, length - 1 do
    local a, b = m:get(i, p), m:get(i, q)
    first, second, product = first + a * a, second + b * b, product + a * b
  end
  if math.min(first, second) < NEGLIGIBLE or product ^ 2 <= 0x1p-104 * length * first * second then return false end
  local cotangent = (second - first) / (2 * product)
  local tangent = (cotangent < 0 and -1 or 1) / (math.abs(cotangent) + math.sqrt(1 + cotangent ^ 2))
  local cosine = 1 / math.sqrt(1 + tangent ^ 2)
  for i = 0, #m - 1 do
    local a, b = m:get(i, p), m:get(i, q)
    m:set(i, p, cosine * (a - tangent * b))
    m:set(i, q, cosine * (b + tangent * a))
  end
  return true
end

-- Every two columns meet once, in the rounds of a tournament.
local sweep = support.kernel(function(m, length, has_turned)
  local rounds = m:size(2) - 1 | 1
  for round = 0, rounds - 1 do
    for n in disjoint(#m) do
      for pair in disjoint(rounds + 1 >> 1) do
        local p, q = (round + pair) % rounds, pair == 0 and rounds or (round - pair) % rounds
        if q < m:size(2) and rotate(m[n], length, p, q) then has_turned:set(1) end
      end
    end
  end
end)

--- Gives `a v` and `v`, where `v` is orthogonal and makes the columns of the product so.
---@param a tenon.Tensor
---@return tenon.Tensor
---@return tenon.Tensor
local function rotated(a)
  local length, order = a:size(1), a:size(2)
  local m = aten.cat({ a, matrices.identities(a, order, order) }, 1)
  for count = 1, MOST_SWEEPS do
    local has_turned = prims.full({}, "int64", a.device, 0)
    sweep(m, length, has_turned)
    if has_turned:item() == 0 then break end
    if count == MOST_SWEEPS then errors.raise("the matrix is too ill-conditioned for Jacobi's method to converge") end
  end
  return aten.slice(m, 1, 0, length), aten.slice(m, 1, length)
end

---@param given tenon.Tensor
---@param a tenon.Tensor
---@param words string?
local function check_finite(given, a, words)
  matrices.refuse_flaws(given, aten.any(~aten.isfinite(a), 2), words or "has infinity or NaN in row %d", 0)
end

--- Divides each matrix by a power of 2 near its largest element, in place, and gives those as a column.
---@param a tenon.Tensor
---@return tenon.Tensor
local function scale_down(a)
  local units = aten.exp2(aten.clamp(aten.floor(aten.log2(aten.amax(aten.abs(a), { 1, 2 }, true))), -1022, 1023))
  aten.div_(a, units)
  return aten.select(units, 2, 0)
end

---@param batch tenon.Tensor
---@param order tenon.Tensor
---@return tenon.Tensor
local function columns_in(batch, order) return aten.gather(batch, 2, aten.expand(aten.unsqueeze(order, 1), batch.shape)) end

--- Gives the singular values, and with `is_full` not nil the left and the right singular vectors, as columns.
---@param a tenon.Tensor Not empty.
---@param is_full boolean?
---@return tenon.Tensor
---@return tenon.Tensor
---@return tenon.Tensor
local function decomposed(a, is_full)
  if a:size(1) < a:size(2) then
    local values, right, left = decomposed(a.mT, is_full)
    return values, left, right
  end
  local units, product, v = scale_down(a), rotated(a)
  local values, order = aten.sort(aten.sqrt(aten.sum(product * product, 1)), 1, true)
  if is_full == nil then return values * units, a, v end
  -- The columns are orthogonal already, but QR also fills in for those that are zero or missing.
  local r = columns_in(product, order)
  local u = orthogonalised(r, a:size(is_full and 1 or 2))
  aten.mul_(aten.slice(u, 2, 0, a:size(2)), aten.unsqueeze(aten.where(aten.lt(matrices.diagonal(r), 0), -1, 1), 1))
  return values * units, u, columns_in(v, order)
end

local forms = {}

function forms.qr(q, r, given, columns)
  local m = matrices.copy_of(given)
  matrices.store(q, orthogonalised(m, columns))
  matrices.store(r, aten.triu(aten.slice(m, 1, 0, r:size(-2))))
end

function forms.eigenvectors(values, vectors, given)
  if values:numel() == 0 then return end
  local lower = aten.tril(matrices.copy_of(given))
  check_finite(given, lower)
  local a = lower + aten.tril(lower, -1).mT
  -- Once no eigenvalue is negative, the singular vectors are eigenvectors.
  local units, shifted = scale_down(a), aten.clone(a)
  aten.add_(matrices.diagonal(shifted), aten.amax(aten.sum(aten.abs(a), 2), 1, true))
  local _, v = rotated(shifted)
  local sorted, order = aten.sort(aten.sum(v * prims.matmul(a, v), 1) / aten.sum(v * v, 1), 1)
  matrices.store(values, sorted * units)
  if vectors then matrices.store(vectors, columns_in(v, order)) end
end

function forms.eigenvalues(values, given) forms.eigenvectors(values, nil, given) end

function forms.singular_values(values, given)
  if values:numel() == 0 then return end
  local a = matrices.copy_of(given)
  check_finite(given, a)
  matrices.store(values, (decomposed(a, nil)))
end

function forms.singular_vectors(values, left, right, given, is_full)
  local a = matrices.copy_of(given)
  if a:numel() == 0 then
    matrices.store(left, matrices.identities(a, left:size(-2), left:size(-1)))
    return matrices.store(right, matrices.identities(a, right:size(-2), right:size(-1)))
  end
  check_finite(given, a)
  local sizes, u, v = decomposed(a, is_full)
  matrices.store(values, sizes)
  matrices.store(left, u)
  matrices.store(right, v.mT)
end

function forms.least_squares(solution, rank, given, sides, cutoff)
  local a, b = matrices.copy_of(given), matrices.copy_of(sides)
  if a:numel() == 0 then return aten.zero_(solution), aten.zero_(rank) end
  check_finite(given, a)
  check_finite(given, b, "has infinity or NaN in row %d of its right-hand side")
  local values, u, v = decomposed(a, false)
  local counts = aten.gt(values, aten.slice(values, 1, 0, 1) * math.max(cutoff, 0x1p-52))
  local inverses = aten.unsqueeze(aten.where(counts, 1 / values, 0), 2)
  matrices.store(solution, prims.matmul(v, prims.matmul(u.mT, b) * inverses))
  matrices.store(rank, aten.sum(counts, 1))
end

return forms
