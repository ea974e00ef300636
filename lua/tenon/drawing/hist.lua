-- `tn.hist`: a bar for each bin, with its range and its count.
local errors = require("tenon.util.errors")
local screen = require("tenon.drawing.screen")
local tn = require("tenon")

local OPTIONS = { low = "number", high = "number", bins = "number" }
local EIGHTHS = { [0] = "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" }
local MAX_BINS, BAR_COLOR = 1000, "\27[36m"

--- Whole numbers get bins of a whole width, so that none holds more values than its neighbours.
---@param low number
---@param high number
---@param bins integer
---@return number[] edges
---@return string[] labels
local function whole_bins(low, high, bins)
  local width, edges, labels = math.ceil((high - low + 1) / bins), {}, {}
  for start = math.floor(low), math.floor(high), width do
    edges[#edges + 1] = start
    labels[#edges] = width == 1 and tostring(start) or ("[%d, %d]"):format(start, start + width - 1)
  end
  return edges, labels
end

---@param low number
---@param high number
---@param bins integer
---@return number[] edges Where each bin starts.
---@return string[] labels
local function even_bins(low, high, bins)
  local label, edges, labels = screen.labeller(low, high, high / bins - low / bins), {}, {}
  if low == high then return { low }, { label(low) } end
  local function edge(i) return low * ((bins - i) / bins) + high * (i / bins) end
  for i = 1, bins do
    edges[i] = edge(i - 1)
    labels[i] = ("[%s, %s%s"):format(label(edge(i - 1)), label(edge(i)), i == bins and "]" or ")")
  end
  return edges, labels
end

---@param count integer
---@param most integer
---@param room integer
---@return string
local function bar(count, most, room)
  local eighths = count > 0 and math.max(count * room * 8 // most, 1) or 0
  return ("█"):rep(eighths // 8) .. EIGHTHS[eighths % 8]
end

---@param data tenon.Tensor|table
---@param options table?
---@return string?
return function(data, options)
  local s = screen.new("tn.hist", options, OPTIONS, 10)
  local x = screen.real_tensor("tn.hist", data)
  local bins = math.tointeger(s.options.bins or s.height) or 0
  if bins < 1 or bins > MAX_BINS then
    errors.raise("tn.hist: `bins` must be a whole number from 1 to %d, not %s", MAX_BINS, s.options.bins)
  end
  local values = x:double():flatten()
  local low, high = s:range("tn.hist", values)
  local is_whole = not x:is_floating_point() and low % 1 == 0 and high % 1 == 0 and math.max(-low, high) < 2 ^ 53
  local edges, labels = (is_whole and whole_bins or even_bins)(low, high, bins)
  local inside = values[values:ge(low) & values:le(high)]
  local places = tn.searchsorted(tn.tensor(edges, { dtype = "float64" }), inside, { right = true }) - 1
  local counts = places:bincount({ minlength = #edges })

  local most, margin, lines = counts:max():item(), 0, {}
  for _, label in ipairs(labels) do
    margin = math.max(margin, #label)
  end
  local room = math.max(s.width - margin - #tostring(most) - 3, 8)
  for i, count in ipairs(counts:totable()) do
    local drawn = s.has_color and BAR_COLOR .. bar(count, most, room) .. screen.RESET or bar(count, most, room)
    lines[i] = ("%s ┤%s %d"):format(screen.right(labels[i], margin), drawn, count)
  end
  local finite = values:isfinite():sum():item()
  if finite > #inside then lines[#lines + 1] = ("%d outside the range"):format(finite - #inside) end
  if #values > finite then lines[#lines + 1] = ("%d not finite"):format(#values - finite) end
  return s:finish(lines)
end
