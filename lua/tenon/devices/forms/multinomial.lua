-- Weighted choice on a device. It builds the tree of sums that src/prims/random/multinomial.c does, and so draws the same.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local philox = require("tenon.devices.philox")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

local LARGEST = 0x1.fffffffffffffp1023

-- Node i has the children 2i and 2i + 1, so those from `first` up to twice that need only later ones.
local add_up = support.kernel(function(trees, leaves)
  local stop = leaves
  while stop > 1 do
    local first = stop + 1 >> 1
    for row in parallel(#trees) do
      for i in disjoint(stop - first) do
        trees:set(row, first + i, trees:get(row, 2 * (first + i)) + trees:get(row, 2 * (first + i) + 1))
      end
    end
    stop = first
  end
end)

--- Never enters a branch of weight 0, however the sums have rounded.
---@param tree tenon.Tensor
---@param word integer
---@return integer
local function find_leaf(tree, word)
  local rest, node = (word >> 11) * 0x1p-53 * tree:get(1), 1
  while node < #tree >> 1 do
    node = 2 * node
    if rest >= tree:get(node) and tree:get(node + 1) > 0 then
      rest, node = rest - tree:get(node), node + 1
    end
  end
  return node
end

-- With replacement each thread draws once. Without, one thread makes all of a row's draws.
local draw = support.kernel(function(choices, trees, keys, replaces)
  local samples, rows_per_key = choices:size(1), #choices // #keys
  local threads = replaces and samples or 1
  for row in disjoint(#choices) do
    for thread in disjoint(threads) do
      local tree = trees[row]
      for i = thread, replaces and thread or samples - 1 do
        local node = find_leaf(tree, philox.word(keys[row // rows_per_key], row % rows_per_key * samples + i))
        choices:set(row, i, node - (#tree >> 1))
        if not replaces then tree:set(node, 0.0) end
        while not replaces and node > 1 do
          node = node >> 1
          tree:set(node, tree:get(2 * node) + tree:get(2 * node + 1))
        end
      end
    end
  end
end)

---@param weights tenon.Tensor
---@param needed integer
---@param rows_per_key integer
local function check(weights, needed, rows_per_key)
  local categories, weight, place = weights:size(1), support.find_outside(weights, 0.0, LARGEST)
  if weight then
    local text = "probabilities must be finite and at least 0, but row %d has %g at index %d"
    errors.raise(text, place // categories % rows_per_key, weight, place % categories)
  end
  local positive, row = support.find_outside(aten.sum(aten.gt(weights, 0), 1), needed, categories)
  if positive == 0 then errors.raise("the probabilities of row %d are all 0", row % rows_per_key) end
  if positive then
    local text = "cannot draw %d without replacement from row %d, where only %d probabilities are above 0"
    errors.raise(text, needed, row % rows_per_key, positive)
  end
end

local forms = {}

function forms.random_choices(result, keys, weights, samples, replaces)
  if result:numel() == 0 then return end
  local categories = weights:size(-1)
  keys, weights = aten.reshape(keys, { -1, 2 }), aten.reshape(weights, { -1, categories })
  check(weights, replaces and 1 or samples, #weights // #keys)
  local trees = prims.empty({ #weights, 2 * categories }, "float64", result.device)
  local leaves, totals = aten.narrow(trees, 1, categories, categories), aten.narrow(trees, 1, 1, 1)
  core.assign(leaves, weights)
  add_up(trees, categories)
  if weights.dtype == "float64" and not support.is_within(totals, 0.0, LARGEST) then
    local shrinks = aten.isinf(totals) & aten.gt(leaves, 0)
    core.assign(leaves, aten.where(shrinks, aten.clamp_min(leaves * 0x1p-64, 0x1p-1074), leaves))
    add_up(trees, categories)
  end
  draw(aten.view(result, { -1, samples }), trees, keys, replaces)
end

return forms
