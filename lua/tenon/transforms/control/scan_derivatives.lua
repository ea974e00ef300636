-- The derivative rules of a recorded scan.
--
-- A change that is known to be zero is a hole, and is never multiplied by anything, since zero times an infinite slope
-- would be NaN where the plain loop has none. A recorded loop needs the same holes in its carry at every step, so the
-- first steps are peeled off until the holes stop changing.
local forward = require("tenon.transforms.autodiff.forward")
local namespaces = require("tenon.registry.namespaces")
local reverse = require("tenon.transforms.autodiff.reverse")
local rules = require("tenon.transforms.autodiff.rules")
local subgraphs = require("tenon.transforms.control.subgraphs")
local tree = require("tenon.util.tree")

local aten = namespaces.table("aten")
local cut, join, map = tree.cut, tree.join, tree.map

local derivatives = {}

-- After so many steps, as when a carry's tensors change places for ever, the remaining holes are filled with zeros.
local MAX_PEELED = 8

---@alias tenon.Sparse table<integer, tenon.Tensor> A list with holes.

--- Returns the positions of a sparse list's items in order, and the items.
---@param sparse tenon.Sparse
---@return integer[]
---@return tenon.Tensor[]
local function compact(sparse)
  local positions = {}
  for position in pairs(sparse) do
    positions[#positions + 1] = position
  end
  table.sort(positions)
  return positions, map(positions, function(position) return sparse[position] end)
end

---@param positions integer[]
---@param items tenon.Tensor[]
---@return tenon.Sparse
local function expand(positions, items)
  local sparse = {}
  for i, position in ipairs(positions) do
    sparse[position] = items[i]
  end
  return sparse
end

--- Joins lists that may have holes. Each is followed by its length.
---@param ... any
---@return table<integer, any>
local function join_sparse(...)
  local joined, taken, lists = {}, 0, { ... }
  for i = 1, select("#", ...), 2 do
    table.move(lists[i] or {}, 1, lists[i + 1], taken + 1, joined)
    taken = taken + lists[i + 1]
  end
  return joined
end

--- Concatenates the stacked results of consecutive stretches of a loop, with zeros where a stretch has a hole.
---@param stretches { length: integer, results: tenon.Sparse }[]
---@return tenon.Sparse
local function concatenate(stretches)
  if not stretches[2] then return stretches[1] and stretches[1].results or {} end
  local templates, results = {}, {}
  for _, stretch in ipairs(stretches) do
    for k, result in pairs(stretch.results) do
      templates[k] = result
    end
  end
  for _, k in ipairs((compact(templates))) do
    results[k] = aten.cat(
      map(
        stretches,
        function(stretch)
          return stretch.results[k] or templates[k]:new_zeros({ stretch.length, table.unpack(templates[k].shape, 2) })
        end
      )
    )
  end
  return results
end

---@class tenon.SparseScan A scan whose carry, sequences and results may have holes.
---@field step fun(carry: tenon.Sparse, rows: tenon.Sparse): tenon.Sparse, tenon.Sparse
---@field carry tenon.Sparse
---@field templates tenon.Sparse A tensor like each item that the carry may come to have.
---@field sequences tenon.Sparse
---@field length integer
---@field is_reversed boolean

--- Records the remaining steps as one scan. Returns nothing if a step would change the carry's holes, unless `fills`.
---@param loop table
---@param job tenon.SparseScan
---@param fills boolean
---@return tenon.Sparse? carry
---@return tenon.Sparse results
local function try_scan(loop, job, fills)
  local carried, init = compact(job.carry)
  local walked, sequences = compact(job.sequences)
  local is_settled, produced = false, {}
  local captured = loop.record(function(values, rows)
    local carry, results = job.step(expand(carried, values), expand(walked, rows))
    local items
    is_settled = table.concat((compact(carry)), " ") == table.concat(carried, " ")
    produced, items = compact(results)
    return map(carried, function(position, i) return carry[position] or values[i]:zeros_like() end), items
  end, init, sequences)
  if not (is_settled or fills) then
    return ---@diagnostic disable-line: missing-return-value
  end
  local last, stacked = loop.call(captured, init, sequences, job.length, job.is_reversed)
  return expand(carried, last), expand(produced, stacked)
end

--- Runs the first of the remaining steps by itself, and returns its results as stacks of one row.
---@param job tenon.SparseScan
---@return tenon.Sparse
local function peel(job)
  local rows = {}
  job.length = job.length - 1
  for _, k in ipairs((compact(job.sequences))) do
    local sequence = job.sequences[k]
    rows[k] = aten.select(sequence, 0, job.is_reversed and job.length or 0)
    job.sequences[k] = aten.narrow(sequence, 0, job.is_reversed and 0 or 1, job.length)
  end
  local results
  job.carry, results = job.step(job.carry, rows)
  local positions, items = compact(results)
  return expand(positions, map(items, function(row) return row:unsqueeze(0) end))
end

--- Returns the last carry and the stacked results.
---@param loop table The functions `record` and `call` of the scan op.
---@param job tenon.SparseScan
---@return tenon.Sparse
---@return tenon.Sparse
local function sparse_scan(loop, job)
  local stretches = {}
  while job.length > 0 do
    local fills = #stretches == MAX_PEELED
    for _, k in ipairs(fills and compact(job.templates) or {}) do
      job.carry[k] = job.carry[k] or job.templates[k]:zeros_like()
    end
    local last, results = try_scan(loop, job, fills)
    local stretch = last and { length = job.length, results = results } or { length = 1, results = peel(job) }
    table.insert(stretches, job.is_reversed and 1 or #stretches + 1, stretch)
    if last then return last, concatenate(stretches) end
  end
  return job.carry, concatenate(stretches)
end

---@param tensors tenon.Tensor[]
---@return tenon.Sparse
local function differentiable_among(tensors)
  return map(tensors, function(x) return rules.is_differentiable(x) and x or nil end)
end

--- The scan's carry is the values and then their tangents, and so are its sequences.
---@param loop table
---@return tenon.Sparse
function derivatives.jvp(loop, tangents, _, carry, sequences, constants, graph, length, is_reversed)
  local count, output_count = #carry, #graph.outputs
  local last, stacked = sparse_scan(loop, {
    step = function(state, all_rows)
      local values, changes = cut(state, 2 * count, count)
      local rows, row_changes = cut(all_rows, 2 * #sequences, #sequences)
      local given = join_sparse(changes, count, row_changes, #sequences, tangents[3], #constants)
      local outputs, moved = forward.push(subgraphs.as_function(graph), join(values, rows, constants), given)
      local carry_moved, rows_moved = cut(moved, output_count, count)
      return join_sparse(outputs, count, carry_moved, count), rows_moved
    end,
    carry = join_sparse(carry, count, tangents[1], count),
    templates = join_sparse(nil, count, differentiable_among(carry), count),
    sequences = join_sparse(sequences, #sequences, tangents[2], #sequences),
    length = length,
    is_reversed = is_reversed,
  })
  return join_sparse(select(2, cut(last, 2 * count, count)), count, stacked, output_count - count)
end

--- One scan keeps every step's carry. Another goes back through the steps, and runs each again to differentiate it. Its
--- carry is the cotangents of the first one's, and then the running totals of the constants' gradients.
---@param loop table
---@return tenon.Sparse[]
function derivatives.pull_back(loop, cotangents, _, arguments, wanted)
  local carry, sequences, constants, graph, length, is_reversed = table.unpack(arguments, 1, 6)
  local count, row_count = #carry, #graph.outputs - #carry
  local function keep_carry(values, rows) return cut(graph:run(join(values, rows, constants)), count, count), values end
  local _, history = loop.call(loop.record(keep_carry, carry, sequences), carry, sequences, length, is_reversed)
  local all_carry = map(carry, function() return true end)
  local tracked = join_sparse(all_carry, count, wanted[2], #sequences, wanted[3], #constants)
  local carry_changes, row_changes = cut(cotangents[1], #graph.outputs, count)
  local totals = map(constants, function(x, i) return tracked[count + #sequences + i] and x:zeros_like() or nil end)
  local is_reached = {}
  local last, sequence_gradients = sparse_scan(loop, {
    step = function(state, rows)
      local changes, sums = cut(state, count + #constants, count)
      local inputs, arriving = cut(rows, count + #sequences + row_count, count + #sequences)
      local given = join_sparse(changes, count, arriving, row_count)
      local gradients = reverse.pull_back(subgraphs.as_function(graph), join(inputs, constants), tracked, given)
      local for_carry, for_rows, for_constants = cut(gradients, #graph.inputs, count, #sequences)
      for _, i in ipairs((compact(for_constants))) do
        sums[i], is_reached[i] = sums[i] + for_constants[i], true
      end
      return join_sparse(for_carry, count, sums, #constants), for_rows
    end,
    carry = join_sparse(carry_changes, count, totals, #constants),
    templates = differentiable_among(carry),
    sequences = join_sparse(history, count, sequences, #sequences, row_changes, row_count),
    length = length,
    is_reversed = not is_reversed,
  })
  local carry_gradients, sums = cut(last, count + #constants, count)
  return {
    carry_gradients,
    sequence_gradients,
    map(constants, function(_, i) return is_reached[i] and sums[i] or nil end),
  }
end

return derivatives
