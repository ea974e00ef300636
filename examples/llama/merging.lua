-- The heart of byte-pair encoding: joins neighbours, always the pair that ranks first, until no pair has a rank.
-- The candidates wait in a binary heap, so even a very long word is quick.

local POSITION_BITS = 32

---@param heap integer[]
---@param key integer
local function push(heap, key)
  local at = #heap + 1
  while at > 1 and heap[at // 2] > key do
    heap[at], at = heap[at // 2], at // 2
  end
  heap[at] = key
end

---@param heap integer[]
---@return integer
local function pop(heap)
  local least, last, at = heap[1], table.remove(heap), 1
  while heap[at] do
    local child = heap[2 * at + 1] and heap[2 * at + 1] < heap[2 * at] and 2 * at + 1 or 2 * at
    if not heap[child] or heap[child] >= last then
      heap[at] = last
      break
    end
    heap[at], at = heap[child], child
  end
  return least
end

---@param letters string[]
---@param ranks table<string, integer> By two parts with a space between.
---@return string[]
return function(letters, ranks)
  -- The parts are a linked list. Each stays at the position of its first letter.
  local parts, before, after, heap = {}, {}, {}, {}
  local function key_at(position)
    local rank = parts[position] and parts[after[position]] and ranks[parts[position] .. " " .. parts[after[position]]]
    return rank and rank << POSITION_BITS | position
  end
  local function offer(position)
    local key = key_at(position)
    if key then push(heap, key) end
  end

  for position, letter in ipairs(letters) do
    parts[position], before[position], after[position] = letter, position - 1, position + 1
    offer(position - 1)
  end
  while heap[1] do
    local key = pop(heap)
    local left = key & (1 << POSITION_BITS) - 1
    -- Either part may have joined another since.
    if key_at(left) == key then
      local right = after[left]
      parts[left], parts[right] = parts[left] .. parts[right], nil
      after[left], before[after[right]] = after[right], left
      offer(before[left])
      offer(left)
    end
  end

  local merged, position = {}, 1
  while parts[position] do
    merged[#merged + 1], position = parts[position], after[position]
  end
  return merged
end
