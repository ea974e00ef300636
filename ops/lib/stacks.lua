-- What the ops on stacks of matrices share.
local stacks = {}

--- For a batch rule of an op that broadcasts its tensors: gives the batched ones dims of size 1 behind the batch, so
--- that it lies outside all dims of the others.
---@param batched table<integer, boolean>
---@param ... tenon.Tensor? The op's first arguments.
---@return tenon.Tensor ...
function stacks.align(batched, ...)
  local tensors, ndim = table.pack(...), 0
  for i = 1, tensors.n do
    if tensors[i] then ndim = math.max(ndim, tensors[i].ndim + (batched[i] and 0 or 1)) end
  end
  for i = 1, tensors.n do
    while batched[i] and tensors[i].ndim < ndim do
      tensors[i] = tensors[i]:unsqueeze(1)
    end
  end
  return table.unpack(tensors, 1, tensors.n)
end

--- Lists `f(start, stop)` for blocks of about `step` indices that cover `size`. There is always at least one.
---@generic T
---@param size integer
---@param step integer
---@param f fun(start: integer, stop: integer): T
---@return T[]
function stacks.map_blocks(size, step, f)
  local most_blocks, results = 1024, {} -- each adds nodes to a recorded graph
  step = math.max(step, size // most_blocks + 1)
  for start = 0, math.max(size, 1) - 1, step do
    results[#results + 1] = f(start, math.min(start + step, size))
  end
  return results
end

return stacks
