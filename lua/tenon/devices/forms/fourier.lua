-- Fourier transforms on a device, by Stockham's algorithm. A complex number is seen as its two parts, in a last dim.
local core = require("tenon.core")
local support = require("tenon.devices.support")

local aten, prims, parallel = support.aten, support.prims, support.parallel

-- Quarter turns are taken out first, so that the roots there are exact.
local find_roots = support.kernel(function(roots, sign)
  local length = #roots
  for k in parallel(length) do
    local quarters = 4 * k // length
    local angle = math.pi / 2 * (4 * k - quarters * length) / length
    local cosine, sine = math.cos(angle), math.sin(angle)
    for _ = 1, quarters do
      cosine, sine = -sine, cosine
    end
    roots:set(k, 0, cosine)
    roots:set(k, 1, sign * sine)
  end
end)

-- Joins `radix` transforms of one length, x[outer, length, radix, rest], into y[outer, radix * length, rest].
local join = support.kernel(function(y, x, roots, scale)
  local turn = #roots // y:size(1)
  for outer in parallel(#y) do
    for k in parallel(y:size(1)) do
      for rest in parallel(y:size(2)) do
        local terms = x[outer][k % x:size(1)]
        local real, imaginary, root = terms:get(0, rest, 0), terms:get(0, rest, 1), 0
        for q = 1, #terms - 1 do
          root = root + k * turn
          if root >= #roots then root = root - #roots end
          local a, b, cosine, sine =
            terms:get(q, rest, 0), terms:get(q, rest, 1), roots:get(root, 0), roots:get(root, 1)
          real, imaginary = real + (a * cosine - b * sine), imaginary + (a * sine + b * cosine)
        end
        y:set(outer, k, rest, 0, real * scale)
        y:set(outer, k, rest, 1, imaginary * scale)
      end
    end
  end
end)

---@param length integer
---@return integer
local function next_radix(length)
  if length % 4 == 0 then return 4 end
  for radix = 2, length do
    if length % radix == 0 then return radix end
  end
  return 1
end

--- Transforms x[outer, length, inner, 2] along its second dim, into a new tensor.
---@param x tenon.Tensor
---@param is_inverse boolean
---@param scale number
---@return tenon.Tensor
local function transformed(x, is_inverse, scale)
  local shape, length, done, buffers = x.shape, x:size(1), 1, {}
  local roots = prims.empty({ length, 2 }, "float64", x.device)
  find_roots(roots, is_inverse and 1.0 or -1.0)
  repeat
    local radix, y = next_radix(length // done), buffers[1] or prims.empty(shape, x.dtype, x.device)
    local terms = aten.reshape(x, { #x, done, radix, -1, 2 })
    done = done * radix
    join(aten.view(y, { #x, done, -1, 2 }), terms, roots, done == length and scale or 1.0)
    x, buffers[1], buffers[2] = y, buffers[2], y
  until done == length
  return x
end

local forms = {}

function forms.fft(result, x, dim, is_inverse, scale)
  if result:numel() == 0 then return end
  local sizes, parts = support.sizes_around(x, dim), aten.view_as_real(result)
  sizes[4] = 2
  core.assign(parts, aten.view(transformed(aten.reshape(aten.view_as_real(x), sizes), is_inverse, scale), parts.shape))
end

function forms.real_fft(result, x, scale)
  if result:numel() == 0 then return end
  local length, parts = x:size(-1), aten.view_as_real(result)
  local signal = prims.full({ x:numel() // length, length, 1, 2 }, x.dtype, x.device, 0)
  core.assign(aten.select(signal, 3, 0), aten.reshape(x, { -1, length, 1 }))
  local half = aten.narrow(transformed(signal, false, scale), 1, 0, result:size(-1))
  core.assign(aten.view(parts, half.shape), half)
end

-- The imaginary parts of the first and the last term reach only the imaginary parts of the signal.
function forms.inverse_real_fft(result, x, scale)
  if result:numel() == 0 then return end
  local half = aten.reshape(aten.view_as_real(x), { -1, x:size(-1), 1, 2 })
  local spectrum = aten.cat({ half, aten.flip(aten.slice(half, 1, 1, -1), { 1 }) }, 1)
  aten.neg_(aten.select(aten.slice(spectrum, 1, x:size(-1)), 3, 1))
  local signal = aten.select(transformed(spectrum, true, scale), 3, 0)
  core.assign(aten.view(result, signal.shape), signal)
end

return forms
