-- Fuses attention that is written out, as `softmax(query @ key.mT * scale + mask) @ value`, into the primitive that
-- never holds all the scores. The scale and the mask are optional, and the mask may be a `masked_fill`.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local Rewriting = require("tenon.graph.passes.rewriting")
local strided = require("tenon.tensor.strided")

local aten, prims = namespaces.table("aten"), namespaces.table(namespaces.INTERNAL)

local NONE = {}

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

--- Lists the ways to read `scores` as other scores and a mask. `hides` is for a bool mask that is true where hidden.
---@param rewriting tenon.Rewriting
---@param scores tenon.Value
---@return { scores: tenon.Value, mask: tenon.Value?, hides: boolean? }[]
local function maskings(rewriting, scores)
  local first, second, alpha = table.unpack(rewriting:made_by(scores, "addition", 2), 1, 3)
  if alpha == 1 and first.dtype == second.dtype and not (core.is_weak(first.meta) or core.is_weak(second.meta)) then
    return { { scores = first, mask = second }, { scores = second, mask = first } }
  end
  local mask, if_true, if_false = table.unpack(rewriting:made_by(scores, "selection", 2), 1, 3)
  if mask and mask.dtype == "bool" and not core.is_weak(mask.meta) then
    if is_minus_infinity(rewriting, if_true) then return { { scores = if_false, mask = mask, hides = true } } end
    if is_minus_infinity(rewriting, if_false) then return { { scores = if_true, mask = mask } } end
  end
  return { { scores = scores } }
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

---@param arguments any[]
---@return boolean
local function is_bare_product(arguments) return arguments[1] and not (arguments[3] or arguments[4] or arguments[5]) end

--- Replaces a product if it ends the pattern.
---@param rewriting tenon.Rewriting
---@param node tenon.Node
local function fuse(rewriting, node)
  local weights, value = node.arguments[1], node.arguments[2]
  local scores = is_bare_product(node.arguments) and softmax_operand(rewriting, weights)
  for _, masking in ipairs(scores and maskings(rewriting, scores) or {}) do
    local mask, negation = masking.mask, masking.hides and core.record_of(aten.eq.Tensor)
    local product, scale = scaled_product(rewriting, masking.scores, mask and 1 or 2)
    local is_match = is_bare_product(product) and strided.same_shape(masking.scores.shape, weights.shape)
    if is_match and product[1].dtype == weights.dtype and (not negation or negation.traits.elementwise) then
      if mask and negation then
        mask = rewriting:add(negation, { mask, graphs.number(false) }, core.dense_like(mask.meta))
      end
      local arguments = { product[1], transposed(rewriting, product[2]), value, mask, false, scale + 0.0, true }
      return rewriting:replace(node, graphs.node(core.record_of(prims.attention.default), arguments, node.metadata))
    end
  end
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
