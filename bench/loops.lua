-- Ops that need a loop, as a user would write them. bench/loops.py has the same loops for Numba.
local tn = require("tenon")
local lib = tn.Library("loops")

local floor, max, min = math.floor, math.max, math.min

local convolve = tn.kernel(function(x, taps, y)
  for channel in tn.parallel(#x) do
    for i = 0, y:size(1) - 1 do
      local sum = 0
      for k = 0, #taps - 1 do
        sum = sum + taps:get(k) * x:get(channel, i + k)
      end
      y:set(channel, i, sum)
    end
  end
end)

lib:op("fir(Tensor x, Tensor taps) -> Tensor", function(x, taps)
  local y = x:new_empty({ #x, x:size(1) - #taps + 1 })
  convolve(x, taps, y)
  return y
end)

local follow = tn.kernel(function(x, attack, release, y)
  for channel in tn.parallel(#x) do
    local level = 0
    for i = 0, x:size(1) - 1 do
      local size = math.abs(x:get(channel, i))
      level = level + (size > level and attack or release) * (size - level)
      y:set(channel, i, x:get(channel, i) / (1 + level))
    end
  end
end)

lib:op("compressor(Tensor x) -> Tensor", function(x)
  local y = x:empty_like()
  follow(x, 0.3, 0.01, y)
  return y
end)

local eliminate = tn.kernel(function(diagonal, beside, right, x)
  local n = x:size(1)
  for system in tn.parallel(#x) do
    local d, e, b = diagonal[system], beside[system], right[system]
    local ratios, partial = tn.scratch("float64", n), tn.scratch("float64", n)
    local ratio, value, below = 0, 0, 0
    for i = 0, n - 1 do
      local pivot = d:get(i) - below * ratio
      ratio, value, below = e:get(i) / pivot, (b:get(i) - below * value) / pivot, e:get(i)
      ratios:set(i, ratio)
      partial:set(i, value)
    end
    value = 0
    for i = n - 1, 0, -1 do
      value = partial:get(i) - ratios:get(i) * value
      x:set(system, i, value)
    end
  end
end)

lib:op("tridiagonal(Tensor diagonal, Tensor beside, Tensor right) -> Tensor", function(diagonal, beside, right)
  local x = right:empty_like()
  eliminate(diagonal, beside, right, x)
  return x
end)

local attract = tn.kernel(function(places, masses, forces)
  for i in tn.parallel(#places) do
    local x, y, z = 0, 0, 0
    for j = 0, #places - 1 do
      local dx, dy = places:get(j, 0) - places:get(i, 0), places:get(j, 1) - places:get(i, 1)
      local dz = places:get(j, 2) - places:get(i, 2)
      local square = dx * dx + dy * dy + dz * dz + 0.01
      local pull = masses:get(j) / (square * math.sqrt(square))
      x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
    end
    forces:set(i, 0, x)
    forces:set(i, 1, y)
    forces:set(i, 2, z)
  end
end)

lib:op("gravity(Tensor places, Tensor masses) -> Tensor", function(places, masses)
  local forces = places:empty_like()
  attract(places, masses, forces)
  return forces
end)

local decode = tn.kernel(function(emissions, moves, path)
  local steps, states = emissions:size(0), emissions:size(1)
  local scores, after = tn.scratch("float64", states), tn.scratch("float64", states)
  local sources = tn.scratch("int32", steps, states)
  for t = 0, steps - 1 do
    for to = 0, states - 1 do
      local best, source = -math.huge, 0
      for from = 0, states - 1 do
        local score = scores:get(from) + moves:get(to, from)
        if score > best then
          best, source = score, from
        end
      end
      after:set(to, best + emissions:get(t, to))
      sources:set(t, to, source)
    end
    scores, after = after, scores
  end
  local state = 0
  for t = steps - 1, 0, -1 do
    path:set(t, state)
    state = sources:get(t, state)
  end
end)

lib:op("viterbi(Tensor emissions, Tensor moves) -> Tensor", function(emissions, moves)
  local path = emissions:new_empty({ #emissions }, { dtype = "int64" })
  decode(emissions, moves, path)
  return path
end)

local relax = tn.kernel(function(lengths)
  for via = 0, #lengths - 1 do
    for i = 0, #lengths - 1 do
      local first_leg = lengths:get(i, via)
      for j = 0, #lengths - 1 do
        lengths:set(i, j, min(lengths:get(i, j), first_leg + lengths:get(via, j)))
      end
    end
  end
end)

lib:op("shortest_paths(Tensor edges) -> Tensor", function(edges)
  local lengths = edges:clone()
  relax(lengths)
  return lengths
end)

local count = tn.kernel(function(x, low, high, counts)
  for i = 0, #x - 1 do
    local bin = floor((x:get(i) - low) / (high - low) * #counts)
    if bin >= 0 and bin < #counts then counts:set(bin, counts:get(bin) + 1) end
  end
end)

lib:op("histogram(Tensor x) -> Tensor", function(x)
  local counts = x:new_zeros({ 256 }, { dtype = "int64" })
  count(x, -3.0, 3.0, counts)
  return counts
end)

local take_middles = tn.kernel(function(x, width, y)
  local window = tn.scratch("float32", width)
  for i = 0, #y - 1 do
    for k = 0, width - 1 do
      local value, at = x:get(i + k), k
      while at > 0 and window:get(at - 1) > value do
        window:set(at, window:get(at - 1))
        at = at - 1
      end
      window:set(at, value)
    end
    y:set(i, window:get(width // 2))
  end
end)

lib:op("median_filter(Tensor x) -> Tensor", function(x)
  local y = x:new_empty({ #x - 8 })
  take_middles(x, 9, y)
  return y
end)

local function root_of(parents, node)
  while parents:get(node) ~= node do
    parents:set(node, parents:get(parents:get(node)))
    node = parents:get(node)
  end
  return node
end

local connect = tn.kernel(function(edges, parents)
  for edge = 0, #edges - 1 do
    local a, b = root_of(parents, edges:get(edge, 0)), root_of(parents, edges:get(edge, 1))
    parents:set(max(a, b), min(a, b))
  end
  for node = 0, #parents - 1 do
    parents:set(node, root_of(parents, node))
  end
end)

lib:op("components(Tensor edges) -> Tensor", function(edges)
  local parents = tn.arange(#edges, { device = edges.device })
  connect(edges, parents)
  return parents
end)

local evolve = tn.kernel(function(cells, after)
  for row in tn.parallel(#cells - 2) do
    local above, here, below = cells[row], cells[row + 1], cells[row + 2]
    for j = 1, #here - 2 do
      local sides = here:get(j - 1) + here:get(j + 1) + above:get(j) + below:get(j)
      local around = sides + above:get(j - 1) + above:get(j + 1) + below:get(j - 1) + below:get(j + 1)
      after:set(row + 1, j, around | here:get(j) == 3 and 1 or 0)
    end
  end
end)

lib:op("life(Tensor cells) -> Tensor", function(cells)
  local after = cells:zeros_like()
  evolve(cells, after)
  return after
end)

local digest = tn.kernel(function(bytes, sums)
  for row in tn.parallel(#bytes) do
    local sum = 0xFFFFFFFF
    for i = 0, bytes:size(1) - 1 do
      sum = sum ~ bytes:get(row, i)
      for _ = 1, 8 do
        sum = sum >> 1 ~ 0xEDB88320 & -(sum & 1)
      end
    end
    sums:set(row, sum ~ 0xFFFFFFFF)
  end
end)

lib:op("crc32(Tensor bytes) -> Tensor", function(bytes)
  local sums = bytes:new_empty({ #bytes }, { dtype = "int64" })
  digest(bytes, sums)
  return sums
end)

local blend = tn.kernel(function(densities, colours, pixels)
  for ray in tn.parallel(#pixels) do
    local clear, colour = 1, 0
    for i = 0, densities:size(1) - 1 do
      local through = math.exp(-densities:get(ray, i))
      colour, clear = colour + clear * (1 - through) * colours:get(ray, i), clear * through
      if clear < 1e-4 then break end
    end
    pixels:set(ray, colour)
  end
end)

lib:op("march_rays(Tensor densities, Tensor colours) -> Tensor", function(densities, colours)
  local pixels = colours:new_empty({ #colours })
  blend(densities, colours, pixels)
  return pixels
end)
