-- Fuses attention that is written out, as `softmax(query @ key.mT * scale + mask) @ value`, into the primitive that
-- never holds all the scores. The scale is optional. There may be several masks to add, or none, or one `masked_fill`.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local Rewriting = require("tenon.graph.passes.rewriting")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

---@class tenon.Scores What a softmax is taken of.
---@field product any[] The arguments of the product of queries and keys.
---@field shape integer[] That of the product.
---@field scale number
---@field mask? tenon.Value

local aten, prims = namespaces.table("aten"), namespaces.table(namespaces.INTERNAL)

local NONE, MOST_STEPS = {}, 5

--- Returns the value that is reduced along its last dim to make `value`.
---@param rewriting tenon.Rewriting
---@param value tenon.Value?
---@param reduction "sum"|"amax"
---@return tenon.Value?
local function reduced_row(rewriting, value, reduction)
  local source, dims = table.unpack(rewriting:made_by(value, "reduction"), 1, 2)
  local is_match = source and rewriting.maker[value].overload.definition.options.reduction == reduction
  return is_match and #dims == 1 and dims[1] == #source.shape - 1 and source or nil
end

--- Returns the scores whose softmax is `weights`.
---@param rewriting tenon.Rewriting
---@param weights tenon.Value
---@return tenon.Value?
local function softmax_operand(rewriting, weights)
  local copied = rewriting:made_by(weights, "cast")[1] -- as dropout leaves it when it is not training
  if copied then return copied.dtype == weights.dtype and softmax_operand(rewriting, copied) or nil end
  local powers, factor = table.unpack(rewriting:made_by(weights, "multiplication"), 1, 2)
  local total = rewriting:made_by(factor, "reciprocal")[1]
  if not (total and total.dtype == weights.dtype and reduced_row(rewriting, total, "sum") == powers) then return nil end
  local shifted = rewriting:made_by(powers, "exponential", 2)[1]
  local scores, top, alpha = table.unpack(rewriting:made_by(shifted, "subtraction"), 1, 3)
  return alpha == 1 and reduced_row(rewriting, top, "amax") == scores and scores or nil
end

---@param rewriting tenon.Rewriting
---@param value tenon.Value
---@return boolean
local function is_minus_infinity(rewriting, value)
  local node = rewriting.maker[value]
  return (node and node.overload.role == "cast" and node.arguments[1] or value).number == -math.huge
end

--- Returns the product that is scaled to make `scores`, and the scale.
---@param rewriting tenon.Rewriting
---@param scores tenon.Value
---@param readers integer
---@return any[] arguments Of the product, or an empty list.
---@return number
local function scaled_product(rewriting, scores, readers)
  local product, factor = table.unpack(rewriting:made_by(scores, "multiplication", readers), 1, 2)
  if product and product.number then
    product, factor = factor, product
  end
  local dividend, divisor = table.unpack(rewriting:made_by(scores, "true_division", readers), 1, 2)
  local number = (factor or divisor or NONE).number
  if not (product or dividend) then return rewriting:made_by(scores, "product", readers), 1 end
  -- The primitive scales the queries instead, which must not overflow.
  local scale = type(number) == "number" and (product and number or 1 / number) or 0
  return scale > 0 and scale <= 1 and rewriting:made_by(product or dividend, "product") or NONE, scale
end

---@param arguments any[]
---@return boolean
local function is_bare_product(arguments) return arguments[1] and not (arguments[3] or arguments[4] or arguments[5]) end

--- Whether a node is a view that has all its base's elements, in row-major order before and after.
---@param node tenon.Node?
---@return boolean
local function is_reshape(node)
  if not node or node.overload.structural ~= "view" then return false end
  local base, view = strided.from_arguments(table.unpack(node.arguments, 1, 6))
  local before, after = strided.meta(base), strided.meta(view)
  local is_whole = view.offset == 0 and view.dtype == base.dtype and before:numel() == after:numel()
  return is_whole and before:is_contiguous() and after:is_contiguous()
end

--- Adds a view that broadcasts to the result of `reshape` as `mask` does to its base, if there is such a view.
---@param rewriting tenon.Rewriting
---@param mask tenon.Value
---@param reshape tenon.Node
---@return tenon.Value?
local function reshaped_mask(rewriting, mask, reshape)
  local base, view = strided.from_arguments(table.unpack(reshape.arguments, 1, 6))
  local composed = strided.compose(base, view, mask.meta:expand(base.shape):stride())
  if not composed then return nil end
  local shape = tree.map(composed.shape, function(size, d) return composed.strides[d] == 0 and 1 or size end)
  return rewriting:add_view(mask, shape, composed.strides)
end

---@param rewriting tenon.Rewriting
---@param sum tenon.Node
---@param first tenon.Value
---@param second tenon.Value
---@return tenon.Value
local function added_masks(rewriting, sum, first, second)
  return rewriting:add(sum.overload, { first, second, 1 }, core.infer(sum.overload.op, first.meta, second.meta, 1))
end

--- Reads `scores` as a scaled product to which masks are added, perhaps between reshapes, and adds up those masks.
---@param rewriting tenon.Rewriting
---@param scores tenon.Value
---@param readers integer
---@param steps integer How many additions and reshapes it may go back through.
---@return tenon.Scores?
local function biased_product(rewriting, scores, readers, steps)
  local product, scale = scaled_product(rewriting, scores, readers)
  if is_bare_product(product) then return { product = product, scale = scale, shape = scores.shape } end
  local node = rewriting.maker[scores]
  if steps == 0 or rewriting.readers[scores] ~= readers then return nil end
  if is_reshape(node) then
    local found = biased_product(rewriting, node.arguments[1], 1, steps - 1)
    if not (found and found.mask) then return found end
    found.mask = reshaped_mask(rewriting, found.mask, node)
    return found.mask and found
  end
  local first, second, alpha = table.unpack(rewriting:made_by(scores, "addition", readers), 1, 3)
  if alpha ~= 1 or first.dtype ~= second.dtype or core.is_weak(first.meta) or core.is_weak(second.meta) then
    return nil
  end
  for _, terms in ipairs({ { first, second }, { second, first } }) do
    local rest, mask = terms[1], terms[2]
    local found = strided.same_shape(rest.shape, scores.shape) and biased_product(rewriting, rest, 1, steps - 1)
    if found then
      found.mask = found.mask and added_masks(rewriting, node, found.mask, mask) or mask
      return found
    end
  end
end

--- Reads `scores` as a scaled product of which a bool mask hides some elements.
---@param rewriting tenon.Rewriting
---@param scores tenon.Value
---@return tenon.Scores?
local function masked_product(rewriting, scores)
  local mask, if_true, if_false = table.unpack(rewriting:made_by(scores, "selection", 2), 1, 3)
  if not mask or mask.dtype ~= "bool" or core.is_weak(mask.meta) then return nil end
  local hides, negation = is_minus_infinity(rewriting, if_true), core.record_of(aten.eq.Tensor)
  if not (hides and negation.traits.elementwise or is_minus_infinity(rewriting, if_false) and not hides) then
    return nil
  end
  local found = biased_product(rewriting, hides and if_false or if_true, 1, 0)
  if not found then return nil end
  found.mask = hides and rewriting:add(negation, { mask, graphs.number(false) }, core.dense_like(mask.meta)) or mask
  return found
end

---@param rewriting tenon.Rewriting
---@param matrices tenon.Value
---@return tenon.Value
local function transposed(rewriting, matrices)
  local shape, strides, last = matrices.meta.shape, matrices.meta:stride(), #matrices.shape
  shape[last], shape[last - 1] = shape[last - 1], shape[last]
  strides[last], strides[last - 1] = strides[last - 1], strides[last]
  return rewriting:add_view(matrices, shape, strides)
end

--- Replaces a product if it ends the pattern.
---@param rewriting tenon.Rewriting
---@param node tenon.Node
local function fuse(rewriting, node)
  local weights, value = node.arguments[1], node.arguments[2]
  local scores = is_bare_product(node.arguments) and softmax_operand(rewriting, weights)
  local found = scores and (masked_product(rewriting, scores) or biased_product(rewriting, scores, 2, MOST_STEPS))
  if not (found and strided.same_shape(found.shape, weights.shape) and found.product[1].dtype == weights.dtype) then
    rewriting.added = {}
    return
  end
  local query, key = found.product[1], transposed(rewriting, found.product[2])
  local arguments = { query, key, value, found.mask, false, found.scale + 0.0, true }
  rewriting:replace(node, graphs.node(core.record_of(prims.attention.default), arguments, node.metadata))
end

---@param graph tenon.Graph
---@return tenon.Graph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    if node.overload.role == "exponential" then
      return Rewriting.for_each(graph, "product", { float32 = true, float64 = true }, fuse)
    end
  end
  return graph
end
