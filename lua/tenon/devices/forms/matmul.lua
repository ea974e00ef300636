-- Matrix products on a device: through its BLAS, or a kernel for integers and for small matrices.
local core = require("tenon.core")
local support = require("tenon.devices.support")

local aten, prims, parallel = support.aten, support.prims, support.parallel

-- Up to these sizes a product takes less time than a launch, and is not worth loading BLAS for.
local SMALL_DEPTH, SMALL_WORK = 64, 1 << 18

local multiply_plainly = support.kernel(function(product, a, b, zero)
  for batch in parallel(product:size(0)) do
    for row in parallel(product:size(1)) do
      for column in parallel(product:size(2)) do
        local sum = zero
        for k = 0, a:size(2) - 1 do
          sum = sum + a:get(batch, row, k) * b:get(batch, k, column)
        end
        product:set(batch, row, column, sum)
      end
    end
  end
end)

--- A factor as one batch of matrices, which has a copy only where its strides cannot say that.
---@param x tenon.Tensor
---@param shape integer[] Of the product.
---@return tenon.Tensor
local function as_batch(x, shape)
  local full = table.move(shape, 1, #shape, 1, {})
  full[#full - 1], full[#full] = x:size(-2), x:size(-1)
  return aten.reshape(aten.expand(x, full), { -1, x:size(-2), x:size(-1) })
end

---@param x tenon.Tensor
---@return tenon.Tensor
local function for_blas(x) return core.fits_device_blas(x) and x or prims.convert(x, x.dtype, false) end

---@param product tenon.Tensor Row-major.
---@param a tenon.Tensor
---@param b tenon.Tensor
local function multiply(product, a, b)
  local shape, depth = product.shape, a:size(-1)
  local batched = aten.view(product, { -1, shape[#shape - 1], shape[#shape] })
  if b:numel() == depth * b:size(-1) then -- the batch joins the rows
    a, b = aten.reshape(a, { 1, -1, depth }), aten.reshape(b, { 1, depth, -1 })
    batched = aten.view(batched, { 1, -1, b:size(2) })
  else
    a, b = as_batch(a, shape), as_batch(b, shape)
  end
  local is_small = depth <= SMALL_DEPTH and product:numel() * depth <= SMALL_WORK
  if is_small or not core.fits_device_blas(batched) then
    return multiply_plainly(batched, a, b, support.zero_for(product))
  end
  core.device_matmul(batched, for_blas(a), for_blas(b))
end

--- The dtype that a product is made in. It is wider where that keeps an epilogue from rounding twice.
---@param result tenon.Tensor
---@param has_addend boolean
---@return string
local function working_dtype(result, has_addend)
  local traits = core.dtypes[result.dtype]
  if traits.kind ~= "float" then return "int64" end
  local is_native = core.fits_device_blas(core.meta_like(core.meta(result.dtype, { 1, 1, 1 }), result))
  return is_native and not has_addend and result.dtype or traits.compute
end

local forms = {}

---@param a tenon.Tensor
---@param b tenon.Tensor
---@return tenon.Tensor
local function complex_product(a, b)
  local p, q, r, s = aten.real(a), aten.imag(a), aten.real(b), aten.imag(b)
  return aten.complex(aten.matmul(p, r) - aten.matmul(q, s), aten.matmul(p, s) + aten.matmul(q, r))
end

function forms.matmul(result, a, b, addend, low, high)
  if result:numel() == 0 then return end
  if result:is_complex() then
    local product = complex_product(aten.to(a, result.dtype), aten.to(b, result.dtype))
    return core.assign(result, addend and product + addend or product)
  end
  local dtype = working_dtype(result, addend ~= nil)
  support.fill_densely(result, dtype, function(product)
    if a:size(-1) == 0 then
      aten.zero_(product)
    else
      multiply(product, aten.to(a, dtype), aten.to(b, dtype))
    end
    if addend then aten.add_(product, aten.to(addend, dtype)) end
    if low or high then aten.clamp_(product, low, high) end
  end)
end

return forms
