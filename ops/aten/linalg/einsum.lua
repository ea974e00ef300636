-- Einstein summation, as pairwise matrix products.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat, map = support.check, support.concat, support.map

--- A letter, or for a dim under an ellipsis its distance from the last such dim.
---@alias tenon.Label string|integer

---@class tenon.Operand
---@field tensor tenon.Tensor
---@field labels tenon.Label[] One for each dim.
---@field dims table<tenon.Label, integer> The dim of each label.

--- Beyond this many operands, searching for the cheapest pair would take longer than it saves.
local MOST_SEARCHED = 16

local function operand_of(tensor, labels)
  local dims = {}
  for i, label in ipairs(labels) do
    dims[label] = i - 1
  end
  return { tensor = tensor, labels = labels, dims = dims }
end

local function filter(list, keep)
  local kept = {}
  for _, item in ipairs(list) do
    if keep(item) then kept[#kept + 1] = item end
  end
  return kept
end

local function letters_of(text)
  local letters = {}
  for letter in text:gmatch(".") do
    letters[#letters + 1] = letter
  end
  return letters
end

--- The letters before an ellipsis, and those after it if there is one.
local function parse_term(term)
  if term:find("^[A-Za-z]*$") then return letters_of(term) end
  local before, after = term:match("^([A-Za-z]*)%.%.%.([A-Za-z]*)$")
  check(before, "'%s' is not valid: subscripts are letters, with at most one '...'", term)
  return letters_of(before), letters_of(after)
end

local function ellipsis_labels(count)
  return map(support.range(0, count), function(i) return count - i end)
end

local function input_labels(term, x)
  local before, after = parse_term(term)
  local hidden = x.ndim - #before - #(after or {})
  check(hidden == 0 or after and hidden > 0, "the subscripts '%s' do not fit a tensor of %s", term, x.shape)
  return concat(before, ellipsis_labels(hidden), after or {})
end

--- Without an arrow, the output is the ellipsis and then the letters that occur once, in alphabetical order.
local function output_labels(term, inputs, sizes)
  local hidden = ellipsis_labels(#sizes)
  if not term then
    local once = filter(
      letters_of(inputs),
      function(letter) return letter:find("[A-Za-z]") and select(2, inputs:gsub(letter, "")) == 1 end
    )
    table.sort(once, function(a, b) return a:byte() < b:byte() end)
    return concat(hidden, once)
  end
  local before, after = parse_term(term)
  local labels, seen = concat(before, after and hidden or {}, after or {}), {}
  for _, label in ipairs(labels) do
    check(sizes[label], "the output subscript '%s' is in no input", label)
    check(not seen[label], "the output subscript '%s' is repeated", label)
    seen[label] = true
  end
  return labels
end

local function record_sizes(sizes, labels, shape)
  local own = {}
  for i, label in ipairs(labels) do
    local size, known = shape[i], own[label] or sizes[label] or 1
    local fits = size == known or not own[label] and (size == 1 or known == 1)
    check(fits, "the subscript '%s' has the sizes %d and %d", math.type(label) and "..." or label, known, size)
    own[label], sizes[label] = size, size == 1 and sizes[label] or size
  end
end

--- Takes the diagonal of repeated labels, and drops dims of size 1, which leaves nothing to broadcast.
local function simplified(x, labels)
  local kept, dims = {}, {}
  for _, label in ipairs(labels) do
    local dim, earlier = #kept, dims[label]
    if x:size(dim) == 1 then
      x = x:select(dim, 0)
    elseif earlier then
      x = x:diagonal(0, earlier, dim):movedim(-1, earlier)
    else
      kept[dim + 1], dims[label] = label, dim
    end
  end
  return { tensor = x, labels = kept, dims = dims }
end

local function dims_of(operand, labels)
  return map(labels, function(label) return operand.dims[label] end)
end

local function sizes_of(labels, sizes)
  return map(labels, function(label) return sizes[label] end)
end

--- Adds `step` to how many operands have each of the labels. The output counts as one.
local function count_uses(uses, labels, step)
  for _, label in ipairs(labels) do
    uses[label] = (uses[label] or 0) + step
  end
end

--- Sums over the labels that nothing else has.
local function summed_alone(operand, uses)
  local alone = filter(operand.labels, function(label) return uses[label] == 1 end)
  if #alone == 0 then return operand end
  local x = operand.tensor
  x = x:sum(dims_of(operand, alone), { dtype = support.is_inexact(x) and support.working_dtype(x.dtype) or nil })
  return operand_of(x, filter(operand.labels, function(label) return uses[label] > 1 end))
end

--- The labels of a pair by their part in its product: shared and kept, shared and summed, left only, right only.
local function roles(left, right, uses)
  return filter(left.labels, function(label) return right.dims[label] and uses[label] > 2 end),
    filter(left.labels, function(label) return right.dims[label] and uses[label] == 2 end),
    filter(left.labels, function(label) return not right.dims[label] end),
    filter(right.labels, function(label) return not left.dims[label] end)
end

local function contract(left, right, uses, sizes)
  local batch, summed, rows, columns = roles(left, right, uses)
  local dtype = core.promote_types(left.tensor.dtype, right.tensor.dtype)
  local function as_matrices(operand, first, second)
    local shape = sizes_of(batch, sizes)
    shape[#batch + 1] = support.product(sizes_of(first, sizes))
    shape[#batch + 2] = support.product(sizes_of(second, sizes))
    return operand.tensor:permute(dims_of(operand, concat(batch, first, second))):to(dtype):reshape(shape)
  end
  local a, b = as_matrices(left, rows, summed), as_matrices(right, summed, columns)
  local labels = concat(batch, rows, columns)
  return operand_of((#summed > 0 and prims.matmul(a, b) or a * b):reshape(sizes_of(labels, sizes)), labels)
end

local function volume(labels, sizes) return support.product(concat(1.0, sizes_of(labels, sizes))) end

--- The pair whose product most shrinks what is held. Pairs that share no label come last.
local function cheapest_pair(operands, uses, sizes)
  local first, second, least_growth, any_shares = 1, 2, math.huge, false
  for j = 2, #operands > 2 and math.min(#operands, MOST_SEARCHED) or 0 do
    for i = 1, j - 1 do
      local batch, summed, rows, columns = roles(operands[i], operands[j], uses)
      local held = volume(operands[i].labels, sizes) + volume(operands[j].labels, sizes)
      local growth, shares = volume(concat(batch, rows, columns), sizes) - held, #batch + #summed > 0
      if shares and not any_shares or shares == any_shares and growth < least_growth then
        first, second, least_growth, any_shares = i, j, growth, shares
      end
    end
  end
  return first, second
end

--- As in opt_einsum, each pair counts from 0 among the operands that are left, and its product goes last.
local function pair_on_path(path, step, count)
  local first, second = math.min(path[2 * step - 1], path[2 * step]), math.max(path[2 * step - 1], path[2 * step])
  check(first >= 0 and first < second and second < count, "pair %d of the path is not two of %d operands", step, count)
  return first + 1, second + 1
end

local function contract_all(operands, output, sizes, path)
  local uses = {}
  count_uses(uses, output, 1)
  for _, operand in ipairs(operands) do
    count_uses(uses, operand.labels, 1)
  end
  operands = map(operands, function(operand) return summed_alone(operand, uses) end)
  for step = 1, #operands - 1 do
    local first, second
    if path then
      first, second = pair_on_path(path, step, #operands)
    else
      first, second = cheapest_pair(operands, uses, sizes)
    end
    local right, left = table.remove(operands, second), table.remove(operands, first)
    local product = contract(left, right, uses, sizes)
    count_uses(uses, concat(left.labels, right.labels), -1)
    count_uses(uses, product.labels, 1)
    operands[#operands + 1] = product
  end
  return operands[1]
end

local function has_summed_label(sizes, output)
  local count = 0
  for _ in pairs(sizes) do
    count = count + 1
  end
  return count > #output
end

local function einsum(equation, tensors, path)
  equation = equation:gsub(" ", "")
  local arrow = equation:find("->", 1, true)
  local inputs, terms = arrow and equation:sub(1, arrow - 1) or equation, {}
  for term in (inputs .. ","):gmatch("([^,]*),") do
    terms[#terms + 1] = term
  end
  check(#terms == #tensors, "the equation is for %d tensor(s), but %d are given", #terms, #tensors)
  check(not path or #path == 2 * (#tensors - 1), "the path must have a pair for each of %d products", #tensors - 1)

  local sizes, dtype = {}, tensors[1].dtype
  local operands = map(tensors, function(x, i)
    local labels = input_labels(terms[i], x)
    record_sizes(sizes, labels, x.shape)
    dtype = core.promote_types(dtype, x.dtype)
    -- A chain of 16-bit products would round at every step.
    return simplified(#tensors > 2 and support.widen(x) or x, labels)
  end)
  local output = output_labels(arrow and equation:sub(arrow + 2), inputs, sizes)
  local result = contract_all(operands, output, sizes, path)
  local order = dims_of(result, filter(output, function(label) return result.dims[label] end))
  local x = result.tensor:permute(order):view(sizes_of(output, sizes))
  if #tensors > 1 then return x:to(dtype) end
  -- A lone operand's sum widens integers, as `sum` does. Where nothing was added, `x` is still a view of it.
  local widens = has_summed_label(sizes, output) and not support.is_inexact(dtype) and dtype ~= "uint64"
  return x:to(widens and "int64" or dtype, false, result == operands[1])
end

aten:op("einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum, {
  doc = 'Multiplies tensors and sums over the subscripts that the output lacks, as in `"ij,jk->ik"`.',
  examples = function()
    local real = samples.real
    return {
      { "bij,jk,bk->bi", { real(2, 3, 4), real(4, 2), real(2, 2) } },
      { "...ii", { real(2, 3, 3) } },
      { "ij->ji", { real(2, 3) } },
    }
  end,
  inplace = false,
})
