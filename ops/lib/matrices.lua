-- What the linear algebra ops share. A tensor's last two dims are a matrix, and those before them its batch.
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local check, concat, sub = support.check, support.concat, support.sub

local matrices = {}

--- The conjugate transpose.
---@param a tenon.Tensor
---@return tenon.Tensor
function matrices.adjoint(a) return support.conj(a:transpose(-2, -1)) end

--- `a` in the dtype that LAPACK works in.
---@param a tenon.Tensor
---@param is_square boolean?
---@return tenon.Tensor
function matrices.checked(a, is_square)
  local is_matrix = a.ndim >= 2 and (not is_square or a:size(-1) == a:size(-2))
  check(
    is_matrix,
    "the last two dims must form a %s, but the shape is %s",
    is_square and "square matrix" or "matrix",
    a.shape
  )
  return support.widen(a)
end

--- `checked` for a matrix and its right-hand sides.
---@param a tenon.Tensor
---@param b tenon.Tensor
---@param is_square boolean?
---@return tenon.Tensor a
---@return tenon.Tensor b
function matrices.checked_system(a, b, is_square)
  check(a.dtype == b.dtype, "the matrix is %s but the right-hand side is %s; convert one", a.dtype, b.dtype)
  return matrices.checked(a, is_square), matrices.checked(b)
end

--- A result in the precision of the argument that it came from.
---@param result tenon.Tensor
---@param a tenon.Tensor
---@return tenon.Tensor
function matrices.rounded_like(result, a) return a:is_complex() and result or result:to(a.dtype) end

--- Whether `b` is one vector, or one for each matrix of `a`, rather than matrices.
---@param a tenon.Tensor
---@param b tenon.Tensor
---@return boolean
function matrices.is_vector_for(a, b) return b.ndim == 1 or support.same_sizes(b.shape, sub(a.shape, 1, a.ndim - 1)) end

--- Solves systems whose batches broadcast, with a `solver` that needs equal ones. The right-hand sides that share a
--- matrix become its columns, so that it is factored once. Further results of the solver belong to the matrices of `a`.
---@param solver fun(a: tenon.Tensor, b: tenon.Tensor, ...): tenon.Tensor, ...
---@param a tenon.Tensor
---@param b tenon.Tensor
---@param ... any
---@return tenon.Tensor
---@return any ...
function matrices.solve_broadcast(solver, a, b, ...)
  check(b:size(-2) == a:size(-2), "a right-hand side of %s does not fit a matrix of %s", b.shape, a.shape)
  local a_batch, b_batch = sub(a.shape, 1, a.ndim - 2), sub(b.shape, 1, b.ndim - 2)
  if support.same_sizes(a_batch, b_batch) then return solver(a, b, ...) end

  local batch = support.broadcast_shapes(a_batch, b_batch)
  local shared = {}
  for dim = 0, #batch - 1 do
    if (a_batch[dim + 1 - #batch + #a_batch] or 1) == 1 then shared[#shared + 1] = dim end
  end
  local before_columns = support.range(#batch + 1 - #shared, #batch + 1)
  local moved = b:expand(concat(batch, b:size(-2), b:size(-1))):movedim(shared, before_columns)
  local own, columns = sub(moved.shape, 1, #batch - #shared), sub(moved.shape, #batch - #shared + 2)
  local results = table.pack(solver(a, moved:reshape(concat(a_batch, b:size(-2), support.product(columns))), ...))
  results[1] = results[1]:reshape(concat(own, a:size(-1), columns)):movedim(before_columns, shared)
  return table.unpack(results, 1, results.n)
end

--- The batch rule of a primitive that takes a matrix and right-hand sides.
---@param solver fun(a: tenon.Tensor, b: tenon.Tensor, ...): tenon.Tensor, tenon.Tensor?
---@return function
function matrices.solver_batch_rule(solver)
  return function(batched, a, b, ...)
    local size = support.batch_size(batched, a, b)
    local solution, rank = matrices.solve_broadcast(solver, a, b, ...)
    if not rank then return solution end
    return solution, support.with_batch(rank, batched[1], size)
  end
end

--- Makes example matrices well-conditioned, with singular values far apart.
---@param a tenon.Tensor
---@return tenon.Tensor
function matrices.regular(a)
  local diagonal = a:diagonal(0, -2, -1)
  diagonal:add_(diagonal:ones_like():cumsum(-1) * 6)
  return a
end

--- Gives an `examples` function with a real batch and a complex matrix, and then the other arguments.
---@param rows integer
---@param columns integer
---@param ... any
---@return fun(): any[][]
function matrices.examples(rows, columns, ...)
  local rest = { ... }
  return function()
    return {
      { matrices.regular(samples.real(2, rows, columns)), table.unpack(rest) },
      { matrices.regular(samples.complex(columns, rows)), table.unpack(rest) },
    }
  end
end

---@return any[][]
function matrices.positive_definite_examples()
  return support.map(matrices.examples(3, 3)(), function(call) return { call[1]:matmul(matrices.adjoint(call[1])) } end)
end

--- `matrices.examples` with right-hand sides.
---@param rows integer
---@param columns integer
---@param ... any
---@return fun(): any[][]
function matrices.system_examples(rows, columns, ...)
  local rest = { ... }
  return function()
    return {
      { matrices.regular(samples.real(2, rows, columns)), samples.real(2, rows, 2), table.unpack(rest) },
      { matrices.regular(samples.complex(columns, rows)), samples.complex(columns, 1), table.unpack(rest) },
    }
  end
end

return matrices
