-- Assertions about tensors and errors.
local tn = require("tenon")

local expect = {}

local function flatten(value, list)
  if tn.is_tensor(value) then return flatten(value:totable(), list) end
  if type(value) == "table" then
    for _, item in ipairs(value) do
      flatten(item, list)
    end
  elseif type(value) == "userdata" then
    list[#list + 1], list[#list + 2] = value.re, value.im
  else
    list[#list + 1] = value
  end
  return list
end

--- The elements of a tensor or of nested lists, in row-major order. A complex number gives two.
function expect.flat(value) return flatten(value, {}) end

function expect.shape(tensor, shape)
  local got, wanted = table.concat(tensor.shape, ", "), table.concat(shape, ", ")
  if got ~= wanted then error(("the shape is [%s], not [%s]"):format(got, wanted), 2) end
end

local function compare(tensor, wanted, tolerance)
  if tn.is_tensor(wanted) then
    expect.shape(tensor, wanted.shape)
    if tensor:tobytes() == wanted:tobytes() and tensor.dtype == wanted.dtype then return end
  end
  local got, want = flatten(tensor, {}), flatten(wanted, {})
  if #got ~= #want then error(("there are %d values, not %d"):format(#got, #want), 3) end
  for i, b in ipairs(want) do
    local a = got[i]
    local is_near = tolerance > 0
      and type(b) == "number"
      and math.abs(b) < math.huge
      and math.abs(a - b) <= tolerance * math.max(1, math.abs(b))
    if not (a == b or is_near or (a ~= a and b ~= b)) then error(("value %d is %s, not %s"):format(i - 1, a, b), 3) end
  end
end

--- The values are exactly those of `wanted`, a tensor, a number or nested lists, and the dtype is `dtype` if given.
function expect.equal(tensor, wanted, dtype)
  if dtype and tensor.dtype ~= dtype then error(("the dtype is %s, not %s"):format(tensor.dtype, dtype), 2) end
  compare(tensor, wanted, 0)
end

--- Each value is within `tolerance` of the wanted one, relative to it where that is above 1.
function expect.close(tensor, wanted, tolerance) compare(tensor, wanted, tolerance or 1e-6) end

--- `f` raises an error whose message holds each of the given texts. Gives the message.
function expect.raises(f, ...)
  local ok, message = pcall(f)
  if ok then error("no error was raised", 2) end
  for _, text in ipairs({ ... }) do
    if not tostring(message):find(text, 1, true) then error(("%q is not in: %s"):format(text, message), 2) end
  end
  return message
end

return expect
