-- Weighted choice. A row's weights are the leaves of a binary tree of sums, so a draw and a removal each take log n.
-- Node i has the children 2i and 2i + 1, the root is node 1, and the leaves are the second half.
local tn = require("tenon")

local function plant_leaf(tree, weights, row, i)
  local weight = weights:get(row, i)
  local text = "probabilities must be finite and at least 0, but row %d has %g at index %d"
  tn.check(weight >= 0 and weight < math.huge, text, row, weight, i)
  tree:set(weights:size(1) + i, weight)
end

local function add_children(tree, node) tree:set(node, tree:get(2 * node) + tree:get(2 * node + 1)) end

local function add_up(tree)
  for node = (#tree >> 1) - 1, 1, -1 do
    add_children(tree, node)
  end
end

--- Makes the sum at the root positive and finite, or raises.
local function settle(tree, row)
  tn.check(tree:get(1) > 0, "the probabilities of row %d are all 0", row)
  if tree:get(1) < math.huge then return end
  for node = #tree >> 1, #tree - 1 do
    if tree:get(node) > 0 then tree:set(node, math.max(tree:get(node) * 0x1p-64, 0x1p-1074)) end
  end
  add_up(tree)
end

--- The category at a fraction of the whole sum. It never enters a branch of weight 0, however the sums have rounded.
local function find(tree, fraction)
  local rest, node, count = fraction * tree:get(1), 1, #tree >> 1
  while node < count do
    local left = tree:get(2 * node)
    local goes_right = (rest >= left and 1 or 0) & (tree:get(2 * node + 1) > 0 and 1 or 0)
    rest, node = rest - goes_right * left, 2 * node + goes_right
  end
  return node - count
end

local function draw_in_turn(tree, fractions, choices, row, replaces)
  for i = 0, choices:size(1) - 1 do
    local text = "cannot draw %d without replacement from row %d, where only %d probabilities are above 0"
    tn.check(tree:get(1) > 0, text, choices:size(1), row, i)
    local choice = find(tree, fractions:get(row, i))
    choices:set(row, i, choice)
    if not replaces then
      local node = (#tree >> 1) + choice
      tree:set(node, 0.0)
      while node > 1 do
        node = node >> 1
        add_children(tree, node)
      end
    end
  end
end

local choose_by_rows = tn.kernel(function(weights, fractions, choices, replaces)
  for row in tn.parallel(#weights) do
    local tree = tn.scratch("float64", 2 * weights:size(1))
    for i = 0, weights:size(1) - 1 do
      plant_leaf(tree, weights, row, i)
    end
    add_up(tree)
    settle(tree, row)
    draw_in_turn(tree, fractions, choices, row, replaces)
  end
end)

local plant_all = tn.kernel(function(trees, weights)
  for row in tn.parallel(#weights) do
    for i in tn.parallel(weights:size(1)) do
      plant_leaf(trees[row], weights, row, i)
    end
  end
end)

local draw_all = tn.kernel(function(trees, fractions, choices, replaces)
  for row in tn.parallel(#trees) do
    settle(trees[row], row)
    if not replaces then draw_in_turn(trees[row], fractions, choices, row, false) end
  end
  for row in tn.parallel(#trees) do
    for i in tn.parallel(replaces and choices:size(1) or 0) do
      choices:set(row, i, find(trees[row], fractions:get(row, i)))
    end
  end
end)

--- The same draws for a device, where one thread is too slow for a whole row. It sums the trees a level at a time.
local function choose_by_levels(weights, fractions, choices, replaces)
  local stop = weights:size(1)
  local trees = fractions:new_zeros({ #weights, 2 * stop })
  plant_all(trees, weights)
  while stop > 1 do
    local first = (stop + 1) // 2
    trees
      :slice(1, first, stop)
      :copy_(trees:slice(1, 2 * first, 2 * stop, 2) + trees:slice(1, 2 * first + 1, 2 * stop, 2))
    stop = first
  end
  draw_all(trees, fractions, choices, replaces)
end

--- Chooses a category of each row of `weights` for each of that row's `fractions`.
---@param weights tenon.Tensor
---@param fractions tenon.Tensor Of `float64`, from 0 up to but not including 1.
---@param replaces boolean
---@return tenon.Tensor
return function(weights, fractions, replaces)
  local choices = fractions:new_empty(fractions.shape, { dtype = "int64" })
  local choose = weights.device == "cpu" and choose_by_rows or choose_by_levels
  choose(weights:detach(), fractions, choices, replaces)
  return choices
end
